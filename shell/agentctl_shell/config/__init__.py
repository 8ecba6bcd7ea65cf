"""From flags, variables and files to the `Options` of the shell and the `Settings` of the core."""

from agentctl_shell.config.layers import named_workspace
from agentctl_shell.config.loading import is_ephemeral, load_options, locate_store, output_folder
from agentctl_shell.config.options import Options
from agentctl_shell.prompt.skills import skill_folders
from agentctl_shell.sessions.settings import build_settings, hook_commands, override_settings

__all__ = [
    "Options",
    "build_settings",
    "hook_commands",
    "is_ephemeral",
    "load_options",
    "locate_store",
    "named_workspace",
    "output_folder",
    "override_settings",
    "skill_folders",
]
