"""The editor, as one session sees it: updates go to it in order, and decisions come back."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import acp
from acp import schema
from agentctl.acp.updates import Update, question_text
from agentctl.views.text.escape import exact
from agentctl_core.effects import Ask
from agentctl_shell.ports import Decision


class Editor:
    def __init__(self, client: acp.Client, session: str, *, has_forms: bool) -> None:
        self.has_forms = has_forms
        self._client, self._session = client, session
        self._last: asyncio.Task[None] | None = None

    def send(self, updates: Sequence[Update]) -> "asyncio.Future[None]":
        """The future is done when these and all earlier ones are written, so a slow editor slows the run."""
        self._last = asyncio.create_task(self._write(updates, self._last))
        return asyncio.shield(self._last)

    async def _write(self, updates: Sequence[Update], earlier: "asyncio.Task[None] | None") -> None:
        if earlier:
            await earlier
        with suppress(ConnectionError):  # The editor has gone, and the journal has it all.
            for update in updates:
                await self._client.session_update(self._session, update)

    async def decide(self, ask: Ask, call: schema.ToolCallUpdate) -> Decision | None:
        """None if the editor cancels the request."""
        await self.send([])  # The person sees what led to the question first.
        return await (self._answer(ask) if ask.reason == "question" else self._permission(ask, call))

    async def _permission(self, ask: Ask, call: schema.ToolCallUpdate) -> Decision | None:
        offered: dict[schema.PermissionOptionKind, tuple[str, Decision]] = {
            "allow_once": ("Run it again" if ask.reason == "unknown_outcome" else "Allow", Decision(True))
        }
        if ask.always:
            offered["allow_always"] = (f"Allow {exact(ask.always)} for this session", Decision(True, always=True))
        offered["reject_once"] = ("Reject", Decision(False))
        options = [schema.PermissionOption(option_id=kind, name=name, kind=kind) for kind, (name, _) in offered.items()]
        outcome = (await self._client.request_permission(self._session, call, options)).outcome
        if outcome.outcome != "selected":
            return None
        # The SDK calls any selection an `AllowedOutcome`, so only the id of an offered option can approve.
        return next((decision for kind, (_, decision) in offered.items() if kind == outcome.option_id), Decision(False))

    async def _answer(self, ask: Ask) -> Decision:
        """The options are suggestions, as in a terminal, so the form takes any text."""
        form = schema.ElicitationSchema(
            type="object",
            properties={"answer": schema.ElicitationStringPropertySchema(type="string", title="Answer")},
            required=["answer"],
        )
        mode = schema.ElicitationFormSessionMode(
            session_id=self._session, tool_call_id=ask.call_id, requested_schema=form
        )
        reply = await self._client.create_elicitation(question_text(ask.input), mode)
        if not isinstance(reply, schema.AcceptElicitationResponse):
            return Decision(False)
        return Decision(True, str((reply.content or {}).get("answer", "")))
