"""Builds the typer application, and turns errors into a message and an exit code."""

import gc
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from agentctl._version import __version__
from agentctl.cli import COMMANDS, GROUPS
from agentctl.cli.last import SessionCommand
from agentctl.terminal.console import occupy_closed_streams, tell
from agentctl_shell.errors import AgentctlError


class _GroupedHelp(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        column = max(map(len, COMMANDS))
        for purpose, names in GROUPS.items():
            room = formatter.width - column - 6
            with formatter.section(purpose):
                formatter.write_dl([(n.ljust(column), self.commands[n].get_short_help_str(room)) for n in names])


def _print_version(asked: bool) -> None:
    if asked:
        print(f"agentctl {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run LLM agents from scripts, cron and CI: a killed run loses nothing, and any run replays exactly."""


def build(names: Iterable[str] = COMMANDS, *, completion: bool = True) -> typer.Typer:
    app = typer.Typer(
        name="agentctl",
        cls=_GroupedHelp,
        add_completion=completion,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for name in names:
        app.command(name, cls=SessionCommand)(getattr(import_module(f"agentctl.cli.commands.{name}"), name))
    return app


def run(arguments: list[str]) -> int:
    occupy_closed_streams()
    app = build(arguments[:1], completion=False) if arguments and arguments[0] in COMMANDS else build()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.freeze()
    gc.set_threshold(10_000)  # A network read makes thousands of objects, which die young by themselves.
    gc.enable()
    try:
        app(arguments, prog_name="agentctl")
    except AgentctlError as error:
        tell(f"agentctl: {error}")
        return error.exit_code
    except Exception as error:
        if os.environ.get("AGENTCTL_DEBUG"):
            raise
        if (
            isinstance(error, OSError) and error.filename is not None
        ):  # a path that the system refuses is no bug of ours
            tell(f"agentctl: Can't use {error.filename}: {error.strerror}.")
            return 1
        tell(f"agentctl: internal error: {type(error).__name__}: {error}\nAGENTCTL_DEBUG=1 shows where.")
        return 1
    finally:
        gc.freeze()  # the process is ending: spare it a last collection
    return 0
