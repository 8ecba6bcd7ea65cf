"""`Sessions`: all that a front end can do with the sessions of one store.

It knows where a session belongs, here or on its workers, so no front end has to. What a plain run doesn't need is
imported late.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from attrs import evolve

from agentctl_core.inputs import CancelCause
from agentctl_core.settings import ToolSpec
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.config import Options, is_ephemeral, load_options, locate_store, named_workspace
from agentctl_shell.errors import UnknownSession, import_extra
from agentctl_shell.models.providers import default_model
from agentctl_shell.pool import Pool
from agentctl_shell.ports import Environment, Lease, Listener, Store
from agentctl_shell.runtime.journal import JournalReader, load
from agentctl_shell.sessions import admission, catalog, local, setup
from agentctl_shell.sessions.handle import Caller, Outcome, Run
from agentctl_shell.sessions.request import DecideRequest, ResumeRequest, RunRequest, StartRequest
from agentctl_shell.stores.registry import open_store

if TYPE_CHECKING:
    from agentctl_shell.checkpoints.changes import Form
    from agentctl_shell.memory.archive import Progress
    from agentctl_shell.memory.service import Memory
    from agentctl_shell.runtime.fixtures import Recording
    from agentctl_shell.sessions.remote.workflow import Job
    from agentctl_shell.sessions.submissions import Route
    from agentctl_shell.sessions.undo import Diff, Undone


def store_for(options: Mapping[str, Any], env: Mapping[str, str], cwd: Path, *, to_start: bool = False) -> Store:
    """The store that these options name, through every layer of config. Only a new session can be ephemeral."""
    if to_start and is_ephemeral(options, env=env, cwd=cwd):
        from agentctl_shell.stores.memory import MemoryStore

        return MemoryStore()
    return open_store(locate_store(options, env=env, cwd=cwd), env)


class Sessions:
    """Any number of runs may use one at the same time, in one event loop."""

    def __init__(self, environment: Environment) -> None:
        self.environment, self._store = environment, environment.store

    @classmethod
    @asynccontextmanager
    async def open(cls, environment: Environment) -> AsyncIterator[Self]:
        """Runs share connections, MCP servers and the local model, which last as long as this block."""
        try:
            async with Pool() as pool:
                yield cls(evolve(environment, pool=pool))
        finally:
            await environment.store.close()

    # Running

    def start(
        self,
        request: RunRequest,
        on_events: Listener | None = None,
        *,
        on_load: Callable[[State], None] | None = None,
        environment: Environment | None = None,
        here: bool = False,
        workers: "tuple[Route, float] | None" = None,
        asked_at: int | None = None,
    ) -> Run[Outcome]:
        """A run in this process, or on the session's workers if it has any and is not wanted `here`.

        `workers` names some, with the seconds that they may wait for a provider. `on_load` gets the stored state before
        the first event. `environment` gives this run its own notices or reviewer. A deadline counts from `asked_at`.
        """
        environment = environment or self.environment
        caller = Caller(_telling_of_crashed_hooks(on_events, environment), on_load, asked_at)

        async def carry_out() -> Outcome:
            if here or not (chosen := workers or await self._workers_of(request.session)):
                return await local.run(environment, request, caller)
            import_extra("temporalio", "temporal")
            from agentctl_shell.sessions.remote.run import RemoteRun

            return await RemoteRun(environment, request, caller, *chosen).outcome()

        return Run(caller, carry_out)

    async def _workers_of(self, session: str) -> "tuple[Route, float] | None":
        if not await self._store.order(session):
            return None
        from agentctl_shell.sessions import submissions

        submission = await submissions.read(self._store, session)
        return (submission.route, submission.provider_wait_s) if submission else None

    async def submit(self, request: StartRequest, route: "Route", provider_wait_s: float) -> None:
        """Hand a run to workers, and don't wait for it."""
        from agentctl_shell.sessions.remote.client import connect
        from agentctl_shell.sessions.remote.submit import submit

        await submit(self.environment, request, route, provider_wait_s, await connect(route, self.environment.env))

    def take_up(self, job: "Job", options: Mapping[str, Any]) -> Run[float]:
        """A worker's run of what was submitted. Its outcome is the seconds until the job is due again, or 0."""
        from agentctl_shell.sessions.remote.job import Attempt

        environment = evolve(self.environment, notify=lambda line: self.environment.notify(f"{job.session}: {line}"))
        caller = Caller(_telling_of_crashed_hooks(None, environment))
        return Run(caller, Attempt(environment, job, options, caller).outcome)

    # Reaching a session, whoever runs it

    async def steer(self, session: str, message: str) -> None:
        """Leave a message for the next turn, of this run or a later one."""
        from agentctl_shell.sessions import control

        await control.steer(self.environment, session, message)

    async def cancel(self, session: str, cause: CancelCause = "cancel") -> str:
        """Stop the session, running or not. Returns the status that it is left with."""
        from agentctl_shell.sessions import control

        caller = Caller(_telling_of_crashed_hooks(None, self.environment))
        return await control.cancel(self.environment, session, cause, caller)

    async def decide(self, request: DecideRequest) -> bool:
        """Store a decision without going on. Returns whether a process that runs the session took it."""
        from agentctl_shell.sessions import control

        return await control.decide(self.environment, request)

    async def fork(
        self, parent: str, at: int, session: str, *, then: ResumeRequest | None = None, trace: str = ""
    ) -> None:
        """The run that is to follow is set up and dropped first, so that a wrong option doesn't spend the id."""
        from agentctl_shell.sessions.fork import fork

        await fork(self._store, parent, at, session, partial(self._rehearse, then) if then else None, trace=trace)

    async def _rehearse(self, request: ResumeRequest, lease: Lease, state: State) -> None:
        from agentctl_shell.runtime.fixtures import check_writable

        environment = evolve(self.environment, notify=lambda _: None)  # The run gives the notices.
        options = admission.options_for(environment, request, state)
        admission.check_workspace(environment, request, state, options, ())
        tools = setup.tool_setup(environment, options, request.session, lease.scratch)
        async with AsyncExitStack() as stack:
            await setup.assemble(tools, lease, stack, prompt="", previous=state.settings)
        if request.record:
            check_writable(request.record)

    # Reading

    async def is_live(self, session: str) -> bool:
        """Whether a process runs the session, or a worker is to."""
        from agentctl_shell.sessions.events import is_live

        return await is_live(self._store, session)

    async def state(self, session: str) -> State:
        with suppress(UnknownSession):
            return (await load(self._store, session)).state
        return State()

    async def journal(self, session: str) -> JournalReader:
        """It takes no lock. Raises UnknownSession or RemovedSession."""
        return await JournalReader.open(self._store, session)

    def events(self, session: str, *, after: int = 0, follow: bool = False) -> AsyncIterator[Json]:
        from agentctl_shell.sessions.events import stored_events

        return stored_events(self._store, session, after=after, follow=follow)

    def recording(self, name: str) -> "Recording":
        """A session, or a file that holds a fixture or a journal."""
        from agentctl_shell.runtime.fixtures import Recording

        return Recording(name, self._store)

    async def export(self, session: str, write: Callable[[bytes], object]) -> None:
        from agentctl_shell.runtime.fixtures import FixtureWriter

        async for _ in await self.journal(session):
            pass  # Half a fixture would look like a whole one, so damage must show before the first line.
        await FixtureWriter(session, write).add_stored(self._store, session)

    async def artifact_updates(self, session: str) -> list[Json]:
        from agentctl_shell.sessions.artifacts import updates

        return await updates(self._store, session)

    def artifact_content(self, session: str, artifact: Json) -> AsyncIterator[bytes]:
        from agentctl_shell.sessions.artifacts import content

        return content(self._store, session, artifact)

    async def save_artifacts(self, session: str, chosen: list[Json], folder: Path) -> list[Path]:
        from agentctl_shell.sessions.artifacts import save

        return await save(self._store, session, chosen, folder, self.environment.notify)

    async def blob(self, session: str, digest: str) -> bytes:
        return await self._store.get_blob(session, digest)

    async def summaries(self) -> list[Json]:
        """Newest first."""
        return await catalog.list_sessions(self._store)

    async def status(self, session: str) -> str:
        """The word that the list has for it."""
        return await catalog.status(self._store, session)

    async def has_letters(self, session: str) -> bool:
        """Whether a message or a decision waits for the next run."""
        return bool(await self._store.letters(session))

    async def newest(self, workspace: str | None) -> str:
        """The id of the last session in that workspace, or else in the current folder."""
        return await catalog.newest(self._store, named_workspace(workspace, self.environment.env, self.environment.cwd))

    def gc(self, before: int, **which: Any) -> AsyncIterator[Json]:
        """Remove the sessions that `catalog.collect_garbage` selects, and yield their summaries."""
        return catalog.collect_garbage(self._store, before, **which)

    # What a session changed in its workspace

    async def diff(self, session: str, form: "Form" = "patch") -> "Diff":
        from agentctl_shell.sessions.undo import diff

        return await diff(self.environment, session, form)

    async def undo(self, session: str, *, force: bool = False) -> "Undone":
        from agentctl_shell.sessions.undo import undo

        return await undo(self.environment, session, force=force)

    # What outlasts a session

    def memory(self, options: Mapping[str, Any], progress: "Progress | None" = None) -> "Memory":
        """The notes that a run with these options would have, and search over all sessions."""
        from agentctl_shell.memory.service import Memory

        environment = self.environment
        chosen = load_options(options, env=environment.env, cwd=environment.cwd, notify=environment.notify)
        redactor = setup.redactor_for(environment, chosen)
        return Memory(self._store, chosen, environment.env, redactor, environment.notify, progress)

    async def usage(
        self, options: Mapping[str, Any], by: str, since: int = 0, progress: "Progress | None" = None
    ) -> tuple[list[Json], Json]:
        """A row for each group, and the total, of the sessions that have the labels among the options."""
        from agentctl_shell.sessions.usage import add_up

        archive, labels = self.memory(options, progress).archive, tuple(options.get("label", ()))
        return await add_up(archive, by, since, labels, self.environment.notify)

    # Before a run

    def options(self, request: RunRequest, state: State) -> Options:
        """Those that the request would run with. The run itself gives the notices."""
        return admission.options_for(self.environment, request, state, quietly=True)

    async def tools(self, options: Mapping[str, Any]) -> tuple[ToolSpec, ...]:
        """Those that a run with these options would offer."""
        from agentctl_shell.sessions.discovery import offered_tools

        return await offered_tools(self.environment, options)

    async def models(self, options: Mapping[str, Any], provider: str | None) -> list[str]:
        from agentctl_shell.sessions.discovery import provider_models

        return await provider_models(self.environment, options, provider)

    async def check_model(self, options: Options) -> None:
        """Raises UsageError if no run could call the model, as for want of a key."""
        environment = self.environment
        model, redactor = options.model or default_model(environment.env), setup.redactor_for(environment, options)
        async with setup.model_client(environment, options, redactor, model=model) as models:
            models.check(model)


def _telling_of_crashed_hooks(on_events: Listener | None, environment: Environment) -> Listener:
    """An after_run hook is how people get told. It can't change the exit code, so its crash must be said."""

    def listen(events: list[Json]) -> "asyncio.Future[None] | None":
        backlog = on_events(events) if on_events else None
        for event in events:
            if event["type"] == "hook_completed" and (event["on"], event["action"]) == ("after_run", "crash"):
                environment.notify(f"The after_run hook {event['hook']} crashed. {event['reason']}".strip())
        return backlog

    return listen
