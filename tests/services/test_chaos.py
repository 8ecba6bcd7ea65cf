"""100 runs with side effects on 3 workers, while workers are killed and Redis is restarted."""

import asyncio
from collections import Counter

import pytest

from agentctl_shell.sessions.events import stored_events
from support import services
from support.fleet import count_ended, follow_script, submit_all
from support.served import with_store

RUNS, STEPS = 100, 2
PROMPTS = {
    f"run{run}": "\n".join(f"echo run{run}.{step} >> effects; sleep 0.1" for step in range(STEPS))
    for run in range(RUNS)
}
# By the number of effects so far: the worker to kill, or None to kill Redis.
FAULTS = {15: 0, 40: None, 65: 1, 90: 2, 115: None, 140: 0, 165: 1}


@pytest.mark.service
@pytest.mark.parametrize("hosts", ["aaa", "abc"])
def test_no_effect_is_repeated_and_no_journal_damaged(user, model, fleet, tmp_path, hosts):
    """A call may have an unknown outcome only if its session has moved to another host."""

    def start(index):
        return fleet.start("--max-sessions", 6, host=hosts[index], wait=False)

    async def live_through_faults(store):
        await submit_all(user, store, PROMPTS, allow=["bash"], on_unknown="report")
        workers = [start(index) for index in range(3)]
        async with asyncio.timeout(400):
            for effects, victim in FAULTS.items():
                while user.read("effects").count("\n") < effects:
                    assert "failed" not in fleet.logs()
                    await asyncio.sleep(0.02)
                if victim is None:
                    redis.kill()
                    await asyncio.sleep(0.5)
                    redis.start()
                else:
                    workers[victim].kill()
                    workers[victim] = start(victim)
            while await count_ended(store) < RUNS:
                await asyncio.sleep(0.2)
        return {session: [event async for event in stored_events(store, session)] for session in PROMPTS}

    model.respond = follow_script
    with services.Redis(tmp_path / "redis") as redis:
        user.env["AGENTCTL_STORE"] = url = f"{redis.url}?lease=8"
        events = with_store(url, user.state, live_through_faults)
        assert user("replay", *PROMPTS).code == 0

    def of(session, kind, field):
        return [event[field] for event in events[session] if event["type"] == kind]

    effects, outcomes = Counter(user.read("effects").split()), Counter()
    assert set(effects.values()) == {1}
    for session in PROMPTS:
        assert of(session, "run_finished", "status") == ["completed"]
        assert len(of(session, "tool_completed", "outcome")) == STEPS
        for step, outcome in enumerate(of(session, "tool_completed", "outcome")):
            assert outcome == "unknown" or (outcome == "ok" and f"{session}.{step}" in effects)
            outcomes[outcome] += 1
    taken_over = sum(True in of(session, "run_started", "resumed") for session in PROMPTS)
    print(f"{taken_over} sessions were taken over; {dict(outcomes)}")
    assert taken_over >= 3
    assert outcomes["unknown"] <= (0 if len(set(hosts)) == 1 else taken_over * STEPS)
