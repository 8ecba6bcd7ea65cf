"""What outlives a process: the disk, the marks of calls, and the plan of what goes wrong."""

import asyncio
from collections import Counter
from random import Random

from agentctl_core.replay.invariants import require
from agentctl_shell.errors import StoreError

SESSION = "s"
EPOCH_MS = 1_800_000_000_000
MAX_IOS = 20_000

# kill: the process alone. container: its supervisors too. power: also the marks and all that wasn't synced.
DEATHS = ("kill", "container", "power")
FAULTS = (*DEATHS, "error")
MEDDLING = ("signal", "hand over", "cancel", "steer", "decide")


class World:
    def __init__(self, seed, plan):
        self.random = Random(seed)
        self.plan = plan  # what happens at the Nth I/O, or at ("write", N), the Nth of a tool that writes
        self.ios = self.write_ios = 0
        self.calm = False  # faults have stopped
        self.seen = Counter()  # faults that struck, and what came of them
        self.process = None
        self.meddle = None
        self.broken = []  # promises

        self.journal = bytearray()
        self.synced = 0  # bytes
        self.letters = {}
        self.posted = 0
        self.news = asyncio.Event()

        self.boot = 0
        self.marks = {}  # by folder: when the command ends, and its result
        self.started = {}  # by key: every call that was let loose on the world
        self.approved = set()  # calls
        self.may_repeat = set()  # calls that a person has allowed one more start
        self.has_background = False
        self.granted = set()  # tools

    @property
    def place(self):
        return f"boot-{self.boot}"

    def now(self):
        return EPOCH_MS + round(asyncio.get_running_loop().time() * 1000)

    def chance(self, odds):
        """Whether something goes wrong, which it never does once the world is calm."""
        return not self.calm and self.random.random() < odds

    def expect(self, condition, broken):
        """`require`, for inside a tool, where an exception would only become an error result."""
        if not condition:
            self.broken.append(broken)

    def post(self, letter):
        self.posted += 1
        self.letters[f"letter-{self.posted}"] = letter
        self.news.set()

    def fork(self, journal):
        """A fork answers for the parent's writes that it has heard of. The other calls are the parent's alone."""
        self.journal, self.synced = bytearray(journal), len(journal)
        self.boot, self.marks, self.letters, self.has_background = self.boot + 1, {}, {}, False
        writes = {key: call for key, call in self.started.items() if call.name in ("bash", "send")}
        self.started = {key: call for key, call in writes.items() if f'"key":"{key}"'.encode() in journal}
        self.seen["fork"] += 1

    def die(self, death):
        self.process.death = death
        self.process.task.cancel()
        if death == "container":
            now = self.now()
            self.marks = {name: (0, None) if mark[0] > now else mark for name, mark in self.marks.items()}
        if death == "power":
            self.boot, self.marks = self.boot + 1, {}
            del self.journal[self.random.randint(self.synced, len(self.journal)) :]
            self.synced = len(self.journal)


class Process:
    """One invocation. Once it is dead, nothing that it does reaches the world."""

    def __init__(self, world):
        self.world = world
        self.task = self.runner = self.death = None
        self.store_failed = self.has_finished = False

    def check_alive(self):
        if self.death or self.world.process is not self:
            raise asyncio.CancelledError

    def io(self, *, of_store=False, of_write=False, partly=None):
        """A point at which a fault may strike. `partly` does some of the operation first."""
        self.check_alive()
        world = self.world
        world.ios += 1
        require(world.ios < MAX_IOS, "the run does not end")
        world.write_ios += of_write
        fault = world.plan.get(world.ios) or (of_write and world.plan.get(("write", world.write_ios)))
        if not fault or world.calm or (fault == "error" and not of_store):
            return None
        world.seen[fault] += 1
        if fault in MEDDLING:
            return world.meddle(fault)
        if partly:
            partly()
        if fault == "error":
            self.store_failed = True
            raise StoreError("The disk is full.")
        world.die(fault)
        raise asyncio.CancelledError


class Cursor:
    def __init__(self, data):
        *self._lines, self.tail = data.split(b"\n")

    async def read(self):
        lines, self._lines = self._lines, []
        return lines


class Viewer:
    def __init__(self, data):
        self._data = bytes(data)

    async def open(self, session):
        return Cursor(self._data)


class Store:
    """The store and the lease, as one process sees them."""

    def __init__(self, process):
        self._process, self._world = process, process.world
        self._has_looked = False

    async def _operate(self, partly=None):
        self._process.io(of_store=True, partly=partly)
        if self._world.random.random() < 0.1:  # a remote store lets other tasks run
            await asyncio.sleep(0.002)
            self._process.check_alive()

    async def append(self, lines):
        world = self._world
        cuts = (0, len(lines) - 1, len(lines))
        await self._operate(lambda: world.journal.extend(lines[: world.random.choice((*cuts, self._anywhere(lines)))]))
        world.journal += lines

    def _anywhere(self, lines):
        return self._world.random.randrange(len(lines))

    async def sync(self, before_change=False):
        await self._operate()
        self._world.synced = len(self._world.journal)

    async def set_aside(self, tail):
        await self._operate()
        journal = self._world.journal
        require(journal.endswith(tail) and b"\n" not in tail, "more than a torn line is set aside")
        del journal[-len(tail) :]
        self._world.synced = min(self._world.synced, len(journal))
        self._world.seen["torn"] += 1

    async def post(self, session, letter):
        self._world.post(letter)

    async def letters(self, session):
        if self._has_looked:  # polls that find nothing would only burn time, and hide a run that hangs
            await self._world.news.wait()
        self._has_looked = True
        self._world.news.clear()
        await self._operate()
        return list(self._world.letters.items())

    async def discard(self, session, letter):
        await self._operate()
        self._world.letters.pop(letter, None)
