"""Ten times the input of each command that takes a lot of it, in CPU seconds. COMMANDS='batch undo' picks by name.

Each case builds an input of a size, runs its commands once, and checks that they did all the work. A command's start
would hide how the rest grows, so the last column takes the time for a size of 1 off both figures.
"""

import json
import os
import resource
import subprocess

from bench.harness import KIB, bench_user, timed
from bench.memory import QUERY, write_sessions
from support.model import say, use
from support.user import BIN


def _cpu(user, *command):
    """The seconds, and what it printed."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    timed(user, BIN / "agentctl", *command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, (user.folder / "out").read_text()


def _first_and_again(user, model, name, requests, *command):
    for each in (name, f"{name}, again"):
        seconds, out = _cpu(user, *command)
        assert len(model.requests) == requests and out
        yield each, seconds


def batch(user, model, size):
    items = user.write("items.csv", "n,body\n" + "".join(f"{n},Order {n} is late.\n" for n in range(size)))
    return _first_and_again(user, model, "batch: items", size, "batch", items, "{{body}}", "--id", "b", "-j", 16)


def _flow(user, model, name, requests, steps, **variables):
    file = user.write("flow.json", json.dumps({"vars": variables, "steps": steps}))
    return _first_and_again(user, model, name, requests, "flow", file, "--id", "f", "-j", 16)


def steps(user, model, size):
    chain = [{"id": f"s{n}", "prompt": f"After {{{{s{n - 1}.text}}}}." if n else "Go."} for n in range(size)]
    return _flow(user, model, "flow: steps", size, chain)


def fan_out(user, model, size):
    step = {"id": "s", "each": "{{all}}", "prompt": "Do {{item}}."}
    return _flow(user, model, "flow: items of a step", size, [step], all=list(range(size)))


def fan_outs(user, model, size):
    each = [{"id": f"s{n}", "each": "{{all}}", "prompt": "Do {{item}}."} for n in range(size)]
    return _flow(user, model, "flow: steps that fan out", size * 2, each, all=[1, 2])


def undo(user, model, size):
    files = [user.workspace / f"{n // 100}/{n}.txt" for n in range(size)]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{file.name}\n{KIB}")
    subprocess.run(["git", "init", "-q"], cwd=user.workspace, env=user.env, check=True)
    model.will(use(("bash", {"command": "for file in */*.txt; do echo added >> $file; done"})), say("Done."))
    yield "run: files in its snapshots", _cpu(user, "run", "--id", "s", "--allow", "bash", "Go.")[0]
    seconds, out = _cpu(user, "diff", "s")
    assert out.count("\n+added") == size
    yield "diff: files", seconds
    yield "undo: files", _cpu(user, "undo", "s")[0]
    assert all(file.read_text().endswith(KIB) for file in files)


def search(user, model, size):
    write_sessions(user.state, range(size))
    seconds, out = _cpu(user, "usage", "--json")
    assert json.loads(out.splitlines()[-1])["sessions"] == size
    yield "usage: sessions, none indexed", seconds
    for name in ("search: sessions, first", "search: sessions, again"):
        seconds, out = _cpu(user, "search", f"{QUERY} notes", "--json", "--embedder", "none")
        assert out
        yield name, seconds


def notes(user, model, size):
    _cpu(user, "memory", "add", "The first note.")
    (first,) = user.state.glob("agent-notes/*/*")
    for n in range(1, size):
        first.with_name(f"{n:012}").write_text(first.read_text().replace("The first note.", f"A note on topic{n}."))
    seconds, out = _cpu(user, "memory", "--json")
    assert out.count("\n") == size
    yield "memory list: notes", seconds
    model.will(use(("recall", {"query": "first"})), say("Done."))
    yield "recall: notes", _cpu(user, "run", "--tools", "memory", "--embedder", "none", "Go.")[0]
    assert "The first note." in model.requests[-1]["messages"][-1]["content"]
    ids = [path.name for path in first.parent.iterdir()][::10]
    yield "memory forget, a tenth: notes", _cpu(user, "memory", "forget", *ids)[0]
    assert len(os.listdir(first.parent)) == size - len(ids)


def attachment(user, model, size):
    file = user.write("long.txt", KIB * size)
    yield "run -f: KiB", _cpu(user, "run", "-f", file, "--context-window", 10**8, "Go.")[0]
    assert KIB * size in model.requests[-1]["messages"][-1]["content"]


def live(user, model, size):
    replies = [*(use(("read", {"path": f"{n}.txt"})) for n in range(size)), say("Done.")]
    for n in range(size):
        (user.workspace / f"{n}.txt").write_text(f"The file {n}.")
    model.will(*replies)
    _cpu(user, "run", "--record", recording := user.folder / "r.agent.jsonl", "--max-turns", size + 1, "Go.")
    model.will(*replies)
    yield "replay --live: turns", _cpu(user, "replay", recording, "--live", "-m", "openai-chat/m")[0]
    assert len(model.requests) == 2 * len(replies) and f"The file {size - 1}." in str(model.requests[-1])


SIZES = {
    batch: 100,
    steps: 40,
    fan_out: 60,
    fan_outs: 30,
    undo: 300,
    search: 200,
    notes: 1000,
    attachment: 900,
    live: 40,
}


def _measure(case, size):
    with bench_user() as (user, model):
        return dict(case(user, model, size))


def main():
    chosen = os.environ.get("COMMANDS", "").split()
    print(f"{'':34}{'N':>6}{'1':>7}{'N':>7}{'10 N':>7}{'times':>7}{'past the start':>16}")
    for case, size in SIZES.items():
        if not chosen or case.__name__ in chosen:
            least, small, large = (_measure(case, each) for each in (1, size, 10 * size))
            for name, start in least.items():
                # A difference of under a fifth of the start is noise.
                past = (large[name] - start) / (small[name] - start) if small[name] > 1.2 * start else None
                figures = f"{start:7.2f}{small[name]:7.2f}{large[name]:7.2f}{large[name] / small[name]:7.1f}"
                print(f"{name:34}{size:6,}{figures}{f'{past:.1f}' if past else '-':>16}", flush=True)
