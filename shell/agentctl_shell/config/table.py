"""To be deleted: import these from `options`."""

from agentctl_shell.config.options import OPTIONS, RULES, SECONDS, TABLES, YEAR

__all__ = ["OPTIONS", "RULES", "SECONDS", "TABLES", "YEAR"]
