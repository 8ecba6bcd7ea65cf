from attrs import evolve

from agentctl.testing.scenario import Scenario
from agentctl_core.decide.model import turns
from agentctl_core.decide.tools import admission, results
from agentctl_core.pieces import CallOpened, Stopped
from agentctl_core.replay.compare import Replayer
from agentctl_core.settings import Rules


def replayed(run, amend=None):
    replayer, printed = Replayer("s", amend), []
    for entry in run.entries:
        printed += replayer.add(entry) if not replayer.divergence else []
    return printed, replayer.divergence


def test_a_rewording_diverges_nothing_and_the_recorded_words_are_printed(monkeypatch):
    run = Scenario(rules=Rules(), output_schema={"type": "object"}).stream(CallOpened(0, "bash"), Stopped("max_tokens"))
    run.use(("a", "bash")).resume("Instead.").use(("b", "bash")).decide("b").finish("b", "", "timeout")
    run.say("bad").say("{}")
    for module, name in ((turns, "CUT_CALL"), (turns, "REPAIR"), (admission, "SUPERSEDED"), (results, "POSSIBLY_DONE")):
        assert getattr(module, name)[:20] in repr(run.events)
        monkeypatch.setattr(module, name, "Other words.")
    assert replayed(run) == (run.events, None)


def test_another_policy_diverges_at_the_first_decision_that_it_changes():
    run = Scenario().round("a").round("b", "bash").say()
    printed, divergence = replayed(run, lambda settings: evolve(settings, rules=Rules()))
    assert divergence.actual["type"] == "tool_review_requested" and printed == run.events[: divergence.seq - 1]
