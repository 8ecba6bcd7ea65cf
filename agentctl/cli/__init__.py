"""The command line. Commands are thin, and only the one that is called is imported.

It may import every other front end, and reaches sessions through `Sessions`. Read `commands/run`, then `foreground`.
"""

import gc
import os
import sys

# Each command is a function of that name, in the module of that name in `commands`. The help lists them so.
GROUPS = {
    "Run an agent": ("run", "resume", "chat", "batch", "flow", "fork"),
    "Stay in control": ("approve", "deny", "answer", "steer", "cancel", "diff", "undo"),
    "Look at sessions": ("sessions", "show", "events", "artifacts", "search", "usage"),
    "Keep and remove": ("memory", "gc"),
    "Test": ("export", "replay", "schema"),
    "Set up": ("doctor", "models", "tools", "trust", "login", "logout"),
    "Serve": ("serve", "acp", "submit", "worker"),
}
COMMANDS = tuple(name for names in GROUPS.values() for name in names)


def main() -> None:
    gc.disable()  # imports make much and discard little; `app.run` turns it on again
    try:
        from agentctl.cli import app

        sys.exit(app.run(sys.argv[1:]))
    except KeyboardInterrupt:
        os._exit(130)
