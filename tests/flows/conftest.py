from support.many import agent

__all__ = ["agent"]
