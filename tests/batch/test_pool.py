"""Batches, through `Agent.batch`."""

import asyncio
import gc
import threading
from contextlib import aclosing
from dataclasses import dataclass

import pytest

from agentctl import UsageError
from agentctl.batch import pace, progress
from agentctl.batch.pool import Tally
from agentctl_core.state import State
from support.many import asked, batch, shout
from support.model import Rejection, say, tool_results, use

A_DOLLAR_EACH = {"openai-chat/m": {"input": 20_000, "output": 0}}


def statuses(results):
    return [each.status for each in results]


def test_results_come_in_input_order_and_only_once_from_the_model(agent, model):
    last_was_asked = threading.Event()

    def respond(request):
        if asked(request) == "d":
            last_was_asked.set()
        return [lambda: last_was_asked.wait(60)] * (asked(request) == "a") + shout(request)

    model.respond = respond
    results = batch(agent(), ["a", "b", "c", "d"], jobs=2)
    assert [(each.session, each.text) for each in results] == [("b.1", "A"), ("b.2", "B"), ("b.3", "C"), ("b.4", "D")]
    assert (batch(agent(), ["a", "b", "c", "d"]), len(model.requests)) == (results, 4)


def test_a_failure_spares_the_rest_and_is_tried_again(agent, model):
    model.respond = lambda request: Rejection(400, "no") if asked(request) == "b" else shout(request)
    assert statuses(batch(agent(), ["a", "b", "c"])) == ["completed", "failed", "completed"]
    model.respond = shout
    assert ([each.text for each in batch(agent(), ["a", "b", "c"])], len(model.requests)) == (["A", "B", "C"], 4)


@pytest.mark.parametrize(
    "refusal",
    [
        Rejection(401, "Incorrect API key"),
        Rejection(429, "You exceeded your current quota", "insufficient_quota"),
        Rejection(429, "Slow down", headers={"retry-after": 3600}),
    ],
)
def test_what_every_item_would_meet_stops_them_all(agent, model, refusal):
    batch(agent(), ["c"], key="item")
    model.will(refusal)
    first, second, stored = batch(agent(), ["a", "b", "c"], key="item", jobs=1)
    assert (second.status, second.exit_code, stored.text, len(model.requests)) == ("skipped", first.exit_code, "C", 2)
    assert first.exit_code


def test_a_changed_item_never_gets_its_old_answer(agent):
    batch(agent(), [{"id": 1, "q": "a"}], "{{q}}", key="id")
    changed, new = batch(agent(), [{"id": 1, "q": "x"}, {"id": 2, "q": "b"}], "{{q}}", key="id")
    assert (changed.exit_code, changed.text, new.text) == (2, "", "B")
    assert "another prompt" in changed.error["message"]
    (other,) = batch(agent(system="Be brief."), [{"id": 1, "q": "a"}], "{{q}}", key="id")
    assert (other.exit_code, other.text) == (2, "")


def test_an_item_that_has_moved_does_not_run_twice(agent, model):
    batch(agent(), ["a", "b"])
    assert (statuses(batch(agent(), ["new", "a", "b"])), len(model.requests)) == (["failed", "failed", "skipped"], 2)


def test_the_total_cost_holds_across_jobs_and_repeats(agent, model):
    priced, items = agent(prices=A_DOLLAR_EACH), list(range(8))
    for _ in range(2):
        assert statuses(batch(priced, items, jobs=8, total_cost=3)) == ["completed"] * 3 + ["limit"] * 5
    assert (statuses(batch(priced, items, total_cost=99)), len(model.requests)) == (["completed"] * 8, 8)


def test_a_total_cost_needs_a_price(agent, model):
    with pytest.raises(UsageError, match="needs a price"):
        batch(agent(), [1, 2], total_cost=3)
    assert not model.requests


def test_a_rate_limit_holds_back_the_requests_of_other_items(agent, model, monkeypatch):
    """The first item's 429 comes while the second is at a call, and nothing is sent until the delay is over."""
    sent_while_held, attempts = [], []

    class Held(pace.Pace):
        is_held = False

        def slow_down(self, delay_s):
            Held.is_held = True
            refused.set()

        def gate(self, attempt):
            attempts.append(attempt)
            if len(attempts) == 4:
                Held.is_held = False
                both_wait.set()
            return super().gate(attempt)

        async def wait(self):
            if Held.is_held:
                await both_wait.wait()

    def respond(request):
        sent_while_held.extend([request] * Held.is_held)
        if refused.is_set():
            return say("ok")
        if asked(request) == "b":
            second_was_asked.set()
            return [lambda: refused.wait(60), *use(("read", {"path": "note.txt"}))]
        second_was_asked.wait(60)
        return Rejection(429, "Slow down", headers={"retry-after-ms": 1})

    refused, second_was_asked, both_wait = threading.Event(), threading.Event(), asyncio.Event()
    monkeypatch.setattr("agentctl.batch.pool.Pace", Held)
    model.respond = respond
    assert statuses(batch(agent(deadline=60), ["a", "b"])) == ["completed"] * 2
    assert (len(attempts), sent_while_held) == (4, [])


def test_items_that_have_begun_do_not_spend_their_retries_on_each_other(agent, model):
    """The provider serves two requests at once. All the items begin before the first 429."""
    places, all_asked = threading.Semaphore(2), threading.Barrier(32)

    def respond(request):
        if len(model.requests) <= 32:
            all_asked.wait(60)
        if places.acquire(blocking=False):
            return [0.1, places.release, *say("ok")]
        return Rejection(429, "Slow down", headers={"retry-after-ms": 100})

    model.respond = respond
    assert statuses(batch(agent(retries=5), list(range(32)), jobs=32)) == ["completed"] * 32


def test_the_pace_halves_once_for_a_burst_and_recovers(monkeypatch):
    clock, speed = [0.0], pace.Pace(8)
    monkeypatch.setattr(pace.time, "monotonic", lambda: clock[0])
    for _ in range(5):
        speed.slow_down(2)
    assert speed.jobs == 4
    clock[0] = 3
    speed.slow_down(2)
    for _ in range(99):
        speed.speed_up()
    assert speed.jobs == 2
    clock[0] = 5
    for _ in range(99):
        speed.speed_up()
    assert speed.jobs == 8


def test_a_paused_item_goes_on_after_its_approval(agent, model, user):
    model.respond = lambda r: say("ok") if tool_results(r) else use(("bash", {"command": f"echo {asked(r)} >> log"}))
    assert statuses(batch(agent(), ["a", "b"])) == ["paused"] * 2
    asyncio.run(agent().approve("b.1"))
    seen = []
    results = batch(agent(on_review=lambda question: seen.append(question.session) or True), ["a", "b"])
    assert (statuses(results), seen, user.read("log")) == (["completed"] * 2, ["b.2"], "a\nb\n")


def test_outputs_have_the_agents_type(agent, model):
    @dataclass
    class Count:
        n: int

    model.respond = lambda request: say(f'{{"n": {asked(request)}}}')
    for _ in range(2):
        assert [each.output for each in batch(agent(output_schema=Count), [1, 2])] == [Count(1), Count(2)]


def test_leaving_a_batch_cancels_its_runs(agent, model):
    second_was_asked, over = threading.Event(), threading.Event()
    first, second = [lambda: second_was_asked.wait(60), *say("A")], [second_was_asked.set, lambda: over.wait(60)]
    model.respond = lambda request: first if asked(request) == "a" else second

    async def take_one():
        async with aclosing(agent().batch(["a", "b"], "{{item}}", id="b")) as results:
            await anext(results)
        model.respond = shout
        return await agent().resume("b.2")

    assert asyncio.run(take_one()).text == "B"
    over.set()


def test_the_bar_fits_and_tells_the_time_left_from_what_ran():
    tally = Tally(stored=40, cost_usd=1.5, priced=50)
    tally.statuses.update(completed=48, failed=2)
    assert progress.bar(tally, 100, 10, 90) == f"[{'#' * 12}{'-' * 12}] 50/100  48 completed, 2 failed; $1.50  50s left"
    assert len(progress.bar(tally, 100, 10, 30)) < 30


def test_a_finished_item_is_freed_without_the_collector(agent, model):
    def states_kept_after(items):
        batch(agent(), items, key="item")
        return sum(type(each) is State for each in gc.get_objects())

    model.respond = shout
    gc.collect()
    gc.disable()
    try:
        few = states_kept_after(["a"])
        assert states_kept_after([f"item {n}" for n in range(30)]) - few < 10
    finally:
        gc.enable()
