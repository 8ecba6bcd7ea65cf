"""What became of many starts that have the same options, learnt without a lease or the set-up of a run."""

from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from agentctl_core import events, lifecycle
from agentctl_core.effects import Record
from agentctl_core.facts import Configured, RunFinished
from agentctl_core.journal.format import Header
from agentctl_core.settings import Settings
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.errors import UnknownSession
from agentctl_shell.ports import Environment
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.journal import JournalReader, load
from agentctl_shell.sessions import admission
from agentctl_shell.sessions.request import StartRequest
from agentctl_shell.sessions.setup import redactor_for


@frozen
class Answer:
    """What a start would give again, with no run."""

    finished: Json  # the run_finished event
    settings: Settings


@frozen
class Unanswered:
    cost_usd: float | None = None  # of its runs so far


class Repeats:
    def __init__(self, environment: Environment) -> None:
        self._environment = evolve(environment, notify=lambda _: None)
        self._given: Mapping[str, Any] | None = None  # the last request's options, which the next two follow from
        self._asked: Json = {}
        self._redactor = Redactor(())

    async def earlier(self, request: StartRequest) -> Answer | Unanswered:
        """Raises UsageError if the session began as another job, or was removed."""
        try:
            if answer := await self._plain_answer(request):
                return answer
            stored = await load(self._environment.store, request.session)
        except UnknownSession:
            return Unanswered()
        message = request.message.redacted(self._resolve(request))
        if stored.header and _has_message(stored.header, evolve(request, message=message)):
            request = evolve(request, message=message)  # Workers are given a message only once it is redacted.
        answered = await admission.stored_answer(self._environment, request, stored)
        if answered and answered.finished:
            return Answer(answered.finished, answered.state.settings)
        return Unanswered(stored.state.metered.cost_usd if stored.state.metered else None)

    async def _plain_answer(self, request: StartRequest) -> Answer | None:
        """The usual case, of one exchange that is over, needs no state. Any other is for `admission` to judge."""
        reader = await JournalReader.open(self._environment.store, request.session)
        outline, settings, last = lifecycle.Outline(), None, None
        async for last in reader:
            outline = outline.including(last)
            settings = next((fact.settings for fact in last.facts if type(fact) is Configured), settings)
        header, ending = reader.lines.header, last.facts[-1] if last and last.facts else None
        if not (header and settings and last and type(ending) is RunFinished) or reader.cursor.tail:
            return None
        if settings.snapshot and await admission.awaits_news_of_undo(self._environment.store, request.session):
            return None
        self._resolve(request)
        is_same = _has_message(header, request) and not lifecycle.other_start(settings.options or {}, self._asked)
        if is_same and outline.exchanges == 1 and lifecycle.is_settled("start", State(finished=ending)):
            return Answer(events.durable(request.session, last.input.at, Record(ending, last.seq)), settings)
        return None

    def _resolve(self, request: StartRequest) -> Redactor:
        if request.options is not self._given:
            options = admission.options_for(self._environment, request, State(), check_paths=False)
            self._given, self._redactor = request.options, redactor_for(self._environment, options)
            self._asked = self._redactor.json(options.remembered())
        return self._redactor


def _has_message(header: Header, request: StartRequest) -> bool:
    asked = request.message.header(request.session)
    return (header.prompt, header.context) == (asked.prompt, asked.context)
