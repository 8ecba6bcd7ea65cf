"""What a model's reply is made of, whatever the dialect, streamed or plain.

A decoder yields pieces in order, and ends with exactly one `Stopped` or `Failure`.
"""

from typing import Literal

from attrs import frozen

from agentctl_core.util.json import Json

StopReason = Literal[
    "end_turn", "tool_use", "max_tokens", "stop_sequence", "pause_turn", "refusal",
    "forced_finalize", "error", "cancelled",
]  # fmt: skip
ErrorKind = Literal[
    "auth", "quota", "rate_limit", "server", "network", "timeout", "context_overflow",
    "invalid_request", "protocol", "store", "output", "internal", "hook",
]  # fmt: skip


@frozen
class Delta:
    """New text. For `input`, a fragment of the arguments of the open call `index`."""

    kind: Literal["text", "reasoning", "input"]
    text: str
    index: int = 0


@frozen
class CallOpened:
    index: int
    name: str
    wire_id: str | None = None


@frozen
class CallClosed:
    """The call is detected. A call cut off by the output limit is never closed."""

    index: int
    input: Json | None  # None if the arguments are malformed
    problem: str = ""  # why they are, for the model


@frozen
class NativeBlock:
    """A finished part of the reply in the provider's own form.

    A call's block, and every block before it, precede its `CallClosed`: a reply cut there can still be sent back.
    """

    block: Json


@frozen
class Usage:
    input_tokens: int = 0  # with cached ones
    output_tokens: int = 0  # with reasoning
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens


@frozen
class Metered:
    """The attempt's usage so far; the last report wins. The shell adds what its price list knows."""

    usage: Usage
    cost_usd: float | None = None
    context_window: int | None = None


@frozen
class Stopped:
    """A clean end, as the provider named it. The core turns `end_turn` with calls into `tool_use`, and the reverse."""

    reason: StopReason


@frozen
class Failure:
    kind: ErrorKind
    message: str
    retryable: bool = False
    retry_after_ms: int | None = None  # the server's hint
    broke_stream: bool = False  # a 2xx stream was cut, stalled or garbled, which a plain request may get around
    repair: str = ""  # NAME or NAME:ARGUMENT of a change to the request that mends this refusal


Piece = Delta | CallOpened | CallClosed | NativeBlock | Metered | Stopped | Failure
