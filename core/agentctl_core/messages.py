"""The conversation, in a form that every dialect can encode."""

from typing import Literal

from attrs import frozen

from agentctl_core.util.json import Json

Outcome = Literal["ok", "error", "invalid", "denied", "timeout", "cancelled", "unknown", "discarded"]


@frozen
class Image:
    """A picture, or a PDF. Only a PDF has the last three fields."""

    media_type: str
    data: str  # base64
    name: str = ""
    text: str = ""  # what a model that takes no PDF is sent
    pages: int = 0


@frozen
class Prompt:
    """A user turn."""

    text: str
    images: tuple[Image, ...] = ()


@frozen
class ToolCall:
    id: str  # unique in the session: the provider's id if that is present and new, else minted
    name: str
    input: Json | None  # None if the arguments were not a whole JSON object
    index: int = 0  # the number that the decoder gave this call in its reply
    wire_id: str | None = None  # the provider's id, as sent


@frozen
class Reply:
    """An assistant turn. `native` returns unchanged to `model`; without it, text and calls are encoded afresh."""

    model: str  # PROVIDER/MODEL
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    native: tuple[Json, ...] = ()
    unsigned: bool = False  # what came before it has changed, so its signed reasoning would be refused


@frozen
class ToolResult:
    """What came of a tool call."""

    output: str
    outcome: Outcome = "ok"
    images: tuple[Image, ...] = ()
    data: Json | None = None  # for the core and not the model: the part that an artifact tool has stored
    seen: tuple[str, str] | None = None  # a file that the agent now knows: its resolved path and its digest
    answered: bool = False  # an error that the tool's server gave itself, which shows that the server works

    @property
    def is_error(self) -> bool:
        return self.outcome != "ok"


@frozen
class Results:
    """The answer to the Reply before it: one result for each call, in call order."""

    pairs: tuple[tuple[ToolCall, ToolResult], ...]


Message = Prompt | Reply | Results
