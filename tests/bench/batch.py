"""A batch of one-turn items beside bare httpx. BATCH_ITEMS sets how many. A tenth of them shows if memory grows."""

import json
import os
import resource
import sys
from pathlib import Path

from bench.harness import bench_user, timed
from support.model import say
from support.user import BIN

JOBS = 64


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _measure(user, model, name, count, requests, *command):
    """A sample counts only if every item got its answer, with just that many requests."""
    made, before = [], _cpu_seconds()

    def respond(request):
        model.requests[:] = [request]
        made.append(None)
        return say("Billing", ", not", " urgent.")

    model.respond = respond
    sample = timed(user, *command)
    with (user.folder / "out").open("rb") as out:
        answered = sum(json.loads(line)["text"] == "Billing, not urgent." for line in out)
    assert (answered, len(made)) == (count, requests)
    print(f"{name:<22}{count:>8,}{sample.seconds:>9.1f}{_cpu_seconds() - before:>9.1f}{sample.mib:>9.0f}", flush=True)


def main():
    full = int(os.environ.get("BATCH_ITEMS", "10000"))
    print(f"{'':<22}{'items':>8}{'wall s':>9}{'CPU s':>9}{'MiB':>9}")
    with bench_user() as (user, model):
        for count in (full // 10, full):
            lines = (json.dumps({"body": f"Order {n} was charged twice. Please refund it."}) for n in range(count))
            items = user.write("items.jsonl", "\n".join(lines))
            command = [BIN / "agentctl", "batch", items, "Triage: {{body}}", "--id", count, "-j", JOBS, "-q"]
            _measure(user, model, "agentctl", count, count, *command)
        sample = user.write("request.json", json.dumps(model.requests[0]))
        _measure(user, model, "again", full, 0, *command)
        floor = [sys.executable, Path(__file__).with_name("batch_floor.py"), model.url, sample, items, JOBS]
        _measure(user, model, "httpx, one client", full, full, *floor, 1)
        # One pool spends time on every connection for each request, so this is the faster way to use httpx.
        _measure(user, model, "httpx, a client a job", full, full, *floor, JOBS)
