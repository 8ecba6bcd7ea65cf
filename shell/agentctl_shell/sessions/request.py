"""What a caller can ask of a session: to start it, resume it, decide its reviews or cancel it."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from attrs import evolve, field, frozen

from agentctl_core import lifecycle
from agentctl_core.inputs import CancelCause, Decide
from agentctl_core.journal.format import Header
from agentctl_core.messages import Image, Prompt
from agentctl_core.state import State
from agentctl_core.util.json import Json, dumps, well_formed
from agentctl_core.util.text import derive, map_strings
from agentctl_shell.clock import now
from agentctl_shell.errors import Hint, UsageError
from agentctl_shell.ports import StandIns
from agentctl_shell.redaction import Redactor
from agentctl_shell.stores.base import check_id

MAX_MESSAGE_CHARS = 16 * 2**20
MAX_ANSWER_CHARS = 100_000  # of an answer or a reason, which becomes a call's result


def new_session_id() -> str:
    return time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + os.urandom(4).hex()


def session_id(named: str | None) -> str:
    """The id that a user chose, or else a new one."""
    return new_session_id() if named is None else check_id(named)


def os_user() -> str:
    """Who decides, unless they give another name. A container's user may have only a number."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


def check_text(text: str) -> str:
    if not text.strip():
        raise UsageError("The message is empty. Say what the agent is to do.")
    if len(text) > MAX_MESSAGE_CHARS:
        raise UsageError(
            f"The message has over {MAX_MESSAGE_CHARS:,} characters. Put it in a file for the agent to read."
        )
    return text


def load_images(sources: Sequence[Path | bytes]) -> tuple[Image, ...]:
    if not sources:
        return ()
    from agentctl_shell.images import MAX_IMAGES, checked_image, load_image

    if len(sources) > MAX_IMAGES:
        raise UsageError(f"One message takes up to {MAX_IMAGES} images.")
    return tuple(
        checked_image(each, f"images[{number}]") if isinstance(each, bytes) else load_image(each)
        for number, each in enumerate(sources)
    )


def file_section(name: str, text: str) -> str:
    return f"<file name={dumps(well_formed(name)).decode()}>\n{text}\n</file>"


@frozen
class UserMessage:
    text: str
    context: str = ""  # what was piped in beside it
    images: tuple[Image, ...] = ()

    def with_files(self, paths: Sequence[Path]) -> "UserMessage":
        """A text file becomes part of the text. An image or a PDF goes beside it."""
        if not paths:
            return self
        from agentctl_shell.images import MAX_IMAGES, load_file

        if len(self.images) + len(paths) > MAX_IMAGES:
            raise UsageError(f"One message takes up to {MAX_IMAGES} files and images.")
        loaded = [(path, load_file(path)) for path in paths]
        texts = (file_section(str(path), each) for path, each in loaded if isinstance(each, str))
        images = (each for _, each in loaded if isinstance(each, Image))
        return evolve(self, text="\n\n".join((check_text(self.text), *texts)), images=(*self.images, *images))

    def redacted(self, redactor: Redactor) -> "UserMessage":
        """A key can't be taken out of a PDF's bytes, so one that holds a key goes as text."""
        text, images = self.text, self.images
        for each in (each for each in self.images if each.media_type == "application/pdf"):
            from agentctl_shell.pdf import redacted_text

            if (clean := redacted_text(each, redactor)) is not None:
                text += f"\n\n{file_section(each.name, clean)}"
                images = tuple(other for other in images if other is not each)
        return UserMessage(redactor.text(well_formed(text)), redactor.text(well_formed(self.context)), images)

    def prompt(self, redactor: Redactor) -> Prompt:
        said = self.redacted(redactor)
        text = f"{said.text}\n\n<stdin>\n{said.context}\n</stdin>" if said.context else said.text
        return Prompt(check_text(text), said.images)

    def header(self, session: str) -> Header:
        """It keeps digests, by which a repeated start is known."""
        return Header("journal", session, derive(self.text), derive(self.context, *(each.data for each in self.images)))


@frozen(eq=False, repr=False, init=False)
class _Request:
    intent: ClassVar[lifecycle.Intent]

    session: str
    options: Mapping[str, Any] = field(factory=dict, kw_only=True)  # those of `run`, by name
    record: Path | None = field(default=None, kw_only=True)
    # Options as a server or a submitter resolved them, in place of those that the session remembers.
    remembered: Json | None = field(default=None, kw_only=True)
    # Refuse unless the session is still at this seq, so as not to undo a cancel or approve a call that nobody saw.
    at_seq: int | None = field(default=None, kw_only=True)
    # It says what is wrong with an answer that fits the schema, if anything. It doesn't travel to workers.
    validate_answer: Callable[[str], str] | None = field(default=None, kw_only=True)
    stand_ins: StandIns | None = field(default=None, kw_only=True)  # They don't travel either.


@frozen(eq=False, repr=False)
class StartRequest(_Request):
    """It is safe to repeat: it goes on with an unfinished session, and gives a finished one's answer again."""

    intent = "start"
    message: UserMessage


@frozen(eq=False, repr=False)
class ResumeRequest(_Request):
    intent = "resume"
    message: UserMessage | None = None


@frozen(eq=False, repr=False)
class DecideRequest(_Request):
    intent = "decide"
    message: ClassVar[None] = None
    approved: bool
    call_ids: Sequence[str] = ()
    every: bool = False
    reason: str = ""
    by: str = ""
    input: Json | None = None  # the arguments to run the one approved call with, in place of its own
    answer: str | None = None  # to a question, which nothing else approves

    def letters(self, state: State, redactor: Redactor) -> tuple[Decide, ...]:
        said = redactor.text(well_formed(self.reason if self.answer is None else self.answer))
        if len(said) > MAX_ANSWER_CHARS:
            raise UsageError(f"That has over {MAX_ANSWER_CHARS:,} characters. Put it in a file for the agent to read.")
        if self.answer is not None:
            letters = lifecycle.answer(state, now(), said, self.call_ids)
        else:
            input = redactor.json(map_strings(self.input, well_formed))
            letters = lifecycle.decisions(
                state, now(), approved=self.approved, call_ids=self.call_ids, every=self.every, reason=said, input=input
            )
        if isinstance(letters, lifecycle.Refusal):
            hint = Hint("To see the session", "show", self.session)
            raise UsageError(
                letters.reason,
                Hint("To answer", "answer", self.session, "TEXT") if letters.remedy == "answer" else hint,
            )
        return tuple(evolve(each, by=redactor.text(well_formed(self.by))) for each in letters)


@frozen(eq=False, repr=False)
class CancelRequest(_Request):
    intent = "cancel"
    cause: CancelCause = "cancel"
    message: UserMessage | None = None  # one that no worker took; it is journalled, so that a resume has it


RunRequest = StartRequest | ResumeRequest | DecideRequest | CancelRequest
