"""One schedule: a user takes a session to its end, through whatever the plan has in store."""

import asyncio
from collections import Counter
from functools import cache
from itertools import count
from pathlib import Path
from random import Random
from typing import NamedTuple

from attrs import evolve

from agentctl_core import lifecycle, step
from agentctl_core.decide.runs import opens_exchange
from agentctl_core.effects import Record
from agentctl_core.facts import MessageQueued
from agentctl_core.inputs import Amend, Begin, Cancel, Decide, Fork, Steer
from agentctl_core.journal.codec import unstructure
from agentctl_core.journal.fork import cut
from agentctl_core.journal.format import Entry, Header, LineWriter
from agentctl_core.messages import Prompt
from agentctl_core.replay.invariants import Violation, require
from agentctl_core.util.json import dumps
from agentctl_shell.errors import StoreError
from agentctl_shell.ports import Decision
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.executor import Ports
from agentctl_shell.runtime.inbox import Inbox
from agentctl_shell.runtime.journal import Journal, JournalReader, load
from agentctl_shell.runtime.runner import HandedOver, Runner
from agentctl_shell.runtime.snapshots import Snapshot
from simulation import loop, settings, tools
from simulation.network import Mind, Network
from simulation.witness import Witness, is_store_failure, lasting
from simulation.world import DEATHS, FAULTS, MEDDLING, SESSION, Process, Store, Viewer, World

ROUGH_INVOCATIONS = 6  # after these, faults stop
CALM_INVOCATIONS = 8  # and within these, the session must complete
HEADER = Header("journal", SESSION)
SAMPLE = range(120)  # the seeds that every test run tries


class Report(NamedTuple):
    journal: bytes
    entries: list
    events: list
    ios: int
    seen: Counter


def simulate(seed, plan=None):
    """Raises Violation. `plan` maps the number of an I/O to what happens there; by default the seed decides."""
    return loop.run(Schedule(seed, random_plan(seed) if plan is None else plan).play())


@cache
def sample(seed):
    """A schedule that several tests look at."""
    return simulate(seed)


def random_plan(seed):
    random, plan = Random(f"plan {seed}"), {}
    for _ in range(random.choice((0, 1, 2, 4))):
        at = random.randint(1, random.choice((30, 90)))
        plan[at] = random.choice((*FAULTS, "kill", *MEDDLING))
        if random.random() < 0.4:  # again, during the recovery
            plan[at + random.randint(1, 6)] = random.choice((*FAULTS, *MEDDLING))
    for _ in range(random.choice((0, 1, 2))):  # where a crash matters most
        plan["write", random.randint(1, 5)] = random.choice((*DEATHS, "kill", *MEDDLING))
    return plan


class Schedule:
    def __init__(self, seed, plan):
        self._world = world = World(seed, plan)
        self._random, world.meddle = world.random, self._meddle
        self._settings = settings.choose(self._random)
        self._mind, self._witness = Mind(world), Witness(world)
        self._said, self._numbers = [], count()
        self._snapshot = None
        self._message = self._say("message")  # repeated until a run of it has been seen to end

    async def play(self):
        world, process = self._world, Process(self._world)
        for number in range(ROUGH_INVOCATIONS + CALM_INVOCATIONS):
            world.calm = number >= ROUGH_INVOCATIONS
            stored = await self._load()
            self._witness.process_starts(stored, process.death)
            if process.has_finished:
                require(stored.state == lasting(process.runner.state), "the restored state is not the live one")
            if stored.state.seq and world.chance(0.06):
                stored, process = await self._fork(stored), Process(world)
            if self._is_done(stored, process):
                return await self._report(stored)
            world.process = process = Process(world)
            process.task = asyncio.create_task(self._invoke(process, stored))
            await asyncio.wait([process.task])
            for broken in world.broken:
                raise Violation(broken)
            if not (process.death and process.task.cancelled()):
                process.task.result()
            world.process = None
            await asyncio.sleep(self._random.choice((0, 0.1, 40)))
        raise Violation("faults have stopped, and the session does not complete")

    async def _load(self):
        """From the last snapshot, unless a power loss has taken the lines that it stands for."""
        stored = await load(Viewer(self._world.journal), SESSION, self._snapshot)
        if stored.state.finished and not stored.finished:  # The run ended before the snapshot.
            stored = await load(Viewer(self._world.journal), SESSION)
        if stored.state.seq and not stored.salvaged and not stored.lacks_newline:
            self._snapshot = Snapshot(stored.state, stored.created, stored.position, {}, stored.outline)
        return stored

    async def _fork(self, parent):
        """Go on in a fork from any point. The world keeps what the parent did, and its markers are out of sight."""
        world, whole = self._world, bytes(self._world.journal).removesuffix(parent.torn) + b"\n" * parent.lacks_newline
        entries = [entry async for entry in await JournalReader.open(Viewer(whole), SESSION)]
        point = cut(entries, self._random.randint(1, parent.state.seq))
        state, effects = step(point.state, input := Fork(world.now(), "parent", point.started))
        kept = [*point.kept, Entry(input, tuple(each.fact for each in effects if isinstance(each, Record)), state.seq)]
        writer = LineWriter("journal")
        world.fork(writer.header(HEADER) + b"".join(map(writer.entry, kept)))
        self._witness.fork(point.state.seq)
        self._snapshot = None  # A fork is a session of its own, though here it has its parent's id.
        told = {fact.prompt.text for entry in kept for fact in entry.facts if isinstance(fact, MessageQueued)}
        self._said, self._message = [text for text in self._said if text in told], None
        if not state.exchange.prompt:
            self._message = self._say("message")
        stored = await load(Viewer(world.journal), SESSION)
        self._witness.process_starts(stored, None)
        return stored

    def _is_done(self, stored, last):
        """Whether to stop. If not, make up the mind on how to go on."""
        world, status = self._world, stored.finished and stored.finished["status"]
        if last.has_finished:
            self._message = None
        if status and not self._message and world.chance(0.2):
            self._message = self._say("message")
            self._mind.ideas += 1
        if world.calm or (status == "limit" and world.chance(0.6)):
            self._settings = settings.unlimited(self._settings)
        if world.chance(0.05):
            self._settings = evolve(self._settings, rules=settings.choose_rules(self._random))
        if world.chance(0.03):
            self._settings = settings.choose(self._random)
        return status == "completed" and not self._message and not world.letters

    def _say(self, kind):
        self._said.append(f"{kind} {next(self._numbers)}")
        return Prompt(self._said[-1])

    async def _invoke(self, process, stored):
        world, store, state = self._world, Store(process), stored.state
        inbox, journal = Inbox(store, SESSION, world.now, Redactor()), Journal(store, HEADER, stored)
        asked = [(call.id, review) for call, review in state.reviews() if not world.chance(0.2)]
        decisions = tuple(self._decide(id, review.seq, review.reason) for id, review in asked)
        try:
            if decisions and world.chance(0.2):
                return await journal.amend(state, Amend(world.now(), decisions))
            waiting = await inbox.take(lifecycle.room_for_steers(state))
        except StoreError:
            return None
        begin = Begin(
            at=world.now(),
            seed=f"{self._random.getrandbits(64):x}",
            settings=None if self._settings == state.settings else self._settings,
            prompt=None if self._message and self._has_moved_on(stored) else self._message,
            letters=lifecycle.opening_letters(
                state, (*decisions, *[Cancel(world.now())] * world.chance(0.03)), waiting
            ),
            reviewer=self._random.choice(("later", "later", "later", "present", "present", "nobody")),
            one_turn=world.chance(0.08),
            place=world.place,
            salvaged=stored.salvaged,
        )
        process.runner = Runner(SESSION, state, journal, inbox, self._ports(process), self._listener(process))
        try:
            finished = await process.runner.run(begin)
        except HandedOver:
            return require(not process.runner.state.is_changing(), "a run is handed over in the middle of a change")
        self._witness.process_ends(finished)
        process.has_finished = not is_store_failure(finished)
        world.seen["left waiting"] += finished["exit_code"] == 143 and bool(finished["pending"])
        if process.has_finished and finished["status"] not in ("paused", "yielded"):
            require(not world.has_background, "a background command outlives its exchange")
        require(process.has_finished or process.store_failed, "a sound store is blamed")

    def _has_moved_on(self, stored):
        """Whether the message's exchange is over, so that repeating it would open another."""
        is_stored = f'"{self._message.text}"'.encode() in self._world.journal.removesuffix(stored.torn)
        return is_stored and opens_exchange(stored.state, self._message)

    def _ports(self, process):
        async def review(ask):
            await asyncio.sleep(self._random.choice((0, 2)))
            process.io()
            approved = self._decide(ask.call_id, ask.review, ask.reason).approved
            if always := bool(approved and ask.always and self._world.chance(0.3)):
                self._world.granted.add(ask.name)
            return Decision(approved, always=always)

        def validate(answer):
            return "Not that." if self._world.chance(0.3) else ""

        world, hooks = self._world, {hook.name: tools.hook(process) for hook in self._settings.hooks}
        offered = tools.tools(process, self._settings.rules)
        ports = Ports(Network(process, self._mind), offered, hooks, review, Redactor(), Path(), world.place, world.now)
        save, snapshot = tools.chore(process, "artifacts not saved"), tools.chore(process, "no snapshot")
        return evolve(ports, validate_answer=validate, save_artifacts=save, checkpoint=snapshot)

    def _listener(self, process):
        def listen(events):
            process.check_alive()
            self._witness.hear(events)
            if not is_store_failure(events[-1]):
                process.io()
            if self._world.chance(0.03):  # a slow reader
                room = asyncio.get_running_loop().create_future()
                room.get_loop().call_later(0.5, room.set_result, None)
                return room

        return listen

    def _decide(self, call_id, review, reason):
        if approved := not self._world.chance(0.3):
            self._world.approved.add(call_id)
            if reason == "unknown_outcome":
                self._world.may_repeat.add(call_id)
        correction = (
            {"n": 2, "name": "fixed", "artifact": "report", "agent": "reader"} if self._world.chance(0.1) else None
        )
        self._world.seen["corrected"] += bool(approved and correction)
        return Decide(self._world.now(), call_id, review, approved, input=correction)

    def _meddle(self, how):
        world = self._world
        if how == "signal" and world.process.runner:
            world.process.runner.cancel(self._random.choice(("sigterm", "sigint")))
        elif how == "hand over" and world.process.runner:
            world.process.runner.hand_over()
        elif how == "cancel":
            world.post(dumps(unstructure(Cancel(0))))
        elif how == "steer":
            world.post(dumps(unstructure(Steer(0, "", self._say("steer").text))))
        elif how == "decide":  # perhaps of a review that is long closed
            for event in self._witness.reviews[-2:]:
                world.post(dumps(unstructure(self._decide(event["call_id"], event["seq"], event["reason"]))))

    async def _report(self, stored):
        world = self._world
        journal = bytes(world.journal) + b"\n" * stored.lacks_newline
        entries = [entry async for entry in await JournalReader.open(Viewer(journal), SESSION)]
        events = self._witness.conclude(entries, stored.state, self._said)
        return Report(journal, entries, events, world.ios, world.seen)
