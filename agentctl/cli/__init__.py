"""The command line. Commands are thin, and only the one that is called is imported.

It may import every other front end, and reaches sessions through `Sessions`. Read `commands/run`, then `foreground`.
"""

import gc
import os
import sys

# Each is a function of that name, in the module of that name in `commands`. The help lists them in this order.
COMMANDS = (
    "run", "resume", "chat", "sessions", "search", "memory", "usage", "approve", "deny", "steer", "cancel", "fork",
    "replay", "events", "export", "artifacts", "show", "diff", "undo", "schema", "gc", "tools", "models", "doctor",
    "trust", "login", "logout", "serve", "submit", "worker",
)  # fmt: skip


def main() -> None:
    gc.disable()  # imports make much and discard little; `app.run` turns it on again
    try:
        from agentctl.cli import app

        sys.exit(app.run(sys.argv[1:]))
    except KeyboardInterrupt:
        os._exit(130)
