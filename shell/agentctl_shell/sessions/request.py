"""What a caller wants of a session, and what that means for the session as it is stored."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from agentctl_core.inputs import CancelCause, Decide
from agentctl_core.journal.format import Header
from agentctl_core.messages import Image, Prompt
from agentctl_core.state import State
from agentctl_core.util.json import Json, well_formed
from agentctl_core.util.text import derive
from agentctl_shell.config import named_workspace
from agentctl_shell.environment import Environment, now
from agentctl_shell.errors import UsageError
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.journal import Stored

MAX_MESSAGE_CHARS = 16 * 2**20


@frozen
class Ruling:
    """A person's answer to open reviews."""

    approved: bool
    call_ids: Sequence[str] = ()
    all: bool = False
    reason: str = ""


@frozen
class Order:
    session: str
    given: Mapping[str, Any]  # options of `run`, by name
    start: bool = False  # as `run`, which may create the session; otherwise as `resume`
    message: str | None = None
    context: str = ""  # piped in beside the message
    images: tuple[Image, ...] = ()
    ruling: Ruling | None = None
    cancel: bool = False
    record: Path | None = None
    cause: CancelCause = "cancel"  # of `cancel`
    remembered: Json | None = None  # options as another process resolved them, in place of the session's
    patience_ms: int | None = None  # see Begin

    def header(self) -> Header:
        images = (image.data for image in self.images)
        return Header("journal", self.session, derive(self.message or ""), derive(self.context, *images))

    def prompt(self, redactor: Redactor) -> Prompt | None:
        if self.message is None:
            return None
        text = f"{self.message}\n\n<stdin>\n{self.context}\n</stdin>" if self.context else self.message
        return Prompt(redactor.text(well_formed(check_message(text))), self.images)


def check_message(text: str) -> str:
    if not text.strip():
        raise UsageError("The message is empty. Say what the agent is to do.")
    if len(text) > MAX_MESSAGE_CHARS:
        raise UsageError(
            f"The message has over {MAX_MESSAGE_CHARS:,} characters. Put it in a file for the agent to read."
        )
    return text


def check_same_start(order: Order, stored: Stored, environment: Environment) -> None:
    """A repeated `run --id` must be the same run."""
    if not stored.header:
        return
    session, header = order.session, order.header()
    if stored.header.prompt != header.prompt:
        raise UsageError(
            f"Session {session!r} began with another prompt. Use another --id, or `agentctl resume {session} MESSAGE`."
        )
    workspace = named_workspace((order.remembered or order.given).get("workspace"), environment.env, environment.cwd)
    remembered = stored.state.settings.workspace
    if stored.state.seq and str(workspace) != remembered:
        raise UsageError(f"Session {session!r} began in another workspace, {remembered}. Use another --id, or -C.")
    if stored.header.context != header.context:
        environment.notify(f"Session {session!r} began with other piped context or images; it keeps those.")


def is_settled(order: Order, stored: Stored, has_letters: bool) -> bool:
    """Whether the answer to this order is the way that the last run ended."""
    if not stored.state.finished:
        return False
    ending = stored.state.finished.ending
    if order.start:
        return ending.status in ("completed", "refused") or ending.cause == "cancel"
    if order.cancel and order.message is None:
        return ending.status in ("completed", "refused", "failed") or ending.cause == "cancel"
    return ending.status == "completed" and order.message is None and not has_letters


def decisions(ruling: Ruling, session: str, state: State, redactor: Redactor) -> tuple[Decide, ...]:
    reviews = {call.id: review for call, review in state.reviews()}
    if not reviews:
        raise UsageError(f"No call of session {session!r} awaits a decision. See `agentctl show {session}`.")
    listed = ", ".join(reviews)
    if unknown := [each for each in ruling.call_ids if each not in reviews]:
        raise UsageError(f"No call {unknown[0]!r} awaits a decision in session {session!r}. These do: {listed}.")
    chosen = list(ruling.call_ids)
    if not chosen and not ruling.all and len(reviews) > 1:
        raise UsageError(f"Name the calls, or give --all. These await a decision: {listed}.")
    if ruling.all or not chosen:
        chosen += [id for id, review in reviews.items() if not ruling.approved or review.reason == "policy"]
    if not chosen:
        raise UsageError(f"A call whose outcome is unknown runs again only if it is approved by its id: {listed}.")
    reason = redactor.text(well_formed(ruling.reason))
    return tuple(Decide(now(), id, reviews[id].seq, ruling.approved, reason) for id in dict.fromkeys(chosen))
