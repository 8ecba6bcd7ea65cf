"""Scripts the reducer by hand. Every step is checked against the invariants and stored as a journal line."""

from attrs import evolve

from agentctl_core import events, step
from agentctl_core import inputs as i
from agentctl_core.effects import Abort, Ask, CallModel, Chore, Execute, Record, RunHook, Sleep, Work
from agentctl_core.journal.format import Entry, Header, LineReader, LineWriter
from agentctl_core.journal.restore import Restorer
from agentctl_core.messages import Prompt, ToolResult
from agentctl_core.pieces import CallClosed, CallOpened, Delta, Failure, Metered, Stopped, Usage
from agentctl_core.policy import CURRENT
from agentctl_core.replay.invariants import Audit, check_effects
from agentctl_core.settings import Rules, Settings, ToolSpec
from agentctl_core.state import State

ANY = {"type": "object"}
READ, PUT, BASH = ToolSpec("read", "", ANY, "read"), ToolSpec("put", "", ANY, "idempotent"), ToolSpec("bash", "", ANY)
ALLOW_ALL = Rules(allow=("*",))
BUSY = Failure("server", "Busy.", retryable=True)


def call(id, name, index=0, /, **input):
    return CallOpened(index, name, id), CallClosed(index, input)


class Scenario:
    """A session whose first run has begun. Unless told otherwise it has three tools, and all are allowed."""

    def __init__(self, seed="seed", reviewer="later", one_turn=False, **settings):
        self.state, self.at = State(), 0
        self.entries, self.events, self.aborted = [], [], []
        self._work, self._audit = {}, Audit()
        first = Settings(
            **{"model": "p/m", "tools": (READ, PUT, BASH), "rules": ALLOW_ALL, "policy": CURRENT, **settings}
        )
        self.tell(i.Begin(0, seed, first, Prompt("Go."), reviewer=reviewer, one_turn=one_turn, place="here"))

    def tell(self, input):
        self.state, self.effects = step(self.state, input)
        check_effects(self.effects)
        records = [each for each in self.effects if isinstance(each, Record)]
        self.entries.append(Entry(input, tuple(each.fact for each in records), self.state.seq))
        for event in (events.durable("s", input.at, each) for each in records if each.fact.public):
            self._audit.add(event)
            self.events.append(event)
        self._work |= {each.ticket: each for each in self.effects if isinstance(each, Work)}
        self.aborted += [each.ticket for each in self.effects if isinstance(each, Abort)]
        return self

    def fixture(self):
        writer = LineWriter("fixture")
        return writer.header(Header("fixture", "s")) + b"".join(map(writer.entry, self.entries))

    def resume(self, message=None, letters=(), reviewer="later", **changes):
        """Another process takes over, knowing only the journal. If the run had not ended, it was killed."""
        reader, restorer = LineReader(), Restorer("s")
        for entry in filter(None, map(reader.read, self.fixture().splitlines())):
            restorer.add(entry)
        self.state, self._work = restorer.state, {}
        settings, prompt = evolve(self.state.settings, **changes), message and Prompt(message)
        seed, salvaged = f"seed {len(self.entries)}", restorer.salvaged()
        return self.tell(i.Begin(self.at, seed, settings, prompt, letters, reviewer, place="here", salvaged=salvaged))

    # What is going on

    def waiting(self, kind):
        tickets = self.state.volatile.tickets
        return [self._work[ticket] for ticket in tickets if isinstance(self._work[ticket], kind)]

    @property
    def request(self):
        """The latest open one."""
        return self.waiting(CallModel)[-1]

    @property
    def running(self):
        return [each.call_id for each in self.waiting(Execute)]

    @property
    def questions(self):
        return [each.call_id for each in self.waiting(Ask)]

    @property
    def end(self):
        assert self.events[-1]["type"] == "run_finished", f"the run waits for {list(self.state.volatile.tickets)}"
        return self.events[-1]

    def all(self, type, field):
        return [event[field] for event in self.events if event["type"] == type]

    def result(self, call_id):
        (found,) = (each for each in self.events if each["type"] == "tool_completed" and each["call_id"] == call_id)
        return found

    # What the world does

    def stream(self, *pieces):
        return self.tell(i.Streamed(self.at, self.request.ticket, pieces))

    def say(self, text="Done.", stop="end_turn", tokens=10, cost=0.01):
        return self.stream(Delta("text", text), Metered(Usage(tokens), cost), Stopped(stop))

    def use(self, *calls, tokens=10):
        """A reply that makes these calls, each an id, a tool's name and perhaps its input."""
        pieces = [each for n, (id, name, *more) in enumerate(calls) for each in call(id, name, n, **dict(*more))]
        return self.stream(*pieces, Metered(Usage(tokens), 0.01), Stopped("tool_use"))

    def finish(self, call_id, output="ok", outcome="ok"):
        return self.tell(i.Returned(self.at, self._execution(call_id).ticket, ToolResult(output, outcome)))

    def find(self, call_id, finding):
        return self.tell(i.Recovered(self.at, self._execution(call_id).ticket, finding))

    def round(self, id, name="read", output="ok", outcome="ok", **input):
        return self.use((id, name, input)).finish(id, output, outcome)

    def _execution(self, call_id):
        (found,) = (each for each in self.waiting(Execute) if each.call_id == call_id)
        return found

    def hook(self, *verdict, **fields):
        return self.tell(i.HookAnswered(self.at, self.waiting(RunHook)[0].ticket, i.Verdict(*verdict, **fields)))

    def chore(self, kind, value="", error=""):
        (chore,) = self.waiting(Chore)
        assert chore.kind == kind
        return self.tell(i.ChoreDone(self.at, chore.ticket, value, error))

    def wake(self):
        (sleep,) = self.waiting(Sleep)
        self.at += sleep.ms
        return self.tell(i.Woke(self.at, sleep.ticket))

    def decision(self, call_id, approved=True, reason="", always=None, **more):
        (review,) = (review for each, review in self.state.reviews() if each.id == call_id)
        return i.Decide(self.at, call_id, review.seq, approved, reason, always, **more)

    def decide(self, *decision, **more):
        letter = self.decision(*decision, **more)
        return self.tell(letter) if self.state.volatile.active else self.resume(letters=(letter,))

    def steer(self, text):
        return self.tell(i.Steer(self.at, text, text))

    def cancel(self, cause="cancel"):
        return self.tell(i.Cancel(self.at, cause))
