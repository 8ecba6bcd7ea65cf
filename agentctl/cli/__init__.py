"""Internal: the command line. Commands are thin, and only the one that is called is imported."""

import gc
import os
import sys

COMMANDS = {
    "run": "run",
    "resume": "run",
    "chat": "chat",
    "sessions": "sessions",
    "approve": "approve",
    "deny": "approve",
    "steer": "steer",
    "cancel": "steer",
    "fork": "fork",
    "replay": "replay",
    "events": "events",
    "export": "events",
    "artifacts": "artifacts",
    "show": "show",
    "schema": "schema",
    "gc": "gc",
    "tools": "tools",
    "models": "tools",
    "doctor": "tools",
    "trust": "trust",
    "serve": "serve",
    "submit": "submit",
    "worker": "worker",
}


def main() -> None:
    gc.disable()  # imports make much and discard little; `app.run` turns it on again
    try:
        from agentctl.cli import app

        sys.exit(app.run(sys.argv[1:]))
    except KeyboardInterrupt:
        os._exit(130)
