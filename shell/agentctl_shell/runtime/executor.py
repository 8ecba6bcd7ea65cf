"""Carries out work, each piece in its own task, and sends back inputs with keys redacted."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen

from agentctl_core import inputs as i
from agentctl_core.effects import Ask, CallModel, Chore, Execute, Prepare, RunHook, Sleep, Work
from agentctl_core.messages import ToolResult
from agentctl_core.pieces import CallOpened, Piece
from agentctl_core.settings import ASK_USER
from agentctl_core.util.json import well_formed
from agentctl_core.util.text import clip
from agentctl_shell import images
from agentctl_shell.errors import AgentctlError, StoreError
from agentctl_shell.ports import CallContext, HookRunner, Models, Reviewer, Tool
from agentctl_shell.redaction import Redactor, write_back
from agentctl_shell.timeouts import awake_timeout

MAX_RESULT_CHARS = 100_000
MAX_NOTE_CHARS = 10_000  # a hook's reason, a reviewer's, or a tool's news
MAX_PROGRESS_NOTES = 1_000  # of one call; later ones are dropped
PARTING_S = 1.0  # how long a finished run waits for the tools that it has told to stop

# What a user's code may raise. A CancelledError of its own making must be answered too, or the run would wait for ever.
_FAULTS = (Exception, SystemExit, asyncio.CancelledError)


Send = Callable[[tuple[i.Input, bytes | None] | BaseException], Awaitable[None]]


@frozen(eq=False, repr=False)
class Ports:
    models: Models
    tools: Mapping[str, Tool]
    hooks: Mapping[str, HookRunner]
    reviewer: Reviewer | None
    redactor: Redactor
    scratch: Path
    place: str
    now: Callable[[], int]  # milliseconds since the epoch
    save_artifacts: Callable[[], Awaitable[None]] | None = None
    checkpoint: Callable[[Literal["before", "after"]], Awaitable[str]] | None = None  # Returns the snapshot's name.
    validate_answer: Callable[[str], str] | None = None  # Returns what is wrong with this JSON, or nothing.
    traceparent: Callable[[str], str] = lambda call_id: ""  # It names the span of a call that has started.


class _Stop(asyncio.Event):
    """Tells a tool to stop, and cuts short one that doesn't listen."""

    deadline: asyncio.Timeout | None = None

    def set(self) -> None:
        super().set()
        if self.deadline and not self.deadline.expired():
            self.deadline.reschedule(0)


class Executor:
    def __init__(self, session: str, ports: Ports, send: Send) -> None:
        self._session, self._ports, self._send = session, ports, send
        self._tasks: set[asyncio.Task[None]] = set()
        self._running: dict[str, tuple[asyncio.Task[None], _Stop | None]] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._closed = False

    def start(self, work: Work) -> None:
        stop = _Stop() if isinstance(work, Execute) else None
        self._running[work.ticket] = task, _ = self.watch(self._perform(work, stop)), stop
        task.add_done_callback(lambda _: self._forget(work.ticket, task))

    def watch(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a job for as long as the run. If it fails, so does the run."""
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def abort(self, ticket: str) -> None:
        task, stop = self._running.get(ticket, (None, None))
        if task and stop:
            stop.set()
            self._stopping.add(task)
        elif task:
            task.cancel()

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks - self._stopping:
            task.cancel()
        if self._tasks:
            for task in (await asyncio.wait(self._tasks, timeout=PARTING_S))[1]:
                task.cancel()

    def _forget(self, ticket: str, task: asyncio.Task[None]) -> None:
        self._stopping.discard(task)
        if self._running.get(ticket, (None,))[0] is task:
            del self._running[ticket]

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._closed:
            self.watch(self._report(error))

    async def _report(self, error: BaseException) -> None:
        await self._send(error)

    async def _answer(self, input: i.Input, raw: bytes | None = None) -> None:
        if not self._closed:
            await self._send((input, raw))

    def _clean(self, text: str, limit: int) -> str:
        return clip(self._ports.redactor.result(well_formed(text)), limit)

    async def _perform(self, work: Work, stop: _Stop | None) -> None:
        now = self._ports.now
        match work:
            case CallModel():
                async with aclosing(self._ports.models.call(work)) as reads:
                    async for read in reads:
                        self._anticipate(read.pieces)
                        await self._answer(i.Streamed(now(), work.ticket, read.pieces), read.raw)
            case Prepare():
                preparation = await self._prepare(work)
                await self._answer(i.Prepared(now(), work.ticket, preparation))
            case Execute():
                assert stop
                await self._answer(await self._execute(work, stop))
            case RunHook():
                verdict = await self._run_hook(work)
                await self._answer(i.HookAnswered(now(), work.ticket, verdict))
            case Ask():
                await self._answer(await self._ask(work))
            case Chore():
                await self._answer(await self._chore(work))
            case Sleep():
                await asyncio.sleep(work.ms / 1000)
                await self._answer(i.Woke(now(), work.ticket))

    def _anticipate(self, pieces: tuple[Piece, ...]) -> None:
        for piece in pieces:
            if type(piece) is CallOpened and (tool := self._ports.tools.get(piece.name)):
                tool.anticipate()

    async def _prepare(self, work: Prepare) -> i.Preparation:
        try:
            prepared = await self._ports.tools[work.name].prepare(work.input)
        except StoreError:
            raise
        except _FAULTS as error:
            _pass_on_cancellation()
            prepared = i.Preparation(refusal=_failed(error))
        refusal = prepared.refusal and self._cleaned(prepared.refusal)
        return evolve(prepared, preview=self._clean(prepared.preview, MAX_RESULT_CHARS), refusal=refusal)

    async def _execute(self, call: Execute, stop: _Stop) -> i.Returned | i.Recovered:
        tool = self._ports.tools.get(call.name)
        folder, span = self._ports.scratch / f"{call.key}-{call.attempt}", self._ports.traceparent(call.call_id)
        ask = partial(self._put_question, self._ports.reviewer, call) if self._ports.reviewer else None
        context = CallContext(folder, stop, self._progress(call), ask, span)
        found: ToolResult | i.Finding
        try:
            if tool is None and not call.recover:
                found = ToolResult(f"The tool {call.name} is not available in this process.", "error")
            elif tool is None or (call.place != self._ports.place and not tool.recovers_anywhere):
                found = "unknown"  # its markers are out of sight, so their absence proves nothing
            else:
                found = await self._use(tool, call, context, stop)
        except _FAULTS as error:
            _pass_on_cancellation()
            found = "unknown" if call.recover else _failed(error)
        if isinstance(found, ToolResult):
            return i.Returned(self._ports.now(), call.ticket, self._cleaned(found))
        return i.Recovered(self._ports.now(), call.ticket, found)

    async def _use(self, tool: Tool, call: Execute, context: CallContext, stop: _Stop) -> ToolResult | i.Finding:
        redactor = self._ports.redactor
        if not tool.guards_secrets:
            redactor.refresh("\n".join(text for _, text in write_back.strings(call.input)))
            is_change = tool.spec.effect != "read" and not call.recover
            if is_change and (objection := write_back.objection(call.input, redactor)):
                return ToolResult(objection, "invalid")
        if tool.stops_itself:
            return await (tool.recover if call.recover else tool.run)(call, context)
        return await _bounded(tool, call, context, stop)

    async def _put_question(
        self, reviewer: Reviewer, call: Execute, question: str, options: Sequence[str]
    ) -> str | None:
        """A running tool's own question, which looks to the person like one of `ask_user`."""
        text, *choices = (self._clean(each, MAX_NOTE_CHARS) for each in (question, *options))
        input = {"question": text, "options": choices}
        decision = await reviewer(Ask(call.ticket, 0, call.call_id, ASK_USER, input, "question", "", None))
        return decision.reason if decision.approved else None

    def _progress(self, call: Execute) -> Callable[[str], None]:
        allowance = iter(range(MAX_PROGRESS_NOTES))

        def tell(text: str) -> None:
            if next(allowance, None) is not None:
                self.watch(
                    self._answer(i.Progressed(self._ports.now(), call.ticket, self._clean(text, MAX_NOTE_CHARS)))
                )

        return tell

    def _cleaned(self, result: ToolResult) -> ToolResult:
        whole = tuple(filter(images.is_whole, result.images))  # A provider would refuse every request with the others.
        note = "\n[An image is left out because it is damaged.]" * (len(whole) < len(result.images))
        return evolve(result, output=self._clean(result.output + note, MAX_RESULT_CHARS), images=whole)

    async def _run_hook(self, work: RunHook) -> i.Verdict:
        if not (hook := self._ports.hooks.get(work.hook.name)):
            return i.Verdict("crash", f"the hook {work.hook.name} is not available in this process")
        try:
            verdict = await hook({"session": self._session, **work.payload}, work.hook.timeout)
        except _FAULTS as error:
            _pass_on_cancellation()
            verdict = i.Verdict("crash", _failed(error).output)
        output = None if verdict.output is None else self._clean(verdict.output, MAX_RESULT_CHARS)
        reason = self._clean(verdict.reason, MAX_NOTE_CHARS)
        input = verdict.input and self._ports.redactor.rewritten(verdict.input, work.payload.get("input"))
        return i.Verdict(verdict.action, reason, input, output)

    async def _chore(self, chore: Chore) -> i.ChoreDone:
        ports, value = self._ports, ""
        try:
            match chore.kind:
                case "save_artifacts" if ports.save_artifacts:
                    await ports.save_artifacts()
                case "snapshot_before" | "snapshot_after" if ports.checkpoint:
                    value = await ports.checkpoint("before" if chore.kind == "snapshot_before" else "after")
                case "stop_background":
                    await asyncio.gather(*(tool.finish(ports.scratch) for tool in ports.tools.values()))
                case "validate_answer":
                    fault = ports.validate_answer(chore.answer) if ports.validate_answer else ""
                    return i.ChoreDone(ports.now(), chore.ticket, error=self._clean(fault, MAX_NOTE_CHARS))
                case _:
                    return i.ChoreDone(ports.now(), chore.ticket, error="This process is not set up for it.")
        except _FAULTS as error:
            _pass_on_cancellation()
            why = str(error) if isinstance(error, AgentctlError) else _failed(error).output
            return i.ChoreDone(ports.now(), chore.ticket, error=self._clean(why, MAX_NOTE_CHARS))
        return i.ChoreDone(ports.now(), chore.ticket, value)

    async def _ask(self, ask: Ask) -> i.Decide:
        assert self._ports.reviewer, "the core asks only when a reviewer is present"
        decision = await self._ports.reviewer(ask)
        reason, always = self._clean(decision.reason, MAX_NOTE_CHARS), ask.always if decision.always else None
        return i.Decide(self._ports.now(), ask.call_id, ask.review, decision.approved, reason, always, decision.by)


async def _bounded(tool: Tool, call: Execute, context: CallContext, stop: _Stop) -> ToolResult | i.Finding:
    try:
        async with awake_timeout(call.timeout) as deadline:
            stop.deadline = deadline
            if stop.is_set():
                deadline.reschedule(0)
            return await (tool.recover if call.recover else tool.run)(call, context)
    except TimeoutError:
        if not deadline.expired():
            raise
        if stop.is_set():
            return ToolResult("The call was cancelled.", "cancelled")
        stop.set()
        return ToolResult(f"The call took longer than {call.timeout:g} s.", "timeout")
    finally:
        stop.deadline = None


def _pass_on_cancellation() -> None:
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def _failed(error: BaseException) -> ToolResult:
    return ToolResult(f"{type(error).__name__}: {error}", "error")
