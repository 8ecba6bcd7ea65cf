"""One prompt of an editor, which is one run of its session."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from acp import RequestError, schema
from agentctl.acp import content
from agentctl.acp.editor import Editor
from agentctl.acp.updates import Updates, note, question_in_chat
from agentctl.views.text.next_steps import cause
from agentctl_core.effects import Ask
from agentctl_core.inputs import CancelCause
from agentctl_core.state import CallState, State
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.ports import Decision
from agentctl_shell.sessions.handle import NeverBegan, Outcome, Run
from agentctl_shell.sessions.request import DecideRequest, ResumeRequest, RunRequest, StartRequest, UserMessage, os_user
from agentctl_shell.sessions.service import Sessions

STILL_WAITING = "A call awaits a decision. Repeat your last message to be asked again. Any other message denies it."

_STOPS: dict[str, schema.StopReason] = {"completed": "end_turn", "refused": "refusal", "cancelled": "cancelled"}
_LIMITS: dict[str, schema.StopReason] = {"output": "max_tokens", "tokens": "max_tokens", "turns": "max_turn_requests"}


@frozen
class OpenSession:
    id: str
    sessions: Sessions  # with the MCP servers that the editor gave for it
    options: Mapping[str, Any]
    editor: Editor
    updates: Updates


def open_question(state: State) -> CallState | None:
    """The call of `ask_user` that the person's next message answers."""
    return next((call for call, review in state.reviews()[:1] if review.reason == "question"), None)


class Prompt:
    def __init__(self, session: OpenSession, render: Callable[[str], str]) -> None:
        self._session, self._editor, self._render = session, session.editor, render
        self._run: Run[Outcome] | None = None
        self._is_cancelled = False

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._run:
            self._run.cancel()

    async def answer(self, blocks: Sequence[content.Block]) -> schema.StopReason:
        """Every update is sent before this returns. Raises AgentctlError if the run fails."""
        session = self._session
        request = self._request(content.message(blocks), await session.sessions.state(session.id))
        if self._is_cancelled:
            return "cancelled"
        environment = evolve(session.sessions.environment, notify=self._notify, reviewer=self._review)
        self._run = session.sessions.start(request, self._show, environment=environment)
        try:
            return self._stop_reason(await _to_its_end(self._run))
        except NeverBegan:
            return "cancelled"
        finally:
            await self._editor.send([])

    def _request(self, message: UserMessage, state: State) -> RunRequest:
        id, options = self._session.id, self._session.options
        if not (question := open_question(state)):
            return (ResumeRequest if state.seq else StartRequest)(id, message, options=options)
        if message.images:
            raise UsageError("The agent's question is still open. Answer it in text, and send the image afterwards.")
        return DecideRequest(
            id, True, [question.id], by=os_user(), answer=message.text, options=options, at_seq=state.seq
        )

    def _stop_reason(self, outcome: Outcome) -> schema.StopReason:
        finished = outcome.finished
        if self._is_cancelled:
            return "cancelled"
        if reason := _STOPS.get(finished["status"]) or _LIMITS.get(finished["limit"]):
            return reason
        if finished["status"] != "paused":
            raise AgentctlError(
                cause(finished, outcome.state) or f"The run stopped: {finished['limit'] or finished['status']}."
            )
        if not (question := open_question(outcome.state)):
            raise AgentctlError(STILL_WAITING)
        self._editor.send([question_in_chat(question.input)])
        return "end_turn"

    def _show(self, events: list[Json]) -> "asyncio.Future[None] | None":
        updates = [update for event in events for update in self._session.updates.of(event)]
        return self._editor.send(updates) if updates else None

    def _notify(self, line: str) -> None:
        self._session.sessions.environment.notify(line)
        self._editor.send([note(self._render(line))])

    async def _review(self, ask: Ask) -> Decision:
        if ask.reason == "question" and not self._editor.has_forms:
            if ask.review:
                return await self._stop_undecided("shutdown")  # The person answers with their next prompt.
            # A running tool asks, and it can't wait for another prompt.
            self._notify(f"Declined a tool's question, as this editor shows no forms: {ask.input['question']}")
            return Decision(False)
        try:
            decision = await self._editor.decide(ask, self._session.updates.to_review(ask))
        except (ConnectionError, RequestError, ValueError):  # The editor has gone, has failed or has sent rubbish.
            return await self._stop_undecided("shutdown")
        return evolve(decision, by=os_user()) if decision else await self._stop_undecided("cancel")

    async def _stop_undecided(self, why: CancelCause) -> Decision:
        """It never returns, as the run stops asking. A shutdown leaves the call waiting, and a cancel ends it."""
        assert self._run, "only a run asks"
        self._run.cancel(why)
        never: asyncio.Future[Decision] = asyncio.Future()
        return await never


async def _to_its_end(run: Run[Outcome]) -> Outcome:
    """If the request is dropped, as when the editor leaves, the run still stops its commands and stores its end."""
    running = asyncio.create_task(run.outcome())
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        run.cancel("shutdown")
        await asyncio.gather(running, return_exceptions=True)
        raise
