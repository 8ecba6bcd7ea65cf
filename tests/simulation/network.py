"""A model that does all that models do for a while, and then answers."""

import asyncio

from agentctl_core.pieces import CallClosed, CallOpened, Delta, Failure, Metered, NativeBlock, Stopped, Usage
from agentctl_core.replay.invariants import check_request
from agentctl_core.settings import DELEGATE
from agentctl_core.state import context
from agentctl_shell.ports import Received

ANSWER = '{"ok": true}'
JUDGE = "You judge."
NON_ANSWERS = ("", " \n", '<tool_call>{"name": "bash", "arguments": {}}</tool_call>')
FAILURES = (
    Failure("server", "500", retryable=True),
    Failure("rate_limit", "429", retryable=True, retry_after_ms=1500),
    Failure("network", "cut", retryable=True, broke_stream=True),
    Failure("network", "cut", retryable=True, broke_stream=True),
    Failure("context_overflow", "too long"),
    Failure("context_overflow", "too long"),
    Failure("auth", "401"),
    Failure("invalid_request", "400", repair="schema"),
    Failure("context_overflow", "413", repair="images:1"),
)
ODD_STOPS = ("max_tokens", "max_tokens", "refusal", "pause_turn", "stop_sequence", "error")


class Mind:
    """Outlives processes, as a provider does."""

    def __init__(self, world):
        self._world, self._random = world, world.random
        self.ideas = self._random.randint(1, 5)  # replies with calls that it has left
        self._flakiness = self._random.choice((0, 0.1, 0.4))
        self._is_stuck = self._random.random() < 0.1
        self._calls = []

    def reply(self, request):
        world, random = self._world, self._random
        pieces = [Delta("reasoning", "Hm.")] if random.random() < 0.2 else []
        calls = []
        if request.tools and self.ideas > 0 and not world.calm and random.random() < 0.9:
            self.ideas -= 1
            calls = self._choose_calls(request)
        text = "Well, é\u2028" * random.choice((0, 1, 40)) if calls or world.chance(0.2) else ANSWER
        if not calls and request.system == JUDGE and not world.chance(0.1):
            text = f'{{"passed": {"false" if world.chance(0.4) else "true"}, "feedback": "More."}}'
        elif not calls and world.chance(0.1):
            text = random.choice(NON_ANSWERS)
        pieces += [Delta("text", part) for part in (text[:5], text[5:]) if part]
        closings = []
        for index, (name, input) in enumerate(calls):
            wire_id = random.choice((None, f"c{index}", f"{request.ticket}-{index}"))
            closed = CallClosed(index, None, "not JSON") if world.chance(0.03) else CallClosed(index, input)
            pieces += [CallOpened(index, name, wire_id), Delta("input", "{", index)]
            (closings if world.chance(0.1) else pieces).extend([NativeBlock({"i": index}), closed])
        pieces += closings  # calls may interleave
        used = sum(map(context.weigh, request.messages)) // 4
        ending = [Metered(Usage(used, 10), 0.01), Stopped("tool_use" if calls else "end_turn")]
        if world.chance(self._flakiness):
            return [*pieces[: random.randint(0, len(pieces))], random.choice(FAILURES)]
        if world.chance(0.08):
            return [*pieces[: random.randint(0, len(pieces))], ending[0], Stopped(random.choice(ODD_STOPS))]
        return pieces + ending

    def _choose_calls(self, request):
        if not (self._calls and (self._is_stuck or self._random.random() < 0.15)):
            names = [spec.name for spec in request.tools for _ in range(1 + (spec.name == "bash"))]
            self._calls = [self._call(self._random.choice(names)) for _ in range(self._random.choice((1, 1, 2, 3)))]
        return self._calls

    def _call(self, name):
        random = self._random
        if self._world.chance(0.05):
            return random.choice(
                (("no_such_tool", {}), (name, {"n": "one"}), (name, {"n": "1", "name": "report", "artifact": "report"}))
            )
        if name == DELEGATE:
            self.ideas += random.random() < 0.7
            return name, {"agent": random.choice(("reader", "worker", "worker")), "task": "Help."}
        return name, {
            "n": random.randint(0, 1),
            "name": "report",
            "artifact": "report",
            "background": random.random() < 0.2,
        }


class Network:
    def __init__(self, process, mind):
        self._process, self._mind = process, mind

    async def call(self, request):
        world = self._process.world
        self._process.io()
        check_request(request.messages)
        world.expect(len(set(request.repairs)) == len(request.repairs), "a repair is made twice")
        world.seen["plain request"] += not request.stream
        pieces = self._mind.reply(request)
        while pieces:
            size = world.random.choice((1, 2, 4, 99)) if request.stream else len(pieces)
            await asyncio.sleep(world.random.choice((0, 0.01, 0.01, 0.3)))
            self._process.io()
            yield Received(tuple(pieces[:size]))
            pieces = pieces[size:]
