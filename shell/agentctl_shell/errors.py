"""Failures that a user can act on. Each message names the cause and the remedy."""

import importlib
import shlex
from collections.abc import Sequence
from types import ModuleType
from typing import Self


class Hint:
    """The command to type next, as in `Hint("To go on", "resume", session)`.

    It is data because only the command line knows which `--store` or `--config` finds the session.
    """

    def __init__(self, purpose: str, *words: str) -> None:
        self.purpose, self.words = purpose, words

    def render(self, options: Sequence[str] = ()) -> str:
        return f"{self.purpose}: {shlex.join(('agentctl', *self.words, *options))}"


class Notice(str):
    """A line for a person that may end in a hint. It is a string, so it fits wherever a line does."""

    text: str
    hint: Hint | None

    def __new__(cls, text: str, hint: Hint | None = None) -> Self:
        notice = super().__new__(cls, f"{text} {hint.render()}".lstrip() if hint else text)
        notice.text, notice.hint = text, hint
        return notice


class AgentctlError(Exception):
    """The base of every error that agentctl raises on purpose."""

    exit_code = 1

    def __init__(self, message: str = "", hint: Hint | None = None) -> None:
        self.notice = Notice(message, hint)
        super().__init__(str(self.notice))


class UsageError(AgentctlError):
    """Wrong usage, config or input. Nothing was changed."""

    exit_code = 2


class UnknownSession(UsageError):
    def __init__(self, session: str) -> None:
        super().__init__(f"There is no session {session!r}.", Hint("To list them", "sessions"))
        self.session = session


class RemovedSession(UsageError):
    def __init__(self, session: str) -> None:
        super().__init__(f"Session {session!r} expired or was removed by `agentctl gc`. Its id can't be used again.")


class UndoneSession(UsageError):
    def __init__(self, session: str) -> None:
        super().__init__(
            f"Session {session!r} completed, but `agentctl undo` took its work back. Use another --id to do it anew.",
            Hint("To continue this one", "resume", session, "MESSAGE"),
        )


class StoreError(AgentctlError):
    """The store could not be read or written, or a journal is damaged."""


class DeadlinePassed(AgentctlError):
    """The deadline came before the run could begin. Nothing was changed."""

    exit_code = 4


class Unavailable(AgentctlError):
    """Try again later."""

    exit_code = 75


class SessionBusy(Unavailable):
    """Another process holds the session."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"This needs agentctl's `{extra}` extra ({error}). "
            f'Install it from a clone of agentctl with: pip install ".[{extra}]"'
        ) from None
