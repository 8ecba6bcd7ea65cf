"""The file and search tools: read, write, edit, grep and find."""

from agentctl_shell.tools.files.tools import file_tools
from agentctl_shell.tools.files.workspace import Workspace

__all__ = ["Workspace", "file_tools"]
