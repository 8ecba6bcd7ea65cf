"""The time of `step` alone, in the 200 turns after turn 2,000 of a session that is never compacted."""

import time
from statistics import median, quantiles

from agentctl_core import step
from agentctl_core.effects import CallModel, Execute, Prepare
from agentctl_core.inputs import Begin, Preparation, Prepared, Returned, Streamed
from agentctl_core.messages import Prompt, ToolResult
from agentctl_core.pieces import CallClosed, CallOpened, Delta, Metered, Stopped, Usage
from agentctl_core.settings import Settings
from agentctl_core.state import State
from agentctl_shell.tools.files.tools import Read
from bench.harness import KIB

TURNS, MEASURED = 2000, 200


def answers(effect, turn):
    match effect:
        case CallModel():
            deltas = [(Delta("text", " word"),)] * (100 if turn >= TURNS else 1)
            calling = [(CallOpened(0, "read", f"call_{turn}"),), (CallClosed(0, {"path": f"{turn}.txt"}),)]
            reads = [*deltas, *calling, (Metered(Usage(50, 5)), Stopped("tool_use"))]
            return [Streamed(0, effect.ticket, pieces) for pieces in reads]
        case Prepare():
            return [Prepared(0, effect.ticket, Preparation(f"/{turn}.txt"))]
        case Execute():
            return [Returned(0, effect.ticket, ToolResult(KIB))]
    return []


def main():
    state, times = State(), {"a delta": [], "any other input": []}
    inputs = [Begin(0, "seed", Settings("p/m", tools=(Read.spec,), max_turns=99_999), Prompt("Go."))]
    while state.turns < TURNS + MEASURED:
        input, started = inputs.pop(0), time.perf_counter()
        state, effects = step(state, input)
        micros = (time.perf_counter() - started) * 1e6
        if state.turns > TURNS:
            is_delta = isinstance(input, Streamed) and isinstance(input.pieces[0], Delta)
            times["a delta" if is_delta else "any other input"].append(micros)
        inputs += [answer for effect in effects for answer in answers(effect, state.turns)]
    for kind, found in times.items():
        print(f"step, {kind:16}: median {median(found):4.0f} µs, p99 {quantiles(found, n=100)[-1]:4.0f} µs")
