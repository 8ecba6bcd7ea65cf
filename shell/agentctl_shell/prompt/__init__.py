"""The system prompt: guidance, the workspace's instructions and its skills.

It may import `config` and all below that. Read `system` first.
"""
