"""The file and search tools: read, write, edit, grep and find.

It may import the ports, redaction and the modules beside them, but no store and no other tool. Read `tools` first,
which declares them, and then `workspace`, which says what they may touch.
"""

from agentctl_shell.tools.files.tools import file_tools
from agentctl_shell.tools.files.workspace import Workspace

__all__ = ["Workspace", "file_tools"]
