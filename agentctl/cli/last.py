"""`--last`, which stands for a session's id in every command that takes one."""

import re
from collections.abc import Iterator
from typing import Any

from typer import BadParameter
from typer.core import TyperArgument, TyperOption

from agentctl.cli.context import Given, rendered, with_sessions
from agentctl.cli.options import Command
from agentctl.terminal.console import tell
from agentctl_shell.errors import Hint, Notice, UsageError

_STAND_IN = "\0last"  # No real argument can hold this.


class SessionCommand(Command):
    """It has `--last` if its first argument is an ID."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        places = [each for each in self.params if isinstance(each, TyperArgument)]
        self._id = places[0] if places and re.search(r"(?<![A-Z])ID\b", places[0].metavar or "") else None
        if self._id:
            said = "In place of ID: the newest session of this workspace."
            option = TyperOption(param_decls=["--last"], is_flag=True, default=False, help=said, expose_value=False)
            self.params.insert(len(places), option)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, [_STAND_IN, *args] if self._id and "--last" in self._flags(args) else args)
        except BadParameter as error:
            if not self._id or error.param is not self._id:
                raise
            notice = Notice("Give either a session's id or --last.", Hint("To list them", "sessions"))
            raise UsageError(rendered(notice, _finding(ctx.params))) from None

    def _flags(self, args: list[str]) -> Iterator[str]:
        options = (each for each in self.params if isinstance(each, TyperOption))
        with_value, words = {flag for each in options if not each.is_flag for flag in each.opts}, iter(args)
        while (word := next(words, "--")) != "--":
            yield word
            if word in with_value:
                next(words, None)

    def invoke(self, ctx: Any) -> Any:
        name = self._id and self._id.name
        if (typed := ctx.params.get(name)) == _STAND_IN:
            ctx.params[name] = _newest(ctx.params)
        elif isinstance(typed, list | tuple) and _STAND_IN in typed:
            ctx.params[name] = [_newest(ctx.params), *typed[1:]]
        return super().invoke(ctx)


def _finding(typed: dict[str, Any]) -> Given:
    return {name: typed[name] for name in ("store", "config", "workspace", "trust") if typed.get(name)}


def _newest(typed: dict[str, Any]) -> str:
    given = _finding(typed)
    session = with_sessions(given, lambda sessions: sessions.newest(given.get("workspace")))
    if not typed.get("quiet"):
        tell(f"The last session here is {session}.")
    return session
