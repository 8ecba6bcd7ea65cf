"""Whole processes beside the floor and the fastest peer, interleaved; the best of several runs."""

import shutil
import subprocess
import sys
from pathlib import Path

from bench.harness import agentctl, bench_user, do_work
from support.user import ROOT

HERE, HOME = Path(__file__).parent, ROOT / ".services/bench"
WORK = ("deltas-5", "deltas-20000", "paced-2000", "input-256", "turns-200")
ROUNDS = 5


def _floor():
    """In an environment of its own: httpx imports more slowly beside click and rich."""
    python = HOME / "floor/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / "floor"], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "httpx"], check=True)
    return [python, "-P", HERE / "floor.py"]


def _installed():
    """As `pip install .` leaves it, for the same reason."""
    python = HOME / "bare/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / "bare"], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", ROOT], check=True)
    return [HOME / "bare/bin/agentctl", *agentctl()[1:]]


def _peer():
    if not shutil.which("npm"):
        sys.exit("The peer needs Node.js. Install it, or name other benchmarks: make bench BENCH='latency reducer'")
    (HOME / "peer").mkdir(parents=True, exist_ok=True)
    packages = ["ai@6", "@ai-sdk/openai-compatible@2", "zod"]
    subprocess.run(["npm", "install", "--silent", "--prefix", HOME / "peer", *packages], check=True)
    return ["node", shutil.copy(HERE / "peer.mjs", HOME / "peer")]


def _best(samples):
    return min(each.seconds for each in samples), min(each.cpu for each in samples)


def main():
    others, samples = {"floor": _floor(), "AI SDK": _peer()}, {}
    ours = _installed()
    for work in WORK * ROUNDS:
        for who in (*others, "agentctl"):
            with bench_user() as (user, model):
                command = [*others[who], model.url, "m"] if who in others else ours
                samples.setdefault((work, who), []).append(do_work(user, model, work, command))
    for (work, who), found in samples.items():
        (wall, cpu), (floor_wall, floor_cpu) = _best(found), _best(samples[work, "floor"])
        times = f"{wall:6.2f} s {wall / floor_wall:5.2f}x the floor; CPU {cpu:5.2f} s {cpu / floor_cpu:5.2f}x"
        print(f"{work:14}{who:10}{times} {max(each.mib for each in found):5.0f} MiB")
