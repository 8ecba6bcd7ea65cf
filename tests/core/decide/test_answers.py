"""What counts as an answer, and what is repaired or noticed on the way to one."""

import pytest

from agentctl.testing.scenario import ANY, READ, Scenario
from agentctl_core.decide.model.non_answers import fault
from agentctl_core.decide.model.retries import MAX_REPAIRS
from agentctl_core.pieces import Failure
from agentctl_core.policy import Policy
from agentctl_core.settings import Profile, ToolSpec

CALL = '{"name": "write", "arguments": {"path": "a", "content": "x"}}'
CALLS_IN_TEXT = [
    CALL,
    f"I will write it.\n```json\n{CALL}\n```\n",
    f"[{CALL}, {CALL}]",
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"<tool_call>{CALL}",
    f"[TOOL_CALLS]{CALL}",
    '[TOOL_CALLS]write[ARGS]{"path": "a"}',
    '<|python_tag|>{"name": "invented", "parameters": {}}',
    '{"type": "function", "function": {"name": "Write", "arguments": "{}"}}',
    "<function=write>\n<parameter=path>\na\n</parameter>\n</function>",
    '<function_calls>\n<invoke name="write">\n</invoke>\n</function_calls>',
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>write<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.write:0<|tool_call_end|><|tool_calls_section_end|>",
    '<|channel|>commentary to=functions.write json<|message|>{"path": "a"}',
    'Sure.\n[write(path="a", content="x")]',
    '```tool_code\nwrite(path="a")\n```',
    'Action: write\nAction Input: {"path": "a"}',
    "<write>\n<path>a</path>\n</write>",
]
ANSWERS = [
    "Some models wrap each call in a <tool_call> tag (which the server parses)",
    f"It sent {CALL} and then stopped.",
    '{"name": "Ada", "arguments": 3}',
    '{"name": "write", "description": "Writes a file", "parameters": {}}',
    "```python\nwrite(path)\n```",
    "<ul><li>a</li></ul>",
    "0",
]


@pytest.mark.parametrize("text", CALLS_IN_TEXT)
def test_a_reply_that_ends_in_a_call_is_no_answer(text):
    assert (fault(text, ["write"]), fault(text, [])) == ("call_in_text", None)


@pytest.mark.parametrize("text", ANSWERS)
def test_talk_of_calls_is_an_answer(text):
    assert fault(text, ["write"]) is None


@pytest.mark.parametrize(
    ("text", "reason"), [("", "no_answer"), (" \n\u200b", "no_answer"), (f"<tool_call>{CALL}", "call_in_text")]
)
def test_a_reply_that_is_no_answer_goes_back_twice_and_then_fails(text, reason):
    run = Scenario().say(text).say(text).say(text)
    assert (run.all("model_notified", "reason"), run.end["status"]) == ([reason] * 2, "failed")
    assert not run.all("tool_executing", "name")


def test_stray_empty_replies_do_not_add_up_over_a_long_run():
    run = Scenario()
    for n in range(5):
        run.say("").round(f"a{n}", output=str(n))
    assert run.say().end["status"] == "completed"


def test_a_sub_agent_that_says_nothing_has_failed():
    run = Scenario(tools=(READ, ToolSpec("delegate", "", ANY)), agents=(Profile("scout"),))
    run.use(("a", "delegate", {"agent": "scout", "task": "Look."})).say("").say("").say("")
    assert run.result("a")["outcome"] == "error"


def test_an_old_recording_keeps_its_empty_answer():
    assert Scenario(policy=Policy()).say("").end["status"] == "completed"


def test_the_callers_own_type_may_send_an_answer_back():
    run = Scenario(output_schema=ANY, validates_answer=True).say("{}").chore("validate_answer", error="13 is taken")
    assert "13 is taken" in run.request.messages[-1].text
    assert run.say("{}").chore("validate_answer").end["status"] == "completed"


def refusal(repair):
    return Failure("invalid_request", "Refused.", repair=repair)


def test_a_repair_lasts_costs_no_retry_and_is_tried_once():
    run = Scenario(retries=0).stream(refusal("effort"))
    assert run.request.repairs == run.say().resume("More.").request.repairs == ("effort",)
    assert run.stream(refusal("effort")).end["status"] == "failed"
    assert run.all("request_repaired", "repair") == ["effort"]
    assert run.resume(model="p/other").request.repairs == ()


def test_repairs_without_a_reply_between_them_are_bounded():
    run = Scenario()
    for n in range(MAX_REPAIRS + 1):
        run.stream(refusal(f"images:{n}"))
    assert run.end["status"] == "failed"


@pytest.mark.parametrize(("counts", "warnings"), [([2000] * 6, 1), (range(2000, 8000, 1000), 0), ([100] * 6, 0)])
def test_a_count_of_input_that_stops_growing_is_told_once(counts, warnings):
    run = Scenario()
    for n, tokens in enumerate(counts):
        run.use((f"a{n}", "read"), tokens=tokens).finish(f"a{n}", f"{n} " * 2000)
    assert run.all("warning", "kind") == ["input_dropped"] * warnings
