from agentctl.testing.scenario import ANY, BASH, READ, Scenario
from agentctl_core.decide.profiles import MAX_DEPTH
from agentctl_core.decide.tools.subagents import MAX_FAN_OUT
from agentctl_core.effects import CallModel, RunHook
from agentctl_core.inputs import HookAnswered, Verdict
from agentctl_core.messages import Prompt
from agentctl_core.settings import DELEGATE, Hook, Profile, Rules, ToolSpec

AGENTS = (
    Profile("reader", system="You read.", tools=("read", DELEGATE), max_turns=2),
    Profile("worker", tools=("read", "bash", DELEGATE), rules=Rules(allow=("bash",), ask=("read",))),
)


def tree(**settings):
    return Scenario(tools=(READ, BASH, ToolSpec(DELEGATE, "", ANY)), agents=AGENTS, **settings)


def task(id, agent):
    return id, DELEGATE, {"agent": agent, "task": "Help."}


def test_a_child_has_its_own_context_and_its_answer_is_the_result():
    run = tree().use(task("a", "reader"))
    assert (run.request.system, run.request.messages) == ("You read.", (Prompt("Help."),))
    assert run.events[-1]["lineage"] == {"root": "s", "parent": "s", "depth": 1}
    assert run.say("Found.").result("a")["output"] == "Found."


def test_children_that_only_read_run_together_though_another_profile_writes():
    assert len(tree().use(task("a", "reader"), task("b", "reader"), task("c", "worker")).waiting(CallModel)) == 2
    assert len(tree().use(task("a", "worker"), task("b", "worker")).waiting(CallModel)) == 1


def test_a_profile_narrows_permissions_and_never_widens_them():
    run = tree(rules=Rules(allow=(DELEGATE,))).use(task("a", "worker")).use(("b", "read"), ("c", "bash"))
    assert run.end["pending"] == ["b", "c"]
    assert run.decide("b").running == ["b"]


def test_a_grandchild_has_no_tool_that_its_parent_lacks():
    run = tree().use(task("a", "reader")).use(task("b", "worker")).use(("c", "bash"))
    assert run.result("c")["outcome"] == "invalid"


def test_depth_is_bounded():
    run = tree()
    for depth in range(MAX_DEPTH + 1):
        run.use(task(f"a{depth}", "worker"))
    assert len(run.state.agents) == MAX_DEPTH + 1 and run.result(f"a{MAX_DEPTH}")["outcome"] == "invalid"


def test_fan_out_is_bounded():
    run = tree(concurrency=99).use(*(task(f"a{n}", "reader") for n in range(MAX_FAN_OUT + 1)))
    assert len(run.waiting(CallModel)) == MAX_FAN_OUT and run.result(f"a{MAX_FAN_OUT}")["outcome"] == "denied"


def test_a_child_spends_its_parents_budget_and_goes_on_when_that_is_raised():
    run = tree(token_budget=20).use(task("a", "reader")).round("b")
    assert run.end["limit"] == "tokens"
    assert run.resume(token_budget=99).request.system == "You read."


def test_a_verdict_is_dropped_if_a_sibling_has_spent_the_budget_meanwhile():
    run = tree(hooks=(Hook("guard", "before_model"),), max_turns=2).hook().use(task("a", "reader"), task("b", "reader"))
    first, second = run.waiting(RunHook)
    for each in (first, second):
        run.tell(HookAnswered(run.at, each.ticket, Verdict()))
    assert "reached its turns limit" in run.result("b")["output"]
    assert run.all("hook_completed", "session") == ["s", "s/1"]


def test_a_childs_own_turn_limit_is_an_error_for_its_parent():
    assert "turns limit" in tree().use(task("a", "reader")).round("b").round("c").result("a")["output"]


def test_a_cancel_reaches_the_whole_tree():
    run = tree().use(task("a", "worker")).use(("b", "bash")).cancel().finish("b", "", "cancelled")
    assert (run.end["status"], run.result("a")["outcome"], len(run.state.agents)) == ("cancelled", "cancelled", 1)


def test_a_crash_inside_a_child_collects_its_command():
    run = tree().use(task("a", "worker")).use(("b", "bash")).resume().finish("b", "real").say("Did it.")
    assert run.all("tool_executing", "call_id") == ["a", "b"] and run.result("b")["output"] == "real"
