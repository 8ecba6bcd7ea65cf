"""Tools and hooks. Each call checks, at the moment that it would change the world, that it has the right to."""

import asyncio
from contextlib import suppress

from agentctl_core.inputs import Preparation, Verdict
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ARTIFACT_TOOLS, ToolSpec
from agentctl_shell.errors import StoreError
from agentctl_shell.ports import Tool

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
SPECS = (
    ToolSpec("read", "", SCHEMA, "read", subject="path", prepares=True),
    ToolSpec("lookup", "", SCHEMA, "read", breaker="server", rate_limit=2, cache_seconds=5.0),
    ToolSpec("bash", "", {**SCHEMA, "properties": {**SCHEMA["properties"], "background": {}}}, subject="command"),
    ToolSpec("put", "", SCHEMA, "idempotent", prepares=True),
    ToolSpec("send", "", SCHEMA, "write", breaker="server"),
    ToolSpec("create_artifact", "", SCHEMA, "idempotent", preapproved=True),
    ToolSpec("append_artifact", "", SCHEMA, "idempotent", preapproved=True),
)


class Plain(Tool):
    """Dies with its process, and leaves no trace of how far it got."""

    def __init__(self, process, spec, rules):
        self.spec, self._process, self._world, self._rules = spec, process, process.world, rules

    def _io(self):
        self._process.io(of_write=self.spec.effect != "read")

    async def prepare(self, input):
        await asyncio.sleep(self._world.random.choice((0, 0.02)))
        self._process.io()
        return Preparation(refusal=ToolResult("Outside.", "denied")) if self._world.chance(0.05) else Preparation("/a")

    async def run(self, call, context):
        self._begin(call)
        seconds, result = self._outcome()
        if self._world.chance(0.1):
            context.progress("Half way.")
        await asyncio.sleep(seconds)
        self._io()
        if self._world.chance(0.03):
            raise RuntimeError("a bug in the tool")
        return ToolResult("The server died.", "unknown") if self._world.chance(0.05) else result

    def _outcome(self):
        world = self._world
        seconds = 500 if world.chance(0.03) else world.random.choice((0, 0.005, 0.05, 1))
        if (self.spec.breaker and world.chance(0.5)) or (self.spec.name == "bash" and world.chance(0.3)):
            return seconds, ToolResult("Down.", "error")
        part = {"kind": "text", "text": "A line."} if self.spec.name in ARTIFACT_TOOLS else None
        return seconds, ToolResult("x" * (900 if self.spec.name == "read" else 3), data=part)

    def _begin(self, call):
        self._io()
        world, name, rules = self._world, self.spec.name, self._rules
        if call.ticket.startswith("check:"):
            intent = f'"key":"{call.key}","attempt":{call.attempt},"place":"{world.place}"'
            world.expect(intent.encode() in world.journal[: world.synced], "a check precedes its durable intent")
            return world.expect(
                f"{call.key}-{call.attempt}" not in world.marks, "a check that left a marker runs again"
            )
        world.expect(name not in rules.deny, f"{name} runs though a rule denies it")
        is_free = self.spec.effect == "read" or self.spec.preapproved or name in (*rules.allow, *world.granted)
        is_allowed = call.call_id in world.approved or (is_free and name not in rules.ask)
        world.expect(is_allowed, f"call {call.call_id} runs unapproved")
        if self.spec.effect == "read":
            return
        intent = f'"key":"{call.key}","effect":"{self.spec.effect}","attempt":{call.attempt},"place":"{world.place}"'
        world.expect(
            intent.encode() in world.journal[: world.synced], f"call {call.call_id} precedes its durable intent"
        )
        if self.spec.effect == "write" and call.key in world.started:
            world.expect(call.call_id in world.may_repeat, f"the write {call.call_id} runs twice without a decision")
            world.seen["repeated by decision"] += 1
        world.may_repeat.discard(call.call_id)
        world.started[call.key] = call
        world.has_background |= name == "bash" and bool(call.input.get("background"))


class Supervised(Plain):
    """Goes on when its process is killed, and leaves marks."""

    stops_itself = True

    async def run(self, call, context):
        self._begin(call)
        seconds, result = self._outcome()
        if seconds > call.timeout:
            seconds, result = call.timeout, ToolResult("", "timeout")
        self._world.marks[context.folder.name] = (self._world.now() + seconds * 1000, result)
        return await self._collect(context)

    async def finish(self, scratch):
        self._io()
        self._world.seen["background stopped"] += self._world.has_background
        self._world.has_background = False

    async def recover(self, call, context):
        self._io()
        if context.folder.name not in self._world.marks:
            return "not_started"
        return await self._collect(context) or "unknown"

    async def _collect(self, context):
        world, name = self._world, context.folder.name
        self._io()
        with suppress(TimeoutError):
            async with asyncio.timeout((world.marks[name][0] - world.now()) / 1000):
                await context.stop.wait()
        self._io()
        if world.marks[name][0] > world.now():
            world.marks[name] = (0, ToolResult("", "cancelled"))
        return world.marks[name][1]


def tools(process, rules):
    return {spec.name: (Supervised if spec.name == "bash" else Plain)(process, spec, rules) for spec in SPECS}


def chore(process, failure):
    """A snapshot, or the saving of artifacts."""

    async def run(*_):
        await asyncio.sleep(process.world.random.choice((0, 0.1)))
        process.io()
        if process.world.chance(0.15):
            process.world.seen[failure] += 1
            raise StoreError("The disk is full.")
        return "tree"

    return run


def hook(process):
    world = process.world

    async def run(payload, timeout):
        await asyncio.sleep(world.random.choice((0, 0.01, 0.25)))
        process.io()
        if world.chance(0.1):
            return Verdict(world.random.choice(("block", "crash")), "No.")
        if world.chance(0.2):
            return Verdict("rewrite", input={**payload.get("input", {}), "n": 7}, output="Rewritten.")
        return Verdict()

    return run
