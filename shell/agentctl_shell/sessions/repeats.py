"""What became of many starts that have the same options, learnt without a lease or the set-up of a run."""

from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from agentctl_core import lifecycle
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.errors import UnknownSession
from agentctl_shell.ports import Environment
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.journal import Stored, load
from agentctl_shell.sessions import admission
from agentctl_shell.sessions.handle import Outcome
from agentctl_shell.sessions.request import StartRequest
from agentctl_shell.sessions.setup import redactor_for


@frozen
class Earlier:
    state: State  # empty if the session has not begun
    answer: Outcome | None = None  # what a start would give again, with no run


class Repeats:
    def __init__(self, environment: Environment) -> None:
        self._environment = evolve(environment, notify=lambda _: None)
        self._given: Mapping[str, Any] | None = None  # the last request's options, which the next two follow from
        self._asked: Json = {}
        self._redactor = Redactor(())

    async def earlier(self, request: StartRequest) -> Earlier:
        """Raises UsageError if the session began as another job, or was removed."""
        try:
            stored = await load(self._environment.store, request.session)
        except UnknownSession:
            return Earlier(State())
        if self._is_plainly_same(stored, request):
            answered = stored if lifecycle.is_settled("start", stored.state) else None
        else:
            answered = await admission.stored_answer(self._environment, request, stored)
        answer = Outcome(answered.finished, answered.state) if answered and answered.finished else None
        return Earlier(stored.state, answer)

    def _is_plainly_same(self, stored: Stored, request: StartRequest) -> bool:
        """In the usual case the options need not be worked out again. Any other is for `admission` to judge."""
        if not stored.header or stored.outline.exchanges != 1:
            return False
        if request.options is not self._given:
            options = admission.options_for(self._environment, request, State(), check_paths=False)
            self._given, self._redactor = request.options, redactor_for(self._environment, options)
            self._asked = self._redactor.json(options.remembered())
        began, message, session = evolve(stored.header, trace=""), request.message, request.session
        # Workers are given a message only once it is redacted.
        is_same = began == message.header(session) or began == message.redacted(self._redactor).header(session)
        return is_same and not lifecycle.other_start(stored.state.settings.options or {}, self._asked)
