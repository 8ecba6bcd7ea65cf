import time

import pytest

from agentctl.views.report.usage import table
from agentctl_shell.clock import now
from agentctl_shell.errors import UsageError
from support.model import _event, words

PRICES = '[prices."openai-chat/m"]\ninput = 1000\noutput = 10000\n'  # A reply of 50 and 5 tokens costs $0.10.


@pytest.fixture
def owner(owner, user):
    owner.env["AGENTCTL_CONFIG"] = str(user.write("prices.toml", PRICES))
    return owner


def figures(rows):
    return {
        name: (row["sessions"], row["input_tokens"], row["output_tokens"], row["cost_usd"])
        for name, row in rows.items()
    }


def test_each_reply_counts_for_its_own_model_and_an_unknown_price_is_not_zero(owner):
    owner.run("a", "Go.", label=["team=red"])
    owner.resume("a", "More.", model="openai-chat/unpriced")
    owner.run("b", "Go.", label=["team=blue"])
    owner.run("c", "Go.")
    assert figures(owner.usage("model")) == {
        "openai-chat/m": (3, 150, 15, 0.3),
        "openai-chat/unpriced": (1, 50, 5, None),
    }
    assert list(owner.usage("model", label=["team=blue"])) == ["openai-chat/m"]
    assert table("team", *owner.do(lambda sessions: sessions.usage({}, "label:team"))).splitlines() == [
        "TEAM    SESSIONS  TOKENS IN  TOKENS OUT               COST",
        "blue           1         50           5            $0.1000",
        "red            1        100          10  $0.1000 + unknown",
        "(none)         1         50           5            $0.1000",
        "Total          3        200          20  $0.3000 + unknown",
    ]


def test_a_reply_that_tells_no_usage_has_an_unknown_cost(owner):
    owner.run("a", "Go.", [*words("Done."), _event({}, "stop"), b"data: [DONE]\n\n"])
    assert figures(owner.usage("model")) == {"openai-chat/m": (1, 0, 0, None)}


def test_a_fork_pays_only_for_its_own_turns(owner):
    for parent, fork in (("a", "b"), ("b", "c")):
        finished = owner.resume("b", "More.") if parent == "b" else owner.run("a", "Go.")
        owner.do(lambda sessions, at=finished["seq"], names=(parent, fork): sessions.fork(names[0], at, names[1]))
    assert figures(owner.usage("model")) == {"openai-chat/m": (2, 100, 10, 0.2)}


def test_a_session_is_split_at_the_day_and_at_since(owner, monkeypatch):
    real, start = time.time_ns, now()
    with monkeypatch.context() as past:
        past.setattr(time, "time_ns", lambda: real() - 10 * 86_400 * 10**9)
        owner.run("a", "Go.")
    owner.resume("a", "More.")
    assert list(figures(owner.usage("day")).values()) == [(1, 50, 5, 0.1)] * 2
    assert figures(owner.usage("model", start)) == {"openai-chat/m": (1, 50, 5, 0.1)}


@pytest.mark.parametrize("by", ["week", "label", "label:", "label:team=red", "model:x"])
def test_another_grouping_is_refused(owner, by):
    with pytest.raises(UsageError, match="--by takes"):
        owner.usage(by)
