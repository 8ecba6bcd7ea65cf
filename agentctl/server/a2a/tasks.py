"""What clients can do with tasks. A context is a chain of sessions, each a fork of the end of the one before."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from weakref import WeakValueDictionary

from attrs import evolve

from agentctl.server.a2a import messages, task_ids
from agentctl.server.a2a.card import CardSkill
from agentctl.server.a2a.task_ids import MessageName, TaskName
from agentctl.server.runs import Runs
from agentctl.views.formats.a2a import INPUT_REQUIRED, SUBMITTED, WORKING, TaskView, state_of
from agentctl_core.util.json import Json
from agentctl_shell.config import Options
from agentctl_shell.errors import AgentctlError, RemovedSession, Unavailable, UnknownSession, UsageError
from agentctl_shell.sessions.request import ResumeRequest, RunRequest, StartRequest, UserMessage
from agentctl_shell.sessions.service import Sessions

MAX_SHOWN_ID_CHARS = 128
RETRY_S = 0.5  # between attempts to take up a task, while there is no room or a dead server's lease lasts


class UnknownTask(UsageError):
    def __init__(self, task: str) -> None:
        super().__init__(f"This server has no task {task[:MAX_SHOWN_ID_CHARS]!r}.")


class WrongState(UsageError):
    """The task can't do that now."""


class Tasks:
    def __init__(
        self, sessions: Sessions, options: Options, skills: Sequence[CardSkill], name: str, max_runs: int
    ) -> None:
        self.runs, self.skills, self.sessions = Runs(sessions, max_runs), skills, sessions
        self._remembered = options.remembered()
        self._server = task_ids.server_digest(name, str(options.workspace))
        self._contexts: dict[str, set[TaskName]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def summaries(self) -> list[Json]:
        """Of this server's tasks, newest first, each with its `name` and A2A `state`."""
        found = []
        for summary in await self.sessions.summaries():
            if (name := task_ids.parse(summary["session"])) and name.server == self._server:
                status = summary["status"]
                is_decided = status == "paused" and not summary["pending"]
                state = WORKING if is_decided or status in ("queued", "running", "interrupted") else state_of(status)
                found.append(summary | {"name": name, "state": state})
        return found

    async def open(self) -> list[str]:
        """Learn which tasks exist. Returns the unfinished ones, oldest first."""
        summaries = await self.summaries()
        for summary in summaries:
            self._contexts.setdefault(summary["name"].context, set()).add(summary["name"])
        return [each["session"] for each in reversed(summaries) if each["state"] == WORKING]

    async def take_up(self, unfinished: list[str]) -> None:
        while unfinished and not self.runs.is_closed:
            unfinished = [task for task in unfinished if not await self._take_up(task)]
            await asyncio.sleep(RETRY_S)

    async def _take_up(self, task: str) -> bool:
        try:
            self.runs.check_room()
            if await self.runs.is_running(task):
                return self.runs.is_here(task)
            if (view := await self.view(task)).state == WORKING:
                await self._go_on(view)
        except Unavailable:
            return False
        except UnknownTask:
            pass
        except AgentctlError as error:
            self.sessions.environment.notify(f"{task}: can't go on: {error}")
        return True

    def name(self, task: str) -> TaskName:
        if not (name := task_ids.parse(task)) or name.server != self._server:
            raise UnknownTask(task)
        return name

    async def view(self, task: str, base_url: str = "", upto: int | None = None) -> TaskView:
        view = TaskView(task, self.name(task).context, base_url)
        with suppress(UnknownSession, RemovedSession):
            async for event in self.sessions.events(task):
                if upto is not None and event["seq"] > upto:
                    break
                view.add(event)
        if view.state == SUBMITTED:  # its message never reached the journal, and no client was told of it
            raise UnknownTask(task)
        return view

    async def get(self, task: str, base_url: str = "") -> TaskView:
        """Asking about a task also takes it up, if another process has left it unfinished."""
        view = await self.view(task, base_url)
        if view.state == WORKING:
            await self._take_up(task)
        return view

    async def updates(self, view: TaskView) -> AsyncGenerator[Json, None]:
        """From where the view is, until the task ends, needs input, or the server stops."""
        while view.state == WORKING and not self.runs.is_closed:
            async with aclosing(self.runs.follow(view.id, view.seq)) as events:
                async for event in events:
                    for item in view.add(event):
                        yield item
                    if view.state != WORKING:
                        return
            try:
                await self._go_on(view)  # whoever ran it has gone
            except Unavailable:
                await asyncio.sleep(0 if self.runs.is_closed else RETRY_S)

    async def send(self, message: Json, skill: object, base_url: str, trace: str = "") -> TaskView:
        """The task as it was when it had taken the message in. A message that comes again changes nothing."""
        name = self.name(message["taskId"]) if "taskId" in message else None
        if name and message.get("contextId", name.context) != name.context:
            raise UsageError(f"That task belongs to the context {name.context}. Send that contextId, or none.")
        said, older = task_ids.message_names(message, skill)
        if not name and (repeated := await self._begun_by_older(older, message)):
            return await self.view(repeated.id, base_url)
        async with self._locks.setdefault(name.context if name else said.context, asyncio.Lock()):
            if name:
                name, seq = await self._decide(name, message, (said.digest, older.digest), trace)
            else:
                name, seq = await self._begin(said, message, skill, trace)
        return await self.view(str(name), base_url, seq)

    async def _decide(
        self, name: TaskName, message: Json, digests: tuple[str, ...], trace: str
    ) -> tuple[TaskName, int | None]:
        view = await self.view(str(name))
        # The receipt is journalled with the decision, so that a repeat can't decide the next call.
        receipts = tuple(f"(A2A message {digest})" for digest in digests)
        if name.message in digests or any(each.endswith(receipts) for each in view.receipts):
            return name, None
        if view.state != INPUT_REQUIRED:
            how = "has ended. To go on, send its contextId and no taskId" if view.is_over else "is working. Wait for it"
            raise WrongState(f"Task {name} {how}.")
        request = evolve(messages.reply(str(name), message, view.waiting, receipts[0]), at_seq=view.seq)
        await self.runs.await_release(str(name))
        return name, await self.runs.start(self._with_options(request), trace)

    async def _begun_by(self, message: MessageName) -> TaskView | None:
        earlier = sorted(each for each in self._contexts.get(message.context, ()) if each.message == message.digest)
        if repeated := await self._latest(earlier):
            return repeated
        for each in earlier:
            with suppress(UnknownSession):
                await self.sessions.journal(str(each))  # It refuses a message whose task ran, and was removed since.
        return None

    async def _begun_by_older(self, older: MessageName, message: Json) -> TaskView | None:
        """The id of such a task says nothing of its message's content, so the text is compared."""
        view = await self._begun_by(older)
        return view if view and view.prompt == messages.prompt(message)[0] else None

    async def _begin(self, said: MessageName, message: Json, skill: object, trace: str) -> tuple[TaskName, int | None]:
        if repeated := await self._begun_by(said):
            return self.name(repeated.id), None
        context, known = said.context, sorted(self._contexts.get(said.context, ()))
        text, images = messages.prompt(message)
        last = await self._latest(known)
        if last and not last.is_over:
            raise WrongState(f"Task {last.id} of this context has not ended. Wait for it, answer it or cancel it.")
        number = known[-1].number + 1 if known else 1
        if number > task_ids.MAX_TASKS_IN_CONTEXT:
            raise UsageError(f"A context holds up to {task_ids.MAX_TASKS_IN_CONTEXT} tasks. Start another.")
        chosen = self.name(last.id).skill if last and skill is None else self._skill_digest(skill)
        name = TaskName(self._server, context, number, said.digest, chosen)
        prompt = UserMessage(text, images=images)
        request = self._with_options(ResumeRequest(str(name), prompt) if last else StartRequest(str(name), prompt))
        self.runs.check_room()
        try:
            if last:
                await self.sessions.fork(last.id, last.seq, request.session, trace=trace)
            return name, await self.runs.start(request, trace)
        finally:
            with suppress(AgentctlError):
                await self.sessions.journal(request.session)  # whatever went wrong, an id that exists is taken
                self._contexts.setdefault(context, set()).add(name)

    async def _latest(self, known: list[TaskName]) -> TaskView | None:
        for name in reversed(known):
            with suppress(UnknownTask):
                return await self.get(str(name))
        return None

    def _skill_digest(self, skill: object) -> str:
        offered = [each.name for each in self.skills]
        if skill is not None and skill not in offered:
            raise UsageError(f"This server has no such skill. It offers: {', '.join(offered)}.")
        return task_ids.skill_digest(str(skill or offered[0]))

    async def _go_on(self, view: TaskView) -> None:
        await self.runs.start(self._with_options(ResumeRequest(view.id, at_seq=view.seq)))

    def _with_options(self, request: RunRequest) -> RunRequest:
        """With the options that the server has now, and none that the session remembers."""
        for skill in self.skills:
            if task_ids.skill_digest(skill.name) == self.name(request.session).skill:
                return evolve(request, options=skill.given, remembered=self._remembered)
        raise UsageError("This server no longer offers the skill that the task began with.")

    async def cancel(self, task: str, base_url: str) -> TaskView:
        if (await self.view(task)).is_over:
            raise WrongState(f"Task {task} has ended.")
        await self.sessions.cancel(task)
        return await self.view(task, base_url)
