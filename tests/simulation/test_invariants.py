"""The eight invariants of docs/design.md. Every schedule checks them all; each property here presses on one."""

import os
import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from typing import get_args

from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl_core import inputs as i
from agentctl_core import pieces as p
from agentctl_core import step
from agentctl_core.effects import CallModel, Record
from agentctl_core.facts import Compacted, Concluded, Configured, MessageStarted
from agentctl_core.journal.format import Entry
from agentctl_core.messages import Outcome, Prompt, ToolResult
from agentctl_core.replay.compare import Replayer
from agentctl_core.replay.crash_sweep import Crash
from agentctl_core.replay.invariants import check_effects, check_request
from agentctl_core.state import State
from agentctl_shell.runtime.journal import Journal, load
from simulation import loop
from simulation.schedule import HEADER, sample, simulate
from simulation.settings import choose
from simulation.witness import lasting
from simulation.world import DEATHS, FAULTS, MEDDLING, SESSION, Process, Store, Viewer, World

quick = settings(max_examples=10)
seeds = st.integers(0, 10**6)
samples = st.integers(0, 19).map(sample)
plans = st.dictionaries(st.integers(1, 60), st.sampled_from((*FAULTS, *MEDDLING)), min_size=1, max_size=8)

texts, small = st.sampled_from(("", "é", "{}")), st.integers(0, 2)
arguments = st.sampled_from((None, {}, {"n": "one"}, {"agent": "worker", "task": "t"}, {"agent": 5}))
results = st.builds(ToolResult, texts, st.sampled_from(get_args(Outcome)))
pieces = st.one_of(
    st.builds(p.Delta, st.sampled_from(("text", "reasoning", "input")), texts, small),
    st.builds(p.CallOpened, small, st.sampled_from(("read", "bash", "delegate", "")), st.sampled_from((None, "c0"))),
    st.builds(p.CallClosed, small, arguments),
    st.builds(p.Metered, st.builds(p.Usage, st.integers(0, 10**9))),
    st.builds(p.Stopped, st.sampled_from(get_args(p.StopReason))),
    st.builds(p.Failure, st.sampled_from(get_args(p.ErrorKind)), texts, st.booleans(), st.none() | small),
)
at = st.sampled_from((0, 1_800_000_000_000, 1_900_000_000_000))
cancels = st.builds(i.Cancel, at)
answers = st.one_of(  # their tickets are filled in later
    st.builds(i.Streamed, at, texts, st.lists(pieces, max_size=6).map(tuple)),
    st.builds(i.Prepared, at, texts, st.builds(i.Preparation, refusal=st.none() | results)),
    st.builds(i.Progressed, at, texts, texts),
    st.builds(i.Returned, at, texts, results),
    st.builds(i.Recovered, at, texts, st.sampled_from(get_args(i.Finding))),
    st.builds(
        i.HookAnswered, at, texts, st.builds(i.Verdict, st.sampled_from(("pass", "block", "rewrite")), input=arguments)
    ),
    st.builds(i.ChoreDone, at, texts, texts, texts),
    st.builds(i.Woke, at, texts),
)
any_settings = st.none() | st.randoms(use_true_random=True).map(choose)
orders = st.one_of(
    st.builds(i.Begin, at, st.uuids().map(str), any_settings, st.none() | st.builds(Prompt, texts)),
    st.builds(i.Amend, at, st.tuples(cancels)),
    st.builds(i.Fork, at, texts, st.just(("c0", "c1"))),
    st.builds(i.Steer, at, texts, texts),
    st.builds(i.Decide, at, texts, small, st.booleans(), input=arguments),
    st.builds(i.HandOver, at),
    cancels,
)


def aimed(input, state, pick):
    """The input, addressed to something that is open if `pick` says so."""
    if hasattr(input, "ticket") and pick < len(state.volatile.tickets):
        return evolve(input, ticket=list(state.volatile.tickets)[pick])
    if isinstance(input, i.Decide) and pick < len(state.reviews()):
        call, review = state.reviews()[pick]
        return evolve(input, call_id=call.id, review=review.seq)
    return input


@settings(max_examples=60)
@given(samples, st.integers(0, 60), st.lists(st.tuples(answers | orders, small), min_size=5, max_size=15))
def test_1_step_is_deterministic_changes_no_argument_and_accepts_any_input(report, point, inputs):
    state = State()
    for entry in report.entries[: point % len(report.entries)]:
        state, _ = step(state, entry.input)
    for input, pick in inputs:
        input = aimed(input, state, pick)
        before = repr((state, input))
        after, effects = step(state, input)
        assert repr((state, input)) == before and step(state, input) == (after, effects)
        check_effects(effects)
        state = after


@quick
@given(seeds)
def test_2_replay_equals_the_live_run(seed):
    report, replayer = simulate(seed), Replayer(SESSION)
    assert [event for entry in report.entries for event in replayer.add(entry)] == report.events


def digest():
    return sha256(b"".join(sample(seed).journal for seed in range(5))).hexdigest()


def test_2_holds_under_any_hash_seed():
    command = [sys.executable, "-c", "from simulation.test_invariants import digest; print(digest())"]
    for seed in "12":
        env = os.environ | {"PYTHONHASHSEED": seed}
        assert subprocess.check_output(command, cwd=Path(__file__).parents[1], env=env, text=True).strip() == digest()


@settings(max_examples=40)
@given(samples, st.integers(0, 60), st.sampled_from((0, 1, 2)) | st.integers(0, 3000))
def test_3_every_prefix_recovers_and_so_does_a_crash_during_recovery(report, line, short_by):
    lines = report.journal.splitlines(keepends=True)
    prefix = b"".join(lines[: 1 + line % len(lines)])
    prefix = prefix[: max(len(prefix) - short_by, 0)]
    whole = report.entries[: sum(each[:-1] in prefix for each in lines[1:])]
    crash = Crash(SESSION)
    for entry in whole:
        crash.add(entry)
    assert crash.outlooks(crashes_again=True)

    async def go_on():
        world = World(0, {})
        world.journal, world.process = bytearray(prefix), Process(world)
        stored = await load(Viewer(prefix), SESSION)
        assert stored.state == crash.state
        state, effects = step(stored.state, begin := i.Begin(0, "next", salvaged=stored.salvaged))
        facts = tuple(each.fact for each in effects if isinstance(each, Record))
        await Journal(Store(world.process), HEADER, stored).append(Entry(begin, facts, state.seq))
        assert (await load(Viewer(world.journal), SESSION)).state == lasting(state)

    loop.run(go_on())


@quick
@given(seeds, st.dictionaries(st.tuples(st.just("write"), st.integers(1, 6)), st.sampled_from(DEATHS), min_size=2))
def test_4_no_effect_precedes_its_intent_and_no_write_starts_twice_without_a_decision(seed, plan):
    events = simulate(seed, plan).events  # its tools look at the synced bytes as they start
    for event in events:
        if event["type"] == "tool_executing" and event["effect"] == "write":
            earlier = [each for each in events[: event["seq"]] if each.get("call_id") == event["call_id"]]
            assert sum(each.get("approved", False) for each in earlier) >= event["attempt"] - 1


@quick
@given(seeds, plans)
def test_5_in_every_request_each_call_has_one_result_in_call_order(seed, plan):
    state, requests = State(), []
    for entry in simulate(seed, plan).entries:
        state, effects = step(state, entry.input)
        requests += [each for each in effects if isinstance(each, CallModel)]
    assert requests
    for request in requests:
        check_request(request.messages)


def recut(input, random):
    if not isinstance(input, i.Streamed):
        return [input]
    reads = [[]]
    for piece in input.pieces:
        parts = [piece]
        if isinstance(piece, p.Delta):
            cut = random.randint(0, len(piece.text))
            parts = [evolve(piece, text=piece.text[:cut]), evolve(piece, text=piece.text[cut:])]
        for part in parts:
            reads[-1].append(part)
            reads += [[]] * (random.random() < 0.5)
    return [evolve(input, pieces=tuple(read)) for read in reads]


@settings(max_examples=25)
@given(samples, st.randoms(use_true_random=True))
def test_6_where_the_network_cuts_changes_nothing_but_the_deltas(report, random):
    state, facts = State(), []
    for input in (each for entry in report.entries for each in recut(entry.input, random)):
        state, effects = step(state, input)
        facts += [each.fact for each in effects if isinstance(each, Record)]
    assert facts == [fact for entry in report.entries for fact in entry.facts]


@quick
@given(seeds, plans)
def test_7_once_faults_stop_the_run_ends(seed, plan):
    assert simulate(seed, plan).events[-1]["status"] == "completed"


@settings(max_examples=40)
@given(samples | seeds.map(simulate))
def test_8_between_compactions_each_request_extends_the_one_before(report):
    """Otherwise a provider's cache misses, and the whole conversation is paid for again."""
    state, last, agents = State(), {}, {}
    for entry in report.entries:
        state, effects = step(state, entry.input)
        for effect in effects:
            match effect:
                case Record(Configured()):
                    last.clear()
                case Record(Compacted() | Concluded() as fact):  # A failed answer is taken back, to be asked again.
                    last.pop(fact.agent, None)
                case Record(MessageStarted() as fact):
                    agents[fact.message_id] = fact
                case CallModel() if effect.tools or not effect.is_summary:
                    started = agents[effect.ticket]
                    before = last.get(started.agent, effect)
                    assert (effect.system, effect.tools) == (before.system, before.tools)
                    assert effect.messages[: len(before.messages)] == before.messages
                    last |= {started.agent: effect} if started.purpose == "turn" else {}
