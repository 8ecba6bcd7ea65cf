"""Reads what the processes print, as a script would, and holds it against the journal."""

import re
from collections import Counter, defaultdict

from attrs import evolve

from agentctl_core import facts as f
from agentctl_core.apply import apply
from agentctl_core.decide.cancellation import NOT_RUN
from agentctl_core.decide.tools.admission import SUPERSEDED
from agentctl_core.events import DELTA_TYPES
from agentctl_core.journal.restore import events_of
from agentctl_core.replay.compare import Replayer
from agentctl_core.replay.invariants import Audit, require
from agentctl_core.state import State, Volatile
from simulation.world import SESSION

CALL_PHASES = re.compile("tool_detected paused (awaiting_decision |executing )*executing resuming ")
_SEQ = re.compile(rb'"seq":(\d+)')


def lasting(state):
    return evolve(state, volatile=Volatile())


class Witness:
    def __init__(self, world):
        self._world = world
        self.printed = {}  # durable events, by seq
        self.reviews = []
        self._run = []  # the durable events of this process
        self._texts = defaultdict(str)

    def process_starts(self, stored, death):
        self._run, self._seq = [], stored.state.seq
        self._texts.clear()
        for seq in [seq for seq in self.printed if seq > self._seq]:
            event = self.printed.pop(seq)
            is_synced = event["type"] == "run_finished" or event.get("effect", "read") != "read"
            require(death == "power" and not is_synced, f"{event['type']} was printed, and then lost")

    def fork(self, seq):
        self.printed = {number: event for number, event in self.printed.items() if number <= seq}
        self.reviews = []

    def hear(self, events):
        for event in events:
            if event["type"] in DELTA_TYPES:
                require(event["seq"] == self._seq, "a delta lacks the seq of the last durable event")
                self._texts[event["type"], event["message_id"]] += event.get("text", "")
            elif not is_store_failure(event):
                self._hear_durable(event)
            else:
                require(not self._run or self._run[-1]["type"] != "run_finished", "a run finishes twice")

    def _hear_durable(self, event):
        kind, journal = event["type"], self._world.journal
        self._seq += 1
        require(event["seq"] == self._seq, f"event {event['seq']} is printed where {self._seq} is due")
        require((kind == "run_started") == (not self._run), f"{kind} is printed out of place")
        last_line = journal.rfind(b"\n", 0, -1)
        require(int(_SEQ.search(journal, last_line)[1]) >= self._seq, f"{kind} is printed before it is stored")
        self.printed[self._seq] = event
        self._run.append(event)
        if kind == "tool_review_requested":
            self.reviews.append(event)
        if kind == "message_completed" and (event["error"] or {}).get("kind") != "internal":
            require(event["text"] == self._texts["text_delta", event["message_id"]], "the deltas aren't the text")

    def process_ends(self, finished):
        require(is_store_failure(finished) or self._run[-1] == finished, "run_finished is not printed last")

    def conclude(self, entries, state, said):
        """Check the whole journal. `said` is every message that a user has sent."""
        events = [event for entry in entries for event in events_of(SESSION, entry)]
        audit, replayer = Audit(), Replayer(SESSION)
        for event in events:
            audit.add(event)
            require(self.printed.get(event["seq"], event) == event, f"event {event['seq']} was printed otherwise")
        for entry in entries:
            replayer.add(entry)
            require(not replayer.divergence, f"the replay diverges: {replayer.divergence}")
        require(lasting(replayer.state) == state, "the replayed state is not the restored one")
        heard = Counter(e["text"] for e in events if e["type"] == "user_message" and "lineage" not in e)
        require(heard == Counter(said), f"the user said {said}, and the model heard {heard}")
        self._check_results(events)
        self._check_artifacts(events)
        _check_turns(events)
        _check_endings(entries)
        return events

    def _check_results(self, events):
        """The model never hears that a call didn't run when it did, and a mere kill costs no result."""
        world = self._world
        outputs = {e["call_id"]: e["output"] for e in events if e["type"] == "tool_completed"}
        for output in outputs.values():
            require(not re.match(r"\w+Error: (?!a bug in the tool)", output), f"a fake tool is broken: {output}")
        for call in world.started.values():
            # A fork from inside a reply drops that reply, with the calls that its parent went on to run.
            output = outputs.get(call.call_id, "") if world.seen["fork"] else outputs[call.call_id]
            is_denial = output in (NOT_RUN.output, SUPERSEDED) or output.startswith(
                ("The user de", "The user cho", "A perm")
            )
            require(not is_denial, f"call {call.call_id} ran, and the model is told: {output}")
        if not world.seen["container"] and not world.seen["power"] and not world.seen["fork"]:
            commands = {e["call_id"] for e in events if e["type"] == "tool_executing" and e["name"] == "bash"}
            lost = {e["call_id"] for e in events if e["type"] == "tool_recovered" and e["finding"] == "unknown"}
            require(not lost & commands, "a kill lost the result of a command")

    def _check_artifacts(self, events):
        changes = [event["call_id"] for event in events if event["type"] == "artifact_updated"]
        require(len(changes) == len(set(changes)), "one call changes an artifact twice")


def _check_turns(events):
    """A turn with calls announces every phase, unless a hook blocks its reply, and asks its questions together."""
    phases, made_calls, asked, recovered = defaultdict(str), set(), {}, set()
    for event in events:
        kind, agent = event["type"], event["session"]
        if kind == "phase_changed":
            phases[agent] += event["phase"] + " "
        elif kind == "message_completed" and event["stop_reason"] == "tool_use":
            made_calls.add(agent)
        elif kind == "hook_completed" and event["blocked"] and event["on"] == "after_model":
            made_calls.discard(agent)
        elif kind == "run_started":
            asked.clear()  # the rules may have changed
        elif kind == "tool_recovered":
            recovered.add(event["call_id"])  # it can be screened again only now, and the others don't wait for it
        elif kind == "tool_review_requested" and event["reason"] == "policy" and event["call_id"] not in recovered:
            require(asked.get(agent, event["seq"]) >= event["seq"] - 1, "a turn's reviews are not requested together")
        if kind == "tool_review_requested":
            asked[agent] = event["seq"]
        if kind == "turn_started" or event is events[-1]:
            is_announced = agent not in made_calls or CALL_PHASES.search(phases[agent]) or "finished" in phases[agent]
            require(is_announced, f"a turn with calls announces only: {phases[agent]}")
            phases[agent] = ""
            made_calls.discard(agent)
            asked.pop(agent, None)


def _check_endings(entries):
    """No answer stands unchecked, no change goes before its snapshot, and no run completes with a chore undone."""
    state, passed = State(), set()
    for entry in entries:
        for fact in entry.facts:
            settings, chores = state.settings, state.chores
            match fact:
                case f.MessageCompleted(agent=""):
                    passed.clear()
                case f.CheckCompleted(passed=True):
                    passed.add(fact.kind)
                case f.Concluded(agent="", ending=f.Ending(status="completed")):
                    wanted = {kind for kind in ("until", "critic") if getattr(settings, kind)}
                    require(wanted <= passed, f"an answer stands without its checks {wanted - passed}")
                    require(fact.ending.text.strip() or not settings.policy.answer_retries, "an empty answer stands")
                case f.ToolStarted(name="bash" | "put" | "send") if settings.snapshot:
                    require(chores.has_open_snapshot, f"call {fact.call_id} starts before a snapshot")
                case f.RunFinished():
                    require(not chores.has_open_snapshot, "a run ends without its last snapshot")
                    is_unsaved = chores.save_error or (settings.saves_artifacts and chores.has_unsaved_artifacts)
                    require(fact.exit_code or not is_unsaved, "a run exits 0 with its artifacts unsaved")
            state = apply(state, fact, entry.input.at)


def is_store_failure(event):
    return event["type"] == "run_finished" and (event["error"] or {}).get("kind") == "store"
