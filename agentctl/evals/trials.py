"""Running trials: sessions in memory, in which only the model is real."""

import asyncio
import posixpath
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self

from attrs import evolve

from agentctl.evals.comparison import Comparison
from agentctl.evals.expectation import Expectation, Part, expectation, is_compared
from agentctl.evals.report import Report, Trial
from agentctl.evals.settings import Candidate
from agentctl_core.decide.tools.builtin import traits
from agentctl_core.effects import Ask, Execute
from agentctl_core.events import DELTA_TYPES
from agentctl_core.inputs import Preparation
from agentctl_core.journal.format import Entry
from agentctl_core.messages import ToolResult
from agentctl_core.settings import Settings, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.config import validators
from agentctl_shell.ports import CallContext, Decision, Environment, StandIns, Tool
from agentctl_shell.sessions.handle import Run
from agentctl_shell.sessions.request import ResumeRequest, StartRequest, UserMessage, new_session_id
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.stores.memory import MemoryStore

MAX_REPEAT = 1000
AT_ONCE = 4

_THE_MODELS_FAULTS = ("output", "context_overflow")  # Any other error says nothing about the model.
_CHECK = ToolSpec("bash", "", {})  # The core runs `until` through it, also where the model has no such tool.


class Trials:
    """Tries one model and prompt on any number of recordings."""

    def __init__(self, sessions: Sessions, given: Mapping[str, Any], repeat: int, pass_rate: float) -> None:
        self._sessions, self._given, self._repeat, self._pass_rate = sessions, given, repeat, pass_rate
        self._candidate = Candidate(given, sessions.environment)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, environment: Environment, given: Mapping[str, Any], repeat: int = 1, pass_rate: float = 1
    ) -> AsyncIterator[Self]:
        """No trial is stored, or somebody could resume it with real tools."""
        repeat = validators.number(1, MAX_REPEAT, whole=True)(repeat, "repeat")
        pass_rate = validators.number(0, 1)(pass_rate, "The pass rate")
        async with Sessions.open(evolve(environment, store=MemoryStore())) as sessions:
            yield cls(sessions, given, repeat, pass_rate)

    async def run(self, name: str, entries: Iterable[Entry]) -> Report:
        """The first trial runs alone, so that a wrong key costs one request and the others find the prompt cached."""
        expected = expectation(name, entries)
        parts = [(part, self._candidate.settings(part.settings)) for part in expected.parts if part.settings]
        trials: list[Trial] = []

        async def work(count: Iterable[int]) -> None:
            for _ in count:
                if not any(each.error for each in trials):
                    trials.append(await _TrialRun(self._sessions, self._given, expected).outcome(parts))

        await work(range(1))
        rest = iter(range(self._repeat - 1))
        await asyncio.gather(*(work(rest) for _ in range(AT_ONCE)))
        return Report(name, parts[-1][1].model, tuple(trials), expected.metered, self._pass_rate)


class _TrialRun:
    def __init__(self, sessions: Sessions, given: Mapping[str, Any], expected: Expectation) -> None:
        self._sessions, self._given, self._comparison = sessions, given, Comparison(expected)
        self._session, self._settings = new_session_id(), Settings("")
        self._events: list[Json] = []
        self._unanswered: dict[str, Json] = {}  # The inputs of the calls that no stand-in has seen, by id.
        self._run: Run[Any] | None = None

    async def outcome(self, parts: Iterable[tuple[Part, Settings]]) -> Trial:
        began, comparison, error = time.monotonic(), self._comparison, None
        for part, self._settings in parts:
            comparison.begin(part)
            # A part that the user cut short goes turn by turn, and is cut short after the same changes.
            finished = await self._advance(UserMessage(part.prompt.text, images=part.prompt.images), not part.ending)
            while finished["status"] == "yielded" and not (comparison.has_all_changes or comparison.difference):
                finished = await self._advance(None, one_turn=True)
            if not comparison.difference and finished["error"] and finished["error"]["kind"] not in _THE_MODELS_FAULTS:
                error = finished["error"]
                break
            comparison.end(finished)
            if comparison.difference:
                break
        return Trial(comparison.difference, error, finished, tuple(self._events), time.monotonic() - began)

    async def _advance(self, message: UserMessage | None, one_turn: bool) -> Json:
        settings = self._settings
        tools = {spec.name: _StandIn(spec, settings.workspace, self._answer) for spec in (_CHECK, *settings.tools)}
        how: dict[str, Any] = {
            "options": {**self._given, "one_turn": one_turn},
            "stand_ins": StandIns(settings, tools),
        }
        request = (
            StartRequest(self._session, message, **how)
            if message and not self._events
            else ResumeRequest(self._session, message, **how)
        )
        environment = evolve(self._sessions.environment, reviewer=self._review)
        self._run = self._sessions.start(request, self._listen, environment=environment, here=True)
        finished: Json = (await self._run.outcome()).finished
        return finished

    def _answer(self, spec: ToolSpec, call: Execute) -> ToolResult:
        comparison = self._comparison
        if self._unanswered.pop(call.call_id, None) is None:
            return comparison.check()
        if traits(spec).kind == "artifact":  # The core keeps the index, and the content is of no use here.
            return ToolResult("", data={"text": ""} if call.input.keys() & {"text", "path", "data"} else None)
        return (comparison.read if spec.effect == "read" else comparison.change)(call.name, call.input)

    async def _review(self, ask: Ask) -> Decision:
        return self._comparison.review(ask)

    def _listen(self, events: list[Json]) -> None:
        for event in events:
            if event["type"] not in DELTA_TYPES:
                self._events.append(event)
            if event["type"] == "tool_input_completed":
                self._unanswered[event["call_id"]] = event["input"]
            elif event["type"] == "tool_completed":
                self._note_refusal(event, self._unanswered.pop(event["call_id"], None))
        if self._run and self._comparison.difference:
            self._run.cancel()

    def _note_refusal(self, completed: Json, input: Json | None) -> None:
        if input is None or completed["outcome"] != "denied":
            return
        for spec in self._settings.tools:
            if spec.name == completed["name"] and spec.effect != "read" and is_compared(self._settings, spec, input):
                self._comparison.refused(spec.name, input)


class _StandIn(Tool):
    guards_secrets = True  # It writes nothing.

    def __init__(self, spec: ToolSpec, workspace: str, answer: Callable[[ToolSpec, Execute], ToolResult]) -> None:
        self.spec, self._workspace, self._answer = spec, workspace, answer

    async def prepare(self, input: Json) -> Preparation:
        """The rules get the path as it is written, since the recorded workspace may be on another machine."""
        path = input.get("folder" if self.spec.subject == "command" else "path", ".")
        return Preparation(posixpath.normpath(posixpath.join(self._workspace, str(path))))

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        return self._answer(self.spec, call)
