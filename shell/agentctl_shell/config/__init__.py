"""From flags, variables and files to `Options`.

It may import the core and the shell's single modules below it, such as `errors`, `paths` and `redaction`.
Read `options` first, which declares each option, then `layers`, which merges what the sources say.
"""

from agentctl_shell.config.layers import is_ephemeral, load_options, locate_store, output_folder
from agentctl_shell.config.options import Options
from agentctl_shell.config.sources import named_workspace

__all__ = ["Options", "is_ephemeral", "load_options", "locate_store", "named_workspace", "output_folder"]
