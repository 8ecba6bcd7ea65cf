"""What took time in a session, and when: runs, model calls, tools, waits for decisions, retries and crashes."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from agentctl.views.text import phrases
from agentctl_core.util.json import Json


def moment(event: Json) -> int:
    """Its time in milliseconds."""
    return round(datetime.fromisoformat(event["ts"]).timestamp() * 1000)


def depth_of(event: Json) -> int:
    return int(event["lineage"]["depth"]) if "lineage" in event else 0


def _subject(event: Json) -> str:
    return phrases.subject(event["name"], event["input"])


def in_tree_order(rows: Sequence[Json]) -> list[Json]:
    """Each sub-agent's rows follow the row that names it as its `subsession`, though several may have run at once."""
    children: dict[str, list[Json]] = {row["subsession"]: [] for row in rows if row.get("subsession")}
    top: list[Json] = []
    for row in rows:
        children.get(row["session"], top).append(row)

    def walk(level: list[Json]) -> Iterator[Json]:
        for row in level:
            yield row
            yield from walk(children.pop(row.get("subsession", ""), []))

    return list(walk(top))


class Steps:
    """`all` is the result. Times count from the first event, and a step that never ended lasts until the last."""

    def __init__(self, events: Sequence[Json]) -> None:
        self._steps: list[Json] = []
        self._open: dict[tuple[str, str], Json] = {}  # by kind, and call or session
        self._lost: dict[str, Json | None] = {}  # by session: a model call that the next run will report
        self._turns: dict[str, int] = {}
        self._subjects: dict[str, str] = {}
        self._now = self._before = 0
        self._cut_at = -1
        origin = moment(events[0])
        for self._event in events:
            self._before, self._now = self._now, max(moment(self._event) - origin, self._now)
            self._take(self._event)
        for step in self._open.values():
            step["duration_ms"] = self._now - step["start_ms"]
        self.all = in_tree_order(self._steps)

    def _take(self, event: Json) -> None:
        session, call_id = event["session"], event.get("call_id", "")
        match event["type"]:
            case "run_started":
                self._notice_crash(session)
                self._begin("run", session, "resume" if event["resumed"] else "run", event["model"])
            case "run_finished":
                self._end_own_work("cancelled", self._now)
                self._end("run", session, event["status"])
            case "run_handed_over":
                self._end("run", session, "handed_over")
            case "session_forked":
                self._cut_run(session, "forked")
            case "turn_started":
                self._turns[session] = event["turn"]
            case "message_started":
                self._end("retry", session, "waited")
                self._begin("model", session, f"turn {event['turn']}", event["model"])
            case "message_completed":
                self._end_message(event)
            case "retry_scheduled":
                self._begin("retry", session, f"retry {event['attempt']}", event["error"]["kind"])
            case "phase_changed" if event["phase"] == "compacting":
                self._end("retry", session, "waited")
                self._begin("compaction", session, "compaction", "")
            case "phase_changed" | "compaction_completed":
                self._end("compaction", session, "error" if "phase" in event else "ok")
            case "tool_review_requested":
                self._end("wait", call_id, "replaced")
                self._begin("wait", call_id, "decision", f"{event['name']} {_subject(event)}")["call_id"] = call_id
            case "tool_reviewed":
                self._end("wait", call_id, "approved" if event["approved"] else "denied")
            case "tool_input_completed":
                self._subjects[call_id] = _subject(event)
            case "tool_executing":
                self._end("wait", call_id, "replaced")
                self._begin("tool", call_id, event["name"], _subject(event))["call_id"] = call_id
            case "subsession_spawned" if step := self._open.get(("tool", call_id)):
                step |= {"kind": "agent", "label": event["agent"], "subsession": event["subsession"]}
                step["detail"] = phrases.brief(event["task"])
            case "tool_recovered" if event["finding"] != "collected":
                self._end("tool", call_id, event["finding"], self._last_seen(call_id))
            case "tool_completed":
                self._end_call(event)
            case "check_started":
                self._end("tool", event["check_id"], "unknown")
                self._begin("tool", event["check_id"], "check", phrases.brief(event["subject"]))
            case "check_completed":
                self._end("tool", event["check_id"], "ok" if event["passed"] else "error")

    def _begin(self, kind: str, subject: str, label: str, detail: str) -> Json:
        event = self._event
        step = {
            "kind": kind,
            "label": label,
            "detail": detail,
            "session": event["session"],
            "depth": depth_of(event),
            "turn": None if kind in ("run", "crash") else self._turns.get(event["session"]),
            "seq": event["seq"],
            "end_seq": None,
            "start_ms": self._now,
            "duration_ms": 0,
            "outcome": "unfinished",
        }
        self._steps.append(step)
        self._open[kind, subject] = step
        return step

    def _end(self, kind: str, subject: str, outcome: str, at: int | None = None) -> Json | None:
        if step := self._open.pop((kind, subject), None):
            duration_ms = max((self._now if at is None else at) - step["start_ms"], 0)
            step |= {"end_seq": self._event["seq"], "duration_ms": duration_ms, "outcome": outcome}
        return step

    def _notice_crash(self, session: str) -> None:
        """No event marks a kill. The process was last seen at the event before the next run's first."""
        if self._cut_run(session, "crashed"):
            self._begin("crash", session, "crash", "the process ended here")["start_ms"] = self._before
            self._end("crash", session, "crashed", self._before)

    def _cut_run(self, session: str, outcome: str) -> bool:
        if not self._end("run", session, outcome, self._before):
            return False
        self._end_own_work(outcome, self._before)
        self._cut_at = self._before
        return True

    def _end_own_work(self, outcome: str, at: int) -> None:
        """What doesn't outlive its process. A command or a question may."""
        for kind, subject in list(self._open):
            if kind in ("retry", "compaction"):
                self._end(kind, subject, outcome, at)
            elif kind == "model":
                self._lost[subject] = self._end(kind, subject, outcome, at)

    def _last_seen(self, call_id: str) -> int:
        step = self._open.get(("tool", call_id))
        return self._cut_at if step and step["start_ms"] <= self._cut_at else self._now

    def _end_message(self, event: Json) -> None:
        session = event["session"]
        if step := self._lost.pop(session, None) or self._end("model", session, event["stop_reason"]):
            step |= {name: event[name] for name in ("message_id", "first_token_ms", "usage", "cost_usd")}

    def _end_call(self, event: Json) -> None:
        call_id = event["call_id"]
        self._end("wait", call_id, event["outcome"])
        if event["outcome"] == "unknown" and ("tool", call_id) not in self._open:
            return  # the attempt that is in doubt has its step already
        if ("tool", call_id) not in self._open:  # it never ran, or ran on the intent of an earlier process
            step = self._begin("tool", call_id, event["name"], self._subjects.get(call_id, ""))
            step |= {"call_id": call_id, "start_ms": max(self._now - event["duration_ms"], 0)}
        # An early read has its result well before the event, which waits for the end of the stream.
        self._end("tool", call_id, event["outcome"], self._open["tool", call_id]["start_ms"] + event["duration_ms"])
