import pytest

from agentctl.views.html.page import idle_gaps, render
from agentctl.views.report import plain_text, timeline
from agentctl.views.report import state as timeline_state
from agentctl.views.report.transcript import transcript
from agentctl_core import facts as f
from agentctl_core.effects import Record
from agentctl_core.events import durable
from agentctl_core.journal.restore import events_of
from agentctl_core.messages import Reply, ToolCall, ToolResult
from agentctl_core.pieces import Failure, Metered, Usage
from agentctl_shell.runtime.fixtures import Recording
from agentctl_shell.telemetry.spans import Spans
from support.eventful import HOSTILE, eventful
from support.model import ScriptedModel
from support.user import FIXTURES, User


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with ScriptedModel() as model:
        user = User(tmp_path_factory.mktemp("show"), model)
        user.live = eventful(user, model, "s", extra=HOSTILE)
        user.fixture = user.write("s.jsonl", user("export", "s").out)
        user.stored = user("events", "s").events()
        yield user
        user.leave()


def test_the_figures_are_those_of_the_live_run_from_any_source(session):
    report = session("show", "s", "--json").last
    assert (
        report
        == session("show", session.fixture, "--json").last
        == session("show", session.journal("s"), "--json").last
    )
    finished = session.live[-1]
    assert [report[name] for name in ("status", "usage", "cost_usd")] == [
        finished[n] for n in ("status", "usage", "cost_usd")
    ]
    assert len(report["turns"]) == finished["turns"] == 9
    live = {e["message_id"]: e["first_token_ms"] for e in session.live if e["type"] == "message_completed"}
    assert {s["message_id"]: s["first_token_ms"] for s in report["steps"] if s["kind"] == "model"} == live
    assert {tool["name"]: (tool["calls"], tool["failed"]) for tool in report["tools"]} == {
        "read": (2, 1), "grep": (2, 0), "delegate": (2, 0), "edit": (1, 0), "bash": (1, 0),
    }  # fmt: skip
    calls = {call["call_id"]: call for call in report["calls"]}
    assert [(each["cause"], each["approved"]) for each in calls["mend"]["decisions"]] == [("policy", True)]
    assert (calls["check"]["status"], calls["check"]["recoveries"][0]["finding"]) == ("completed", "collected")


def test_steps_are_in_the_order_of_the_tree(session):
    steps = timeline.report(session.stored)["steps"]
    child = ["agent", "-model", "-tool", "-model"]
    assert ["-" * step["depth"] + step["kind"] for step in steps] == [
        *("run", "model", "retry", "model", "tool", "tool", "model", *child, *child, "model", "wait"),
        *("run", "tool", "model", "tool", "crash", "run", "model"),
    ]
    assert [step["outcome"] for step in steps if step["kind"] == "run"] == ["paused", "crashed", "completed"]


@pytest.mark.parametrize("columns", [40, 60, 100])
def test_text_fits_and_no_escape_passes(session, columns):
    session.env["COLUMNS"] = str(columns)
    for more in ((), ("--at", 100)):
        out = session("show", "s", *more).out
        assert all(line.isprintable() and len(line) <= columns for line in out.split("\n"))
    out = session("show", "s").out
    assert r"\x1b[2J" in out and "outcome" in out and "12 passed" in out and "$0.0429" in out
    assert ("first token" in out) == (columns == 100)


def test_wrapping_counts_cells_and_loses_nothing():
    assert list(plain_text.wrap("語" * 15, 22, "  ")) == ["  " + "語" * 10, "  " + "語" * 5]
    assert list(plain_text.wrap("alpha beta gamma delta epsilon\n\n  x", 22)) == [
        "alpha beta gamma delta",
        "epsilon",
        "",
        "  x",
    ]


def test_the_state_gives_each_message_one_line_in_any_script(user):
    user("run", "語" * 100, "--id", "s")
    user.env["COLUMNS"] = "40"
    out = user("show", "s", "--at", 4).out
    assert "context: 1 message, " in out and out.endswith(f"tokens\n    user: {'語' * 14}…\n")


def test_the_lines_of_an_argument_stand_under_its_name():
    made = Reply("p/m", calls=(ToolCall("c", "edit", {"old": "a\nnew: b\n", "new": "c"}),))
    events = timed(*OPENING, (20, f.MessageCompleted("", "m1", "turn", "tool_use", made, None)))
    (entry,) = transcript(events, timeline.report(events)["calls"])
    assert entry["parts"] == [["input", "old:\n  a\n  new: b\nnew: c"]]


def test_the_state_is_that_after_exactly_each_event(session):
    entries, phases = list(Recording(str(session.fixture)).read_file()), {}
    for event in session.stored:
        state = timeline_state.describe("s", timeline_state.state_at(entries, event["seq"]), event)
        phases |= {event["session"]: event["phase"]} if "phase" in event else {}
        assert state["seq"] == event["seq"]
        assert all(agent["phase"] == phases.get(agent["session"], "idle") for agent in state["agents"])
    asked = next(event["seq"] for event in session.stored if event["type"] == "tool_review_requested")
    assert [session("show", "s", "--at", seq, "--json").last["pending"] for seq in (asked - 1, asked)] == [[], ["mend"]]
    assert "call mend: awaits a decision (policy): edit cart.py" in session("show", "s", "--at", asked).out


def test_every_prefix_and_every_fixture_can_be_shown(session):
    recorded = [
        [e for entry in Recording(str(p)).read_file() for e in events_of("s", entry)] for p in FIXTURES.rglob("*.jsonl")
    ]
    for events in (*recorded, *(session.stored[:n] for n in range(1, len(session.stored), 3))):
        report = timeline.report(events)
        entries = transcript(events, report["calls"])
        listed = [entry["call_id"] for entry in entries if entry["role"] == "tool"]
        assert all(listed.count(call["call_id"]) == 1 for call in report["calls"] if call["outcome"])
        assert all(
            0 <= s["start_ms"] <= s["start_ms"] + s["duration_ms"] <= report["elapsed_ms"] for s in report["steps"]
        )
        assert "Timeline" in plain_text.render(report, entries, width=80, full=False)
        assert render(events).count("</script>") == 2


def test_mistakes_get_a_remedy_and_change_nothing(session):
    before = session.fixture.read_text()
    lines = before.splitlines(keepends=True)
    gapped = session.write("gapped.jsonl", "".join([lines[0], *lines[2:]]))
    for arguments, remedy in [
        (("nobody",), "nobody"),
        (("s", "--at", 9999), f"from 1 to {session.stored[-1]['seq']}"),
        ((gapped, "--at", 50), "Restore it, or record it again"),
        (("s", "--html", "no/such/page.html"), "another path"),
        ((session.fixture, "--html", session.fixture), "is a recording"),
        (("s", "--html", session.journal("s")), "is a recording"),
        (("s", "--html", session.write("unnamed", before)), "is a recording"),
        (("s", "--html", session.write("damaged.jsonl", before[5:])), "is a recording"),
        (("s", "--html", "page.html", "--json"), "Give one"),
    ]:
        ran = session("show", *arguments)
        assert (ran.code, ran.out) == (2, "") and remedy in ran.err
    assert session.fixture.read_text() == before and session("events", "s").events() == session.stored
    page_file = session.write("old.html", "<p>An earlier page")
    assert session("show", "s", "--html", page_file).code == 0 and page_file.read_text().startswith("<!doctype")


def timed(*facts):
    return [durable("s", at, Record(fact, seq)) for seq, (at, fact) in enumerate(facts, 1)]


def spans(events):
    return [(s["kind"], s["start_ms"], s["duration_ms"], s["outcome"]) for s in timeline.report(events)["steps"]]


OPENING = (
    (0, f.RunStarted("", "p/m", False)),
    (0, f.TurnStarted("", 1)),
    (10, f.MessageStarted("", 1, "m1", "p/m", "turn")),
)
CALLING = f.MessageCompleted(
    "", "m1", "turn", "tool_use", Reply("p/m", calls=(ToolCall("c", "bash", {}),)), Metered(Usage(5, 1))
)
STARTING = f.ToolStarted("", "c", "bash", {}, "key", "write", 1)
HOUR = 3_600_000


def test_a_call_goes_through_every_status_and_downtime_is_not_its_time():
    events = timed(
        *OPENING,
        (100, CALLING),
        (110, STARTING),
        (150, f.ToolProgressed("", "c", "Halfway")),
        (HOUR, f.RunStarted("", "p/m", True)),
        (HOUR + 5, f.ToolRecovered("", "c", "unknown")),
        (HOUR + 5, f.ReviewRequested("", "c", "bash", {}, "unknown_outcome")),
        (HOUR + 50, f.Reviewed("", "c", True, "It never arrived")),
        (HOUR + 50, f.ToolStarted("", "c", "bash", {}, "key", "write", 2)),
        (HOUR + 70, f.ToolCompleted("", "c", "bash", ToolResult("no", "timeout"), 20)),
    )
    statuses = [timeline.report(events[:count])["calls"][0]["status"] for count in (4, 5, 8, 11, 12)]
    assert statuses == ["pending", "running", "unknown", "running", "failed"]
    assert spans(events) == [
        ("run", 0, 150, "crashed"),
        ("model", 10, 90, "tool_use"),
        ("tool", 110, 40, "unknown"),
        ("crash", 150, 0, "crashed"),
        ("run", HOUR, 70, "unfinished"),
        ("wait", HOUR + 5, 45, "approved"),
        ("tool", HOUR + 50, 20, "timeout"),
    ]
    report = timeline.report(events)
    assert (report["running_ms"], report["cost_usd"], report["calls"][0]["attempts"]) == (220, None, 2)
    assert [(gap["start_ms"], gap["end_ms"]) for gap in idle_gaps(report)] == [(150, HOUR)]


def test_a_stream_ends_with_its_process_and_a_fork_is_no_crash():
    lost = f.MessageCompleted("", "m1", "turn", "error", Reply("p/m", "Half"), None, Failure("internal", "gone"))
    resumed = (HOUR, f.RunStarted("", "p/m", True)), (HOUR, lost)
    assert spans(timed(*OPENING, *resumed))[1:3] == [("model", 10, 0, "crashed"), ("crash", 10, 0, "crashed")]
    forked = spans(timed(*OPENING, (HOUR, f.Forked("", "parent")), *resumed))
    assert forked == [("run", 0, 10, "forked"), ("model", 10, 0, "forked"), ("run", HOUR, 0, "unfinished")]


def test_an_early_read_ends_when_it_had_its_result_and_long_output_is_shortened():
    done = f.ToolCompleted("", "c", "bash", ToolResult("\n".join(f"line {n}" for n in range(20))), 7)
    events = timed(*OPENING, (20, STARTING), (100, CALLING), (100, done))
    assert spans(events)[2] == ("tool", 20, 7, "ok")
    report = timeline.report(events)
    brief, whole = (
        "\n".join(plain_text.render(report, transcript(events, report["calls"]), width=80, full=full))
        for full in (False, True)
    )
    assert "line 7" in brief and "line 8" not in brief and "--full" in brief and "line 19" in whole
    assert report["calls"][0]["output"].endswith("line 19")


def test_a_call_in_doubt_that_is_not_repeated_is_one_step_and_one_span():
    lost = (HOUR, f.RunStarted("", "p/m", True)), (HOUR, f.ToolRecovered("", "c", "unknown"))
    told = f.ToolCompleted("", "c", "bash", ToolResult("Nobody knows.", "unknown"))
    events, tracer = (
        timed(*OPENING, (100, CALLING), (110, STARTING), *lost, (HOUR, told)),
        Spans("", "", with_content=False),
    )
    assert [step for step in spans(events) if step[0] == "tool"] == [("tool", 110, 0, "unknown")]
    assert [s.error for event in events for s in tracer.add(event) if s.name == "execute_tool bash"] == ["unknown"]


def test_the_transcript_has_warnings_and_checks():
    facts = f.Warned("", "snapshot_failed", "No git."), f.CheckCompleted("", "check-1", "until", True, "3 passed")
    events = [durable("s", 0, Record(fact, seq)) for seq, fact in enumerate(facts, 1)]
    shown = [(each["title"], each["outcome"], each["parts"]) for each in transcript(events, [])]
    assert shown == [("Warning: No git.", "", []), ("The check", "passed", [["output", "3 passed"]])]
