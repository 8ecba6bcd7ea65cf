from agentctl_shell.tools.python.plugins import gather as gather
