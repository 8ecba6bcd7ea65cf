"""What the runs of one `Sessions` share: connections to providers, the local model and MCP servers.

A part is found by all that it is made from: its options, the variables and the keys. So a run is never given one that
it would have started differently.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from attrs import evolve

from agentctl_core.effects import CallModel
from agentctl_core.pieces import Failure
from agentctl_shell.models.providers import is_local
from agentctl_shell.pool import Pool
from agentctl_shell.ports import Received, Tool
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.registry import ToolSetup
from agentctl_shell.tools.selection import servers_to_start

if TYPE_CHECKING:
    from agentctl_shell.models.client import ModelClient

Part = TypeVar("Part")

MAX_LEARNT_KEYS = 100  # Every run searches for each, so a worker whose token keeps changing starts afresh.
_OF_ONE_RUN = ("TRACEPARENT", "TRACESTATE")  # Each call brings its own trace.
_OF_SERVERS = ("mcp_servers", "mcp_config", "workspace", "home", "on_ask", "sandbox", "sandbox_network")


class _Relay(Redactor):
    """A shared part's redactor. A key that it learns, such as a renewed token, is passed on to every run."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self._learnt: dict[str, None] = {}
        self._runs: list[ToolSetup] = []
        super().__init__()
        self._add_keys(set(keys))

    def add(self, *secrets: str) -> None:
        super().add(*secrets)
        self._learnt |= dict.fromkeys(secrets)
        for run in self._runs:
            run.redactor.add(*secrets)

    def has_room(self) -> bool:
        return len(self._learnt) < MAX_LEARNT_KEYS

    def notify(self, line: str) -> None:
        if self._runs:
            self._runs[0].notify(line)

    def join(self, run: ToolSetup, until: AsyncExitStack) -> None:
        run.redactor.add(*self._learnt)
        self._runs.append(run)
        until.callback(self._leave, run)

    def _leave(self, run: ToolSetup) -> None:
        self._runs = [each for each in self._runs if each is not run]


class _Client:
    def __init__(self, models: "ModelClient") -> None:
        self.models, self.has_lost_its_server = models, False


class SharedModels:
    """One run's `ports.Models`. If the local model dies, the next run starts another."""

    def __init__(self, shared: _Client, run: ToolSetup) -> None:
        self.client, self._shared, self._gate, self._script = shared.models, shared, run.gate, run.script

    def call(self, request: CallModel) -> AsyncGenerator[Received, None]:
        return self._gate(self._attempt(request)) if self._gate else self._attempt(request)

    async def _attempt(self, request: CallModel) -> AsyncGenerator[Received, None]:
        if self._script and request.model == "script":
            yield Received(self._script(request))
            return
        is_ours = is_local(request.model)
        async with aclosing(self.client.call(request)) as reads:
            async for received in reads:
                if is_ours and any(isinstance(each, Failure) and each.kind == "network" for each in received.pieces):
                    self._shared.has_lost_its_server = True
                yield received


class Shared:
    """One run's use of the pool, which lasts until the stack closes."""

    def __init__(self, pool: Pool, run: ToolSetup, until: AsyncExitStack) -> None:
        self._pool, self._run, self._until = pool, run, until
        self._env = {name: value for name, value in run.env.items() if name not in _OF_ONE_RUN}
        self._keys = tuple(sorted(run.redactor.secrets))

    @classmethod
    async def join(cls, run: ToolSetup, until: AsyncExitStack) -> Self:
        return cls(run.pool or await until.enter_async_context(Pool()), run, until)

    async def models(self, arguments: Mapping[str, Any]) -> SharedModels:
        """The arguments are those of a `ModelClient`, apart from its variables, redactor and notices."""
        from agentctl_shell.models.client import ModelClient

        env = self._env

        async def start(relay: _Relay, stack: AsyncExitStack) -> _Client:
            client = ModelClient(**arguments, env=env, redactor=relay, notify=relay.notify)
            return _Client(await stack.enter_async_context(client))

        shared = await self._borrow(arguments, start, lambda client: not client.has_lost_its_server)
        return SharedModels(shared, self._run)

    async def mcp_tools(self) -> list[Tool]:
        if not (servers := servers_to_start(self._run.options.tools, self._run.options.mcp_servers)):
            return []
        from agentctl_shell.tools.mcp.servers import open_servers

        env, options = self._env, evolve(self._run.options, mcp_servers=servers)

        async def start(relay: _Relay, stack: AsyncExitStack) -> list[Tool]:
            return await open_servers(options, env, relay, relay.notify, stack)

        used = {name: getattr(options, name) for name in _OF_SERVERS}
        # An optional server that didn't start gets another try in the next run.
        return await self._borrow(used, start, lambda tools: {*servers} <= {each.spec.breaker for each in tools})

    async def _borrow(
        self,
        made_from: Mapping[str, Any],
        start: Callable[[_Relay, AsyncExitStack], Awaitable[Part]],
        is_fit: Callable[[Part], bool],
    ) -> Part:
        async def new_relay(_: AsyncExitStack) -> _Relay:
            return _Relay(self._keys)

        key = (repr(made_from), frozenset(self._env.items()), self._keys)
        relay = await self._pool.borrow(("relay", key), new_relay, self._until, _Relay.has_room)
        relay.join(self._run, self._until)  # Notices and keys come while the part is starting, too.
        return await self._pool.borrow((relay, key), partial(start, relay), self._until, is_fit)
