import json
import re

import jsonschema_rs
import pytest

from agentctl_core import events
from agentctl_core import facts as f
from agentctl_core.decide.runs import EXIT_CODES, SIGNAL_EXIT_CODES
from agentctl_core.effects import Record
from agentctl_core.events.schema import EVENTS, json_schema
from agentctl_core.inputs import Verdict
from agentctl_core.journal.restore import events_of
from agentctl_core.messages import Prompt, Reply, ToolCall, ToolResult
from agentctl_core.pieces import Failure, Metered, Usage
from agentctl_core.replay.compare import Replayer
from agentctl_core.state import artifacts
from agentctl_shell.runtime.fixtures import Recording
from support import reference_events
from support.eventful import eventful
from support.user import FIXTURES

CALL, FAILURE, METERED = ToolCall("c", "read", {}), Failure("server", "no", True, 5), Metered(Usage(1, 2), 0.5)
ARTIFACT = artifacts.carry_out({}, "create_artifact", {"name": "a"}, {"kind": "text", "size": 1, "text": "x"})[1]
WAITING = {"call_id": "c", "name": "read", "input": {}, "reason": "policy"}
FACTS = [
    f.RunStarted("", "p/m", False),
    f.RunFinished("", f.Ending("limit", "", FAILURE, "turns"), 4, METERED, 1, ("c",)),
    f.RunFinished("", f.Ending("completed"), 0, None, 0),
    f.RunFinished("", f.Ending("paused"), 3, None, 1, ("c",), (WAITING,), 0),
    f.HandedOver(""),
    f.Warned("", "input_dropped", "Raise the window."),
    f.RequestRepaired("", "p/m", "images:1", FAILURE),
    f.CheckStarted("", "check-1", "until", "make test", "key", 1),
    f.CheckCompleted("", "check-1", "until", False, "1 failed"),
    f.Forked("", "parent"),
    f.PhaseChanged("1/2", "idle"),
    f.UserSaid("", Prompt("Hi")),
    f.ModelNotified("", "repair", "Again"),
    f.TurnStarted("", 1),
    f.TurnCompleted("", 1, METERED),
    f.MessageStarted("", 1, "m1", "p/m", "turn"),
    f.MessageCompleted("", "m1", "turn", "tool_use", Reply("p/m", calls=(CALL,)), METERED, first_token_ms=3),
    f.MessageCompleted("", "m1", "turn", "error", Reply("p/m"), None, FAILURE),
    f.RetryScheduled("", 1, 500, FAILURE),
    f.ModelChanged("", "p/other", FAILURE),
    f.Compacted("", "Summary", 2, 9, 3),
    f.CallAnnounced("", "m1", "c", "read"),
    f.CallDetected("", "m1", CALL, "key"),
    f.ReviewRequested("", "c", "read", {}, "policy"),
    f.Reviewed("", "c", True, always="read"),
    f.ToolStarted("", "c", "read", {}, "key", "read", 1),
    f.ToolProgressed("", "c", "Halfway"),
    f.ToolRecovered("", "c", "collected"),
    f.ToolCompleted("", "c", "read", ToolResult("x")),
    f.HookRan("", "guard", "before_run", "", Verdict(), False),
    f.ChildSpawned("", "1", "c", "reviewer", "Review"),
    f.ChildFinished("", "1", "c", f.Ending("completed")),
    f.ArtifactChanged("", "c", ARTIFACT.artifact, ARTIFACT.change),
]
SAMPLES = [events.durable("s", 0, Record(fact, 1)) for fact in FACTS]


def closed(node):
    """The schema without its room for additions, so that whatever it doesn't describe is an error."""
    if isinstance(node, list):
        return [closed(each) for each in node]
    if not isinstance(node, dict):
        return node
    return {"enum" if key == "examples" else key: closed(each) for key, each in node.items()} | (
        {"enum": [*node["examples"], None]} if "examples" in node else {}
    )


def _strict():
    strict = closed(json_schema()) | {"unevaluatedProperties": False}
    for name in strict["$defs"].keys() - EVENTS.keys():
        strict["$defs"][name]["additionalProperties"] = False
    return jsonschema_rs.validator_for(strict)


PUBLISHED, STRICT = jsonschema_rs.validator_for(json_schema()), _strict()


def check(found):
    assert found
    for event in found:
        PUBLISHED.validate(event)
        STRICT.validate(event)


def test_every_fact_and_field_is_described():
    assert {type(fact) for fact in FACTS} == {each.fact for each in events.TYPES.values()} - {None}
    assert {event["type"] for event in SAMPLES} | events.DELTA_TYPES == EVENTS.keys()
    check(SAMPLES)
    assert all(
        field["description"] for record in json_schema()["$defs"].values() for field in record["properties"].values()
    )


@pytest.mark.parametrize("event", SAMPLES, ids=lambda event: event["type"])
def test_a_missing_or_mistyped_field_is_invalid_and_an_added_one_is_not(event):
    for name in event:
        assert not PUBLISHED.is_valid(event | {name: [1]}), name
        assert name == "lineage" or not PUBLISHED.is_valid({k: v for k, v in event.items() if k != name}), name
    assert PUBLISHED.is_valid(event | {"later": 1}) and not STRICT.is_valid(event | {"later": 1})


def test_new_types_and_values_are_valid_and_another_version_is_not():
    for change in ({"type": "later"}, {"status": "later"}, {"error": {"kind": "later", "message": ""}}):
        assert PUBLISHED.is_valid(SAMPLES[1] | change) and not STRICT.is_valid(SAMPLES[1] | change)
    for change in ({"v": 2}, {"seq": 0}, {"ts": "yesterday"}, {"usage": {}}):
        assert not PUBLISHED.is_valid(SAMPLES[1] | change)


def test_the_command_prints_a_schema_that_live_runs_keep_to(user, model):
    printed = json.loads(user("schema").out)
    assert printed == json_schema() and jsonschema_rs.meta.is_valid(printed)
    live = eventful(user, model)
    assert {event["type"] for event in live} >= events.DELTA_TYPES | {"subsession_finished", "tool_recovered"}
    check(live)


def test_every_event_of_every_fixture():
    paths = sorted(FIXTURES.rglob("*.jsonl"))
    assert paths
    for path in paths:
        entries, replayer = list(Recording(str(path)).read_file()), Replayer("s")
        check([event for entry in entries for event in events_of("s", entry)])
        if "diverging" not in path.relative_to(FIXTURES).parts:  # only a replay gives the deltas
            check([event for entry in entries for event in replayer.add(entry)])


def test_the_page_is_current():
    page = reference_events.PAGE.read_text()
    assert page == reference_events.current_page(), "run: python tests/support/reference_events.py"
    listed = {(int(code), status) for code, status in re.findall(r"(?m)^\| (\d+) \| `(\w+)`", page)}
    signals = {(code, "cancelled") for code in SIGNAL_EXIT_CODES.values()}
    assert listed == {(code, status) for status, code in EXIT_CODES.items()} | signals
