"""What a run needs from the world. Real parts and the simulator's fakes both fit these."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from attrs import frozen

from agentctl_core.effects import Ask, CallModel, Execute
from agentctl_core.inputs import Finding, Preparation, Verdict
from agentctl_core.messages import ToolResult
from agentctl_core.pieces import Piece
from agentctl_core.settings import Settings, ToolSpec
from agentctl_core.util.json import Json

if TYPE_CHECKING:
    from agentctl_shell.pool import Pool
    from agentctl_shell.tools.python.decorators import PythonHook, PythonTool


@frozen(eq=False, repr=False)
class Received:
    """What one network read brought, with keys redacted."""

    pieces: tuple[Piece, ...]
    raw: bytes = b""  # empty unless recording
    origin: Json | None = None  # who answers, for traces: `url`, and `id` and `model` once the reply has named them


# Each attempt at a model's reply passes through it. The request is sent when the gate begins to read the attempt.
Gate = Callable[[AsyncGenerator[Received, None]], AsyncGenerator[Received, None]]


class Models(Protocol):
    def call(self, request: CallModel) -> AsyncGenerator[Received, None]:
        """One attempt. Raises nothing: the last piece is a Stopped or a Failure. Closing it drops the connection."""


@frozen(eq=False, repr=False)
class CallContext:
    folder: Path  # this attempt's own, for markers and output; not yet created, and kept until `gc`
    stop: asyncio.Event  # set on a cancel or a timeout: end the work and return within a second
    progress: Callable[[str], None]
    # Puts a question and its options to the person at hand, if there is one. It gives None if they decline.
    ask: Callable[[str, Sequence[str]], Awaitable[str | None]] | None = None
    traceparent: str = ""  # of this call's span, if the run is traced


class Tool:
    """A tool. The runner turns an exception into an error result, and redacts whatever comes back."""

    spec: ToolSpec
    # Whether `run` and `recover` watch `stop` and the call's timeout. If not, the runner cancels their task.
    stops_itself = False
    # Whether `recover` can tell without the markers of the host that started the call.
    recovers_anywhere = False
    # Whether the tool itself sees to it that no mask replaces a secret. If not, the executor checks its input.
    guards_secrets = False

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

    async def finish(self, scratch: Path) -> None:
        """The exchange is over: stop whatever its calls left running."""


@frozen(eq=False, repr=False)
class StandIns:
    """Settings, and tools that only pretend. A run with these starts no tool, hook or MCP server of its options."""

    settings: Settings
    tools: Mapping[str, Tool]


@frozen
class Decision:
    """A person's answer to a review."""

    approved: bool
    reason: str = ""
    always: bool = False
    by: str = ""


Reviewer = Callable[[Ask], Awaitable[Decision]]
HookRunner = Callable[[Json, float], Awaitable[Verdict]]  # It takes the payload and the timeout.
# It takes the events of one step. If its reader is behind, it returns a future that is done when there is room again.
Listener = Callable[[list[Json]], "asyncio.Future[None] | None"]


class Cursor(Protocol):
    """A viewer's place in a journal. It neither locks nor repairs."""

    tail: bytes  # an unfinished last line, known once `read` has returned nothing

    async def read(self) -> Sequence[bytes]:
        """Some more whole lines, without their line ends; none at the present end."""


class Lease(Protocol):
    """The right to write one session. Its methods raise StoreError."""

    scratch: Path  # on this host, for the markers and output of calls; created by whoever needs it
    place: str  # the same as an earlier lease's only if `scratch` still holds all that was put there under it

    async def append(self, lines: bytes) -> None:
        """Once this returns, the lines survive the death of this process."""

    async def sync(self, *, before_change: bool = False) -> None:
        """Once this returns, they survive a power loss. A store that can't promise it refuses `before_change`."""

    async def install(self, lines: bytes) -> None:
        """Give a new session its first lines, durably, and all or none of them."""

    async def set_aside(self, tail: bytes) -> None:
        """Take a torn last line off the journal, and keep it."""

    async def describe(self, summary: Json) -> None:
        """Replace the session's entry in `Store.summaries`, which is only a cache of the journal."""

    async def keep_order(self, order: bytes) -> None:
        """Replace, durably, what workers are to do with the session. From now on it exists, even with no journal."""

    async def remove(self, *, letters: int = 0) -> bool:
        """Delete the session, and remember that its id was used. False if more than so many letters wait for it."""

    async def release(self) -> None:
        """A session to which nothing was ever appended, and that has no order, ceases to exist."""


# What was looked at, the verdict, the detail and the remedy.
StoreCheck = tuple[str, Literal["pass", "fail", "inconclusive"], str, str]


class Store(Protocol):
    """Keeps lines and letters as bytes, and knows nothing of their meaning.

    Its methods raise StoreError, and UnknownSession or RemovedSession where a session must exist.
    """

    durable: bool
    location: str  # for a person, without any password
    folder: Path | None  # the resolved root of a store that is one folder, and so can be copied
    own_folders: tuple[Path, ...]  # which tools must leave alone
    index_folder: Path | None  # on this host, for what is worked out from journals and notes; it may not exist
    lease_s: float  # how long a holder may be silent before it counts as gone

    def session_folder(self, session: str) -> Path:
        """Where this host keeps the session's files, until it is removed. It may not exist."""

    async def acquire(self, session: str, *, create: bool = False) -> Lease:
        """Raises SessionBusy rather than wait."""

    async def is_held(self, session: str) -> bool: ...

    async def open(self, session: str) -> Cursor: ...

    async def summaries(self) -> dict[str, Json | None]:
        """Every session, with the last summary that it was given: `"stale": True` if its journal has changed since."""

    async def order(self, session: str) -> bytes | None:
        """What `Lease.keep_order` last kept."""

    async def post(self, session: str, letter: bytes) -> str:
        """Leave a letter, durably, for whoever runs the session now or next. Returns its id."""

    async def letters(self, session: str) -> list[tuple[str, bytes]]:
        """The waiting letters and their ids, oldest first."""

    async def discard(self, session: str, letter: str) -> None: ...

    async def put_blob(self, session: str, data: bytes) -> str:
        """Keep large content, durably, for as long as the session. Returns its SHA-256 in hex."""

    async def get_blob(self, session: str, digest: str) -> bytes: ...

    async def notes(self, scope: str) -> dict[str, bytes]:
        """By name. Notes belong to no session, so nothing but `drop_note` removes one."""

    async def put_note(self, scope: str, name: str, note: bytes) -> None:
        """Keep it durably, in place of any other of that name. The scope and the name have the form of a session id."""

    async def drop_note(self, scope: str, name: str) -> None: ...

    async def sweep(self) -> None:
        """Delete what sessions that expired or were removed, here or on another host, have left behind."""

    async def checks(self) -> list[StoreCheck]:
        """What `doctor` should know about this kind of store."""

    async def close(self) -> None: ...


@frozen(eq=False, repr=False)
class Environment:
    """What a process brings to the sessions that it runs."""

    store: Store
    env: Mapping[str, str]
    cwd: Path
    notify: Callable[[str], None]  # a line for a person, outside the events; a `Notice` brings its hint along
    reviewer: Reviewer | None = None
    functions: "Sequence[PythonTool | PythonHook]" = ()  # which each run makes into tools and hooks of its own
    divert_stdout: Callable[[], None] | None = None  # called before a user's Python is loaded, which may print
    deps: object = None  # for Python tools, and never stored
    script: Callable[[CallModel], tuple[Piece, ...]] | None = None  # a program's own replies, as the model `script`
    pool: "Pool | None" = None  # of connections and servers; without one, each run starts its own
    gate: Gate | None = None
    # With this, new sessions that have the same options share one reading of the config, instructions and skills.
    memo: dict[Hashable, Any] | None = None
    mcp_servers: Json | None = None  # an editor's; no session remembers them, and config's win by name
