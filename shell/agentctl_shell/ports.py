"""What the runner needs from the world. Real parts and the simulator's fakes both fit these."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import Protocol

from attrs import frozen

from agentctl_core.effects import CallModel, Execute
from agentctl_core.inputs import Finding, Preparation
from agentctl_core.messages import ToolResult
from agentctl_core.pieces import Piece
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json


@frozen
class Received:
    """What one network read brought, with keys redacted."""

    pieces: tuple[Piece, ...]
    raw: bytes = b""  # empty unless recording


class Models(Protocol):
    def call(self, request: CallModel) -> AsyncGenerator[Received, None]:
        """One attempt. Raises nothing: the last piece is a Stopped or a Failure. Closing it drops the connection."""


@frozen
class CallContext:
    folder: Path  # this attempt's own, for marks and output; not yet created, and kept until `gc`
    stop: asyncio.Event  # set on a cancel or a timeout: end the work and return within a second
    progress: Callable[[str], None]


class Tool:
    """A tool. The runner turns an exception into an error result, and redacts whatever comes back."""

    spec: ToolSpec
    # Whether `run` and `recover` watch `stop` and the call's timeout. If not, the runner cancels their task.
    stops_itself = False
    # Whether `recover` can tell without the marks of the host that started the call.
    recovers_anywhere = False

    def anticipate(self) -> None:
        """The model has begun to stream a call to this tool."""

    async def prepare(self, input: Json) -> Preparation:
        """Called only if the spec `prepares`."""
        return Preparation()

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        raise NotImplementedError

    async def recover(self, call: Execute, context: CallContext) -> ToolResult | Finding:
        """What became of an attempt that an earlier process on this host was told to start."""
        return "unknown"
