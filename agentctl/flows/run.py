"""Runs a flow's steps in order. Their sessions are its only memory.

A step's session is labelled with a digest of the step: its prompt, its options, and the sessions whose results it used.
If the latest session of a step has another digest, the step has changed, and it gets a new one: `ID.STEP.v2`. The steps
that used its result then differ in their digests too.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, aclosing
from itertools import count
from typing import Any

from attrs import evolve, frozen

from agentctl.batch.items import Item, labelled
from agentctl.batch.pool import ItemResult, Plan, Pool, Watcher
from agentctl.batch.template import Missing, as_text, look_up
from agentctl.flows.checks import Ready
from agentctl.flows.file import ITEM, Flow, Step, filled, names_in
from agentctl.flows.names import RESULTS, is_declared, listed_items
from agentctl.flows.tool_text import as_value
from agentctl_core import lifecycle
from agentctl_core.decide.runs import EXIT_CODES, SIGNAL_EXIT_CODES
from agentctl_core.inputs import CancelCause
from agentctl_core.messages import Results
from agentctl_core.state import State
from agentctl_core.util.json import Json, dumps
from agentctl_core.util.text import derive
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.config.validators import choices, quoted
from agentctl_shell.errors import AgentctlError, Hint, SessionBusy, UsageError
from agentctl_shell.models.builtin import call_prompt
from agentctl_shell.sessions.request import check_text, session_id
from agentctl_shell.sessions.service import Sessions

FLOW_LABEL, DIGEST_LABEL = "flow", "flow.step"

# It is told of each step that is about to run, with the number of its sessions.
Watch = Callable[[Step, int], AbstractContextManager[Watcher]]

_SKIPPED = {"text": "", "output": None, "status": "skipped"}
_FALSE = ("", "false", "null", "0", "[]", "{}")


@frozen
class FlowResult:
    """How a flow ended."""

    id: str
    status: str  # `completed`, or that of the step at which it stopped
    exit_code: int
    steps: Json  # by id, the `text`, `output` and `status` of those that are over
    output: Any = None
    unfinished: tuple[ItemResult, ...] = ()  # the sessions that stopped it

    @property
    def text(self) -> str:
        return "" if self.output is None else as_text(self.output)


class FlowRun:
    def __init__(self, sessions: Sessions, id: str, plan: Plan, watch: Watch) -> None:
        self._sessions, self._id, self._plan, self._watch = sessions, id, plan, watch
        self._values: Json = {}
        self._made_by: dict[str, str] = {}  # by step, a digest of its sessions' ids
        self._numbers: defaultdict[str, list[int]] | None = None
        self._pool: Pool | None = None
        self._cause: CancelCause | None = None

    def cancel(self, cause: CancelCause) -> None:
        self._cause = self._cause or cause
        if self._pool:
            self._pool.cancel(cause)

    async def outcome(self, flow: Flow, steps: list[Ready], variables: Json) -> FlowResult:
        """Raises AgentctlError if a value turns out not to fit its place."""
        self._values, over = dict(variables), dict[str, Any]()
        schemas = {each.step.id: each.output_schema for each in steps if each.step.each is None}
        for ready in steps:
            session_id(f"{self._id}.{ready.step.id}.100000.v1000")  # No id may turn out too long halfway.
        for ready in steps:
            step = ready.step
            items = self._filled_in(f"Step `{step.id}`", lambda: self._items(ready, schemas))  # noqa: B023 (called at once)
            due = [item for item in items if item]
            due = due if step.each is None else await self._renumbered(step, due, len(items))
            ended = await self._run(ready, [await self._placed(step, item) for item in due])
            if unfinished := tuple(each for each in ended if each.status != "completed"):
                return FlowResult(self._id, unfinished[0].status, unfinished[0].exit_code, over, None, unfinished)
            if self._cause:
                return FlowResult(
                    self._id, "cancelled", SIGNAL_EXIT_CODES.get(self._cause, EXIT_CODES["cancelled"]), over
                )
            given = iter([await self._results(flow, step, each) for each in ended])
            results = [next(given) if item else _SKIPPED for item in items]
            listed = {name: [each[name] for each in results] for name in RESULTS}
            over[step.id] = self._values[step.id] = results[0] if step.each is None else listed
            self._made_by[step.id] = derive(step.id, *(each.session for each in ended))
        output = self._filled_in("The flow's `output`", lambda: filled(flow.output, self._values))
        return FlowResult(self._id, "completed", 0, over, output)

    def _filled_in(self, place: str, fill: Callable[[], Any]) -> Any:
        """Earlier steps have run by now, so this is a failure and no mistake of usage."""
        try:
            return fill()
        except Missing as error:
            known = choices(error.known) if error.known else ""
            raise AgentctlError(f"{place}: the value has no field {quoted(error.name)}. {known}".strip()) from None
        except (ValueError, UsageError) as error:
            raise AgentctlError(f"{place}: {error}") from None

    def _items(self, ready: Ready, schemas: Mapping[str, Json | None]) -> list[Item | None]:
        """One for each of the step's sessions, and None for one that is skipped."""
        step, values, name = ready.step, self._values, f"{self._id}.{ready.step.id}"
        if step.each is None:
            return [self._item(ready, name, values) if _holds(step, values, schemas) else None]
        is_filter = any(each.partition(".")[0] == ITEM for each in names_in(step.condition))
        if not is_filter and not _holds(step, values, schemas):
            return []
        scopes = enumerate((values | {ITEM: each} for each in listed_items(step, values)), 1)
        return [self._item(ready, f"{name}.{n}", each) if _holds(step, each, schemas) else None for n, each in scopes]

    def _item(self, ready: Ready, session: str, values: Json) -> Item:
        step = ready.step
        prompt = step.prompt.text(values) if step.prompt else call_prompt(step.tool or "", _input(ready, values))
        until = {"until": step.until.text(values)} if step.until else {}
        job = {name: value for name, value in (step.options | until).items() if _defines_job(name)}
        used = sorted({self._made_by.get(name.partition(".")[0], "") for name in step.names()} - {""})
        digest = derive(check_text(prompt), dumps(job, sort_keys=True), *used)
        options = labelled(ready.options | until, {FLOW_LABEL: self._id, DIGEST_LABEL: digest})
        return Item(values.get(ITEM), session, prompt, options)

    async def _renumbered(self, step: Step, items: list[Item], length: int) -> list[Item]:
        """An item that has moved in its list keeps the number under which it ran, or it would run twice."""
        stem = f"{self._id}.{step.id}."
        numbers = await self._numbers_under(stem)
        ran = {f"{stem}{n}": _digest_of((await self._versions(f"{stem}{n}"))[1]) for n in numbers}
        kept = {item.session: item.session for item in items if ran.get(item.session) == _digest_for(item)}
        spare = defaultdict[str | None, list[str]](list)
        for session in (each for each in reversed(ran) if each not in kept):
            spare[ran[session]].append(session)
        for item in items:
            if item.session not in kept and spare[_digest_for(item)]:
                kept[item.session] = spare[_digest_for(item)].pop()
        taken, unused = set(kept.values()), (f"{stem}{n}" for n in count(max([length, *numbers]) + 1))
        return [
            evolve(item, session=kept.get(item.session) or (next(unused) if item.session in taken else item.session))
            for item in items
        ]

    async def _numbers_under(self, stem: str) -> list[int]:
        """Of the sessions that earlier runs left. A step makes only its own, so one listing serves every step."""
        if self._numbers is None:
            self._numbers = defaultdict(list)
            for summary in await self._sessions.summaries():
                start, dot, number = summary["session"].rpartition(".")
                if number.isdecimal() and start.startswith(self._id):
                    self._numbers[start + dot].append(int(number))
        return sorted(self._numbers[stem])

    async def _versions(self, session: str) -> tuple[str, State, str]:
        """The name and state of its latest version, and the name that the next would get."""
        names = (session if version == 1 else f"{session}.v{version}" for version in count(1))
        latest, state = session, State()
        while (found := await self._sessions.state(name := next(names))).seq:
            latest, state = name, found
        return latest, state, name

    async def _placed(self, step: Step, item: Item) -> Item:
        """The item in its latest session, or in a new one if it has changed since."""
        latest, state, name = await self._versions(item.session)
        if (digest := _digest_of(state)) and digest != _digest_for(item):
            await self._retire(latest, state)
            self._sessions.environment.notify(f"{latest} has changed, or what it used has. It runs anew as {name}.")
            return evolve(item, session=name)
        if digest and step.tool and _has_failed_call(state):
            await self._sessions.steer(latest, "Make the call again.")
        return evolve(item, session=latest)

    async def _retire(self, session: str, state: State) -> None:
        """Nobody is to approve the old call later, and no command of it is to run beside the new one."""
        if await self._sessions.is_live(session):
            raise SessionBusy(f"{session} has changed, but is still running.", Hint("To stop it", "cancel", session))
        if not state.finished or state.reviews():
            await self._sessions.cancel(session)

    async def _run(self, ready: Ready, items: list[Item]) -> list[ItemResult]:
        if self._cause or not items:
            return []
        step = ready.step
        # Calls that were not written to run side by side may well touch one file.
        plan = evolve(self._plan, options=ready.options, jobs=step.jobs or (1 if step.tool else self._plan.jobs))
        with self._watch(step, len(items)) as watcher:
            self._pool = Pool(self._sessions, plan, watcher)
            async with aclosing(self._pool.results(items)) as results:
                return [each async for each in results]

    async def _results(self, flow: Flow, step: Step, ended: ItemResult) -> Json:
        text = ended.text
        if step.tool:  # The answer stands in for a result that is empty.
            messages = (await self._sessions.state(ended.session)).root.context.messages
            call, result = next(each.pairs[0] for each in reversed(messages) if isinstance(each, Results))
            text, is_whole = as_value(step.tool, call.input or {}, result.output)
            if not is_whole and _passes_on(flow, step):
                raise AgentctlError(
                    f"Step `{step.id}`: the tool left out a part of its result, so that can't be passed on. "
                    "Keep it in a file, and pass on the file's name."
                )
        return {"text": text, "output": ended.output, "status": ended.status}


def _digest_of(state: State) -> str | None:
    digest: str | None = (state.settings.options or {}).get("labels", {}).get(DIGEST_LABEL)
    return digest


def _digest_for(item: Item) -> str:
    labels: list[str] = (item.options or {})["label"]
    return dict(each.split("=", 1) for each in labels)[DIGEST_LABEL]


def _passes_on(flow: Flow, step: Step) -> bool:
    names = names_in([[each.prompt, each.input, each.until, each.each] for each in flow.steps])
    return any(name.split(".")[:2] == [step.id, "text"] for name in names)


def _defines_job(option: str) -> bool:
    """Other rules and limits don't make it another step, so they can be changed to get it further."""
    return option not in OPTIONS or not (OPTIONS[option].replay or OPTIONS[option].stricter or option == "label")


def _has_failed_call(state: State) -> bool:
    last = state.root.context.messages[-1] if state.root.context.messages else None
    is_over = state.finished and not state.root.queue and not lifecycle.is_settled("start", state)
    return bool(is_over) and isinstance(last, Results) and last.pairs[0][1].is_error


def _holds(step: Step, values: Json, schemas: Mapping[str, Json | None]) -> bool:
    """Text counts as what it spells, since a variable or a command can give nothing else."""
    if isinstance(step.condition, bool):
        return step.condition
    try:
        value = look_up(values, name := step.condition.names[0])
    except Missing:
        root, _, *path = name.split(".")
        if is_declared(schemas.get(root), path) and root in schemas:
            return False  # The schema let the answer leave it out.
        raise
    return value.strip().lower() not in _FALSE if isinstance(value, str) else bool(value)


def _input(ready: Ready, values: Json) -> Json:
    """Where the tool takes only text, another value goes as its JSON."""
    listed = ready.spec.schema.get("properties", {}) if ready.spec else {}
    texts = {name for name, each in listed.items() if isinstance(each, dict) and each.get("type") == "string"}
    return {name: as_text(each) if name in texts else each for name, each in filled(ready.step.input, values).items()}
