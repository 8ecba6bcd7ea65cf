"""`--last`, which stands for a session's id in every command that takes one."""

import re
from collections.abc import Iterator
from typing import Any

from typer.core import TyperArgument, TyperOption

from agentctl.cli.options import Command
from agentctl.terminal.console import tell
from agentctl_shell.errors import Hint, UsageError

_STAND_IN = "\0last"  # No real argument can hold this.


class SessionCommand(Command):
    """It has `--last` if its first argument is an ID."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        places = [each for each in self.params if isinstance(each, TyperArgument)]
        self._id = places[0].name if places and re.search(r"(?<![A-Z])ID\b", places[0].metavar or "") else None
        if self._id:
            said = "In place of ID: the newest session of this workspace."
            option = TyperOption(param_decls=["--last"], is_flag=True, default=False, help=said, expose_value=False)
            self.params.insert(len(places), option)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if self._id and not args and self.params[0].required:
            raise UsageError("Give either a session's id or --last.", Hint("To list them", "sessions"))
        return super().parse_args(ctx, [_STAND_IN, *args] if self._id and "--last" in self._flags(args) else args)

    def _flags(self, args: list[str]) -> Iterator[str]:
        valued = {
            flag for each in self.params if isinstance(each, TyperOption) and not each.is_flag for flag in each.opts
        }
        words = iter(args)
        while (word := next(words, "--")) != "--":
            yield word
            if word in valued:
                next(words, None)

    def invoke(self, ctx: Any) -> Any:
        given = ctx.params.get(self._id)
        if given == _STAND_IN:
            ctx.params[self._id] = _newest(ctx.params)
        elif isinstance(given, list | tuple) and _STAND_IN in given:
            ctx.params[self._id] = [_newest(ctx.params), *given[1:]]
        return super().invoke(ctx)


def _newest(typed: dict[str, Any]) -> str:
    from agentctl.cli.context import with_sessions

    given = {name: typed[name] for name in ("store", "config", "workspace", "trust") if typed.get(name)}
    session = with_sessions(given, lambda sessions: sessions.newest(given.get("workspace")))
    if not typed.get("quiet"):
        tell(f"The last session here is {session}.")
    return session
