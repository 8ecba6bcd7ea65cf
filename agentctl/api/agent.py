"""`Agent`: the commands that run a session, as methods."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, Unpack, cast, overload

from attrs import evolve

from agentctl.api.events import Event, Output, Result, call_back, check_callbacks, collect, notify
from agentctl.api.keywords import Images, check_run_keywords, load_images, read_keywords
from agentctl.api.options import AgentOptions, AnswerOptions, ApproveOptions, DenyOptions, FilePath, RunOptions
from agentctl.api.session import Session, read_session, read_sessions
from agentctl.api.stream import RunTask, Stream
from agentctl.api.sync import run_blocking
from agentctl_core.inputs import CancelCause
from agentctl_core.util.json import loads
from agentctl_shell.config import validators
from agentctl_shell.errors import AgentctlError, Hint, UsageError
from agentctl_shell.ports import Environment, Store
from agentctl_shell.sessions.request import (
    DecideRequest,
    ResumeRequest,
    RunRequest,
    StartRequest,
    UserMessage,
    os_user,
    session_id,
)
from agentctl_shell.sessions.service import Sessions, store_for
from agentctl_shell.tools.python.convert import explain, structure

if TYPE_CHECKING:
    import typing_extensions

    from agentctl.api.many import Many
    from agentctl.batch.pool import ItemResult
    from agentctl.flows.run import FlowResult

    Deps = typing_extensions.TypeVar("Deps", default=Any, covariant=True)
else:
    Deps = TypeVar("Deps", covariant=True)

Files = Sequence[FilePath]


class Agent(Generic[Output, Deps]):
    """Options, tools and hooks. It holds no conversation: any number of sessions can run on one Agent at once."""

    def __init__(
        self,
        *,
        tools: Iterable[str | Callable[..., Any]] | None = None,
        hooks: Iterable[Mapping[str, Any] | Callable[..., Any]] = (),
        on_review: Callable[[Event], object] | None = None,
        deps: Deps | None = None,
        output_schema: type[Output] | Mapping[str, Any] | FilePath | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        """`on_review` decides a call that would pause the run: True approves; all else denies, a string with why.

        To a question of `ask_user`, a string is the answer.
        """
        check_callbacks(on_review=on_review)
        keywords = read_keywords({**options, "output_schema": output_schema}, tools, hooks)
        self._given, self._functions, self._answer_type = keywords.given, keywords.functions, keywords.answer_type
        self._on_review, self._script, self._cwd = on_review, keywords.script, Path.cwd()
        self.deps = cast(Deps, deps)
        self._memory: Store | None = None  # an ephemeral agent's sessions
        self._running: set[RunTask] = set()

    def stream(
        self,
        prompt: str | None = None,
        *,
        id: str | None = None,
        resume: str | None = None,
        images: Images = (),
        files: Files = (),
        record: FilePath | None = None,
        one_turn: bool = False,
    ) -> Stream:
        """The events of a new session, or with `resume` of that session's next run."""
        if id is not None and resume is not None:
            raise UsageError("Give `id` to name a new session or `resume` to continue one, not both.")
        request = _starting(prompt, id, images, files) if resume is None else _resuming(resume, prompt, images, files)
        return Stream(self._task(request, record, one_turn))

    async def run(
        self, prompt: str, *, id: str | None = None, images: Images = (), files: Files = (), **how: Unpack[RunOptions]
    ) -> Result[Output]:
        """Run until the agent ends or pauses. With an `id` it is safe to repeat."""
        return await self._finish(_starting(prompt, id, images, files), how)

    def run_sync(
        self, prompt: str, *, id: str | None = None, images: Images = (), files: Files = (), **how: Unpack[RunOptions]
    ) -> Result[Output]:
        """`run`, for code that isn't async. Ctrl-C cancels the run, then raises KeyboardInterrupt."""
        return run_blocking(self._finish(_starting(prompt, id, images, files), how, "sigint"))

    async def resume(
        self,
        session: str,
        message: str | None = None,
        *,
        images: Images = (),
        files: Files = (),
        **how: Unpack[RunOptions],
    ) -> Result[Output]:
        """Continue a session. A message starts its next exchange."""
        return await self._finish(_resuming(session, message, images, files), how)

    @overload
    async def approve(
        self, session: str, *call_ids: str, resume: Literal[True] = True, **how: Unpack[ApproveOptions]
    ) -> Result[Output]: ...
    @overload
    async def approve(
        self, session: str, *call_ids: str, resume: Literal[False], **how: Unpack[ApproveOptions]
    ) -> None: ...
    async def approve(
        self, session: str, *call_ids: str, resume: bool = True, **how: Unpack[ApproveOptions]
    ) -> Result[Output] | None:
        """Let waiting calls run, and continue. `all` never covers a call whose outcome is unknown.

        `input` replaces the arguments of one call. With `resume=False`, the decision is only recorded.
        """
        given: dict[str, Any] = dict(how)
        input = given.pop("input", None)
        corrected = None if input is None else validators.json_table(input, "input")
        return await self._decide(evolve(_deciding(session, True, call_ids, given), input=corrected), resume, given)

    @overload
    async def deny(
        self, session: str, *call_ids: str, resume: Literal[True] = True, **how: Unpack[DenyOptions]
    ) -> Result[Output]: ...
    @overload
    async def deny(self, session: str, *call_ids: str, resume: Literal[False], **how: Unpack[DenyOptions]) -> None: ...
    async def deny(
        self, session: str, *call_ids: str, resume: bool = True, **how: Unpack[DenyOptions]
    ) -> Result[Output] | None:
        """Refuse waiting calls, tell the model the reason, and continue."""
        given: dict[str, Any] = dict(how)
        return await self._decide(_deciding(session, False, call_ids, given), resume, given)

    @overload
    async def answer(
        self, session: str, text: str, *call_ids: str, resume: Literal[True] = True, **how: Unpack[AnswerOptions]
    ) -> Result[Output]: ...
    @overload
    async def answer(
        self, session: str, text: str, *call_ids: str, resume: Literal[False], **how: Unpack[AnswerOptions]
    ) -> None: ...
    async def answer(
        self, session: str, text: str, *call_ids: str, resume: bool = True, **how: Unpack[AnswerOptions]
    ) -> Result[Output] | None:
        """Answer a question of `ask_user`, and continue. Its call's id is needed only if several wait."""
        given: dict[str, Any] = dict(how)
        return await self._decide(evolve(_deciding(session, True, call_ids, given), answer=_text(text)), resume, given)

    def batch(
        self,
        items: FilePath | Iterable[Any],
        template: str,
        *,
        id: str | None = None,
        key: str | None = None,
        jobs: int = 4,
        total_cost: float | None = None,
    ) -> "AsyncGenerator[ItemResult, None]":
        """Run the template for each item, side by side, and give the results in order. An `id` makes it repeatable."""
        return self._many().batch(items, template, id, key, jobs, total_cost)

    async def flow(
        self,
        file: FilePath,
        input: str | None = None,
        *,
        id: str | None = None,
        vars: Mapping[str, Any] | None = None,
        jobs: int = 4,
    ) -> "FlowResult":
        """Run the steps of a flow file. With an `id`, the same call goes on from where it stopped."""
        return await self._many().flow(file, input, id, vars, jobs)

    def _many(self) -> "Many":
        from agentctl.api.many import Many

        validate = self._fault_in if self._answer_type else None
        return Many(partial(self._open, to_start=True), self._given, self._on_review, self._answer_type, validate)

    async def steer(self, session: str, message: str) -> None:
        """Give a session a message, which the model sees at its next turn."""
        async with self._open() as sessions:
            await sessions.steer(_id(session), _text(message))

    async def cancel(self, session: str) -> None:
        """Stop a session, whichever process runs it, and wait until it has stopped. It can be resumed."""
        own = [task for task in list(self._running) if task.request.session == session]
        # One that was ending for another cause, or is in another thread, is reached as another process's would be.
        stopped = [await task.stop("cancel") and task.cause == "cancel" for task in own]
        if not any(stopped):
            async with self._open() as sessions:
                await sessions.cancel(_id(session))

    async def session(self, session: str) -> Session:
        """Read a session, even while a process runs it."""
        async with self._open() as sessions:
            return await read_session(sessions, _id(session))

    async def sessions(self, limit: int | None = None) -> list[Session]:
        """Read the sessions of the store, newest first."""
        limit = None if limit is None else validators.number(0, 10**9, whole=True)(limit, "limit")
        async with self._open(to_start=True) as sessions:
            return await read_sessions(sessions, limit)

    async def diff(self, session: str) -> bytes:
        """What the session changed in its workspace, as a patch that `git apply` takes."""
        async with self._open() as sessions:
            found = await sessions.diff(_id(session))
        if found.gaps:
            raise AgentctlError(
                f"Not all changes of session {session!r} are known. {' '.join(found.gaps)}",
                Hint("To see those that are", "diff", session),
            )
        if found.doubt:
            notify(found.doubt)
        return found.patch

    async def undo(self, session: str, *, force: bool = False) -> int:
        """Take those changes back, all or none. Returns the number of files."""
        async with self._open() as sessions:
            undone = await sessions.undo(_id(session), force=validators.boolean(force, "force"))
        if force and undone.way_back:
            notify(f"This patch brings back what `undo` replaced in {undone.root}: {undone.way_back}")
        return undone.count

    async def _decide(self, request: DecideRequest, resume: bool, how: Mapping[str, Any]) -> Result[Output] | None:
        if validators.boolean(resume, "resume"):
            return await self._finish(request, cast(RunOptions, how))
        if how:
            raise UsageError(f"With resume=False nothing runs, so give `{next(iter(how))}` to `resume` or `stream`.")
        async with self._open() as sessions:
            await sessions.decide(request)
        return None

    def _task(
        self, request: RunRequest, record: FilePath | None, one_turn: bool, interrupt: CancelCause = "shutdown"
    ) -> RunTask:
        options = self._given | {"one_turn": True} if validators.boolean(one_turn, "one_turn") else self._given
        path = None if record is None else Path(validators.path(record, "record"))
        open = partial(self._open, to_start=isinstance(request, StartRequest))
        validate = self._fault_in if self._answer_type else None
        request = evolve(request, options=options, record=path, validate_answer=validate)
        return RunTask(request, open, self._on_review, self._running, interrupt)

    async def _finish(
        self, request: RunRequest, how: RunOptions, interrupt: CancelCause = "shutdown"
    ) -> Result[Output]:
        check_run_keywords(how)
        task = self._task(request, how.get("record"), how.get("one_turn", False), interrupt)
        result = await collect(Stream(task), on_event=how.get("on_event"), on_text=how.get("on_text"))
        if result.status == "completed" and task.outcome and task.outcome.state.settings.output_schema is not None:
            result = replace(result, output=self._parsed_answer(result))
        await call_back(how.get("on_finish"), result)
        return result

    def _fault_in(self, answer: str) -> str:
        """The type's own validators may refuse what its schema allows. The model is then told, and tries again."""
        try:
            structure(loads(answer), self._answer_type)
        except Exception as error:
            return explain(error)
        return ""

    def _parsed_answer(self, result: Result) -> Any:
        answer = loads(result.text)
        try:
            return structure(answer, self._answer_type) if self._answer_type else answer
        except Exception as error:
            error.add_note(f"Session {result.session!r} completed, but its answer is no valid `output_schema` value.")
            raise

    @asynccontextmanager
    async def _open(self, *, to_start: bool = False) -> AsyncIterator[Sessions]:
        """A durable store is opened for each use, since its connections belong to one event loop."""
        env = dict(os.environ)
        store = self._memory or store_for(self._given, env, self._cwd, to_start=to_start)
        if not store.durable:
            self._memory = store
        environment = Environment(
            store, env, self._cwd, notify, functions=self._functions, deps=self.deps, script=self._script
        )
        async with Sessions.open(environment) as sessions:
            yield sessions


def _id(session: object) -> str:
    if not isinstance(session, str):
        raise UsageError(f"A session's id is a string, such as `result.session`, not {type(session).__name__}.")
    return session_id(session)


def _text(message: object) -> str:
    if not isinstance(message, str):
        raise UsageError(f"A prompt or message is a string, not {type(message).__name__}. Images go in images=.")
    return message


def _message(text: object, images: Images, files: Files) -> UserMessage:
    listed = files if isinstance(files, list | tuple) else [files]
    paths = [Path(validators.path(each, f"files[{number}]")) for number, each in enumerate(listed)]
    return UserMessage(_text(text), images=load_images(images)).with_files(paths)


def _starting(prompt: str | None, id: str | None, images: Images, files: Files) -> StartRequest:
    return StartRequest(session_id(None) if id is None else _id(id), _message(prompt, images, files))


def _resuming(session: str, message: str | None, images: Images, files: Files) -> ResumeRequest:
    if (images or files) and message is None:
        raise UsageError(f"{'An image' if images else 'A file'} needs a message to go with it.")
    return ResumeRequest(_id(session), None if message is None else _message(message, images, files))


def _deciding(session: str, approved: bool, call_ids: Sequence[str], given: dict[str, Any]) -> DecideRequest:
    """It takes the decision's own keywords out of those that are given, and leaves the run's."""
    if not all(isinstance(each, str) for each in call_ids):
        raise UsageError("Give each call's id as an argument of its own, as in approve(session, *result.pending).")
    every = validators.boolean(given.pop("all", False), "all")
    reason, by = validators.text(given.pop("reason", ""), "reason"), given.pop("by", None)
    by = os_user() if by is None else validators.text(by, "by")
    return DecideRequest(_id(session), approved, call_ids, every, reason, by)
