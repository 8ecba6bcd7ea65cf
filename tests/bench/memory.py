"""Search and usage over 10,000 sessions, beside `sessions --json`. With LOCOMO set, also how much search finds.

LOCOMO is a folder with the ten JSON files of data/locomo10.zip in github.com/snap-research/locomo.
"""

import asyncio
import json
import os
import random
import re
import resource
import statistics
import time
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

import numpy as np

from agentctl.testing import Scenario
from agentctl_core.journal.format import Header, LineWriter
from agentctl_core.util.text import map_strings
from agentctl_shell import paths
from agentctl_shell.memory import ranking
from agentctl_shell.memory.documents import Document, Text
from agentctl_shell.memory.embedders import LocalEmbedder
from agentctl_shell.memory.index import with_index
from agentctl_shell.sessions.catalog import summarise
from agentctl_shell.stores.files.store import FileStore
from bench.harness import bench_user, timed
from support.user import BIN

SESSIONS = 10_000
ROUNDS = 3
_random = random.Random(0)
_WORDS = ["".join(_random.choices("abcdefghiklmnoprstu", k=_random.randint(3, 9))) for _ in range(20_000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
QUERY = " ".join(_WORDS[rank] for rank in (10, 300, 5000))  # A common word, a middling one and a rare one.


def _text(words):
    return " ".join(_random.choices(_WORDS, cum_weights=_ZIPF, k=words))


def write_sessions(state, numbers):
    """A prompt, a call, its result and an answer. One run of the reducer gives the shape, and each its own words."""
    run = Scenario().round("call", output="RESULT", path="notes.txt").say("ANSWER")
    for number in numbers:
        texts = {"Go.": _text(20), "RESULT": _text(150), "ANSWER": _text(60)}
        entries = map_strings(run.entries, lambda text, texts=texts: texts.get(text, text))
        writer, folder = LineWriter("journal"), state / "sessions" / f"s{number}"
        folder.mkdir(parents=True)
        header = writer.header(Header("journal", folder.name))
        (folder / "journal.jsonl").write_bytes(header + b"".join(map(writer.entry, entries)))
        (folder / "summary.json").write_text(json.dumps(summarise(run.state, 1, 1) | {"prompt": texts["Go."]}))


class _RandomVectors:
    """Stands in for the model while the index is filled: a query costs the same whatever the stored vectors hold."""

    name = LocalEmbedder.name

    async def embed(self, texts):
        return np.random.default_rng().standard_normal((len(texts), 384), np.float32) / np.float32(384**0.5)


def _measure(user, *command):
    """Seconds of wall time and of CPU time."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds = timed(user, BIN / "agentctl", *command).seconds
    assert (user.folder / "out").stat().st_size, "it printed nothing"
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _speed():
    commands = {
        "sessions --json": ("sessions", "--json"),
        "usage": ("usage", "--json"),
        "search by words": ("search", QUERY, "--json", "--embedder", "none"),
        "search by words and meaning": ("search", QUERY, "--json", "--embedder", "local"),
    }
    with bench_user() as (user, _):
        user.env["XDG_CACHE_HOME"] = str(paths.cache_dir(os.environ).parent)
        write_sessions(user.state, range(SESSIONS))
        print(
            "the first search, which indexes all: {:.1f} s, {:.1f} s of CPU".format(
                *_measure(user, *commands["search by words"])
            )
        )

        async def fill(index):
            await ranking.by_meaning(index, QUERY, await index.listings(), _RandomVectors(), lambda *_: None, None)

        asyncio.run(with_index(folder := FileStore(user.state).index_folder, "sessions", fill))
        print(f"the index with its vectors: {(folder / 'sessions.sqlite').stat().st_size / 2**20:.0f} MiB")
        samples, count = defaultdict(list), SESSIONS
        for name in [*commands] * ROUNDS:
            write_sessions(user.state, [count := count + 1])  # So each command has something new to index.
            samples[name].append(_measure(user, *commands[name]))
    least = {name: [min(column) for column in zip(*each, strict=True)] for name, each in samples.items()}
    base_wall, base_cpu = least["sessions --json"]
    for name, (wall, cpu) in least.items():
        print(f"{name:30}{wall:5.2f} s {wall / base_wall:4.1f}x   CPU {cpu:5.2f} s {cpu / base_cpu:4.1f}x")


async def _embedding_rate(embedder):
    await embedder.embed(["This loads the model."])
    texts, before = ["The quick brown fox jumps over the lazy dog. " * 9] * 100, time.process_time()
    await embedder.embed(texts)
    print(f"embedding a passage of 400 characters: {(time.process_time() - before) * 10:.1f} ms of CPU")


async def _shares_found(conversation, embedder):
    """By question and way of searching, the share of the sessions with its evidence that are in the first five."""
    documents = [
        Document(
            name, texts=[Text(seq, 0, "user", f"{turn['speaker']}: {turn['text']}") for seq, turn in enumerate(turns)]
        )
        for name, turns in conversation.items()
        if re.fullmatch(r"session_\d+", name)
    ]
    names = {each.name: 0 for each in documents}

    async def ask(index):
        await index.put(documents, str)
        shares = []
        for asked in conversation["qa"]:
            wanted = {f"session_{number}" for number in re.findall(r"D(\d+):", " ".join(asked["evidence"]))}
            if wanted and asked["category"] != 5:  # Those of category 5 are made to have no answer.
                worded = await ranking.by_words(index, asked["question"], names, with_work=True)
                meant = await ranking.by_meaning(index, asked["question"], names, embedder, lambda *_: None, None)
                hits = [
                    await ranking.merged(index, *ways, names, 5)
                    for ways in ((worded, {}), ({}, meant), (worded, meant))
                ]
                found = [len(wanted & {hit.passage.document for hit in each}) / len(wanted) for each in hits]
                shares.append([*found, 5 / len(names)])
        return shares

    return await with_index(None, "locomo", ask)


def _recall(folder, embedder):
    conversations = [json.loads(path.read_bytes()) for path in sorted(folder.rglob("*.json"))]
    shares = [each for conversation in conversations for each in asyncio.run(_shares_found(conversation, embedder))]
    print(f"recall at 5, over {len(shares):,} questions on {len(conversations)} conversations")
    for name, column in zip(("words", "meaning", "both", "chance"), zip(*shares, strict=True), strict=True):
        print(f"  {name:8}{statistics.mean(column):.3f}")


def main():
    embedder = LocalEmbedder(os.environ, print)
    asyncio.run(_embedding_rate(embedder))
    _speed()
    if folder := os.environ.get("LOCOMO"):
        _recall(Path(folder), embedder)
