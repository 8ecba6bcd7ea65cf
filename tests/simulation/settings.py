"""Settings for a seed. Limits are low, so that short runs reach them."""

from typing import get_args

from attrs import evolve

from agentctl_core.decide.tools.builtin import ASK_USER_SPEC
from agentctl_core.policy import CURRENT, Policy
from agentctl_core.settings import DELEGATE, SUBMIT_PLAN, Hook, HookPoint, Profile, Rules, Settings, ToolSpec
from simulation.network import JUDGE
from simulation.tools import SCHEMA, SPECS

ANSWER_SCHEMA = {"type": "object", "required": ["ok"]}
_NAMES = tuple(spec.name for spec in SPECS)
_AGENTS = (
    Profile("reader", tools=("read", "lookup"), max_turns=2),
    Profile("worker", tools=(*_NAMES, DELEGATE), model="p/small", rules=Rules(ask=("put",))),
    Profile("judge", system=JUDGE, tools=("read", "put")),
)


def choose(random):
    def maybe(odds, value, otherwise=None):
        return value if random.random() < odds else otherwise

    tools = [SPECS[2], *random.sample(SPECS[:2] + SPECS[3:5], random.randint(1, 3)), *maybe(0.2, SPECS[5:], ())]
    tools += maybe(0.3, [ToolSpec(DELEGATE, "", SCHEMA)], [])
    tools += (plan := maybe(0.1, [ToolSpec(SUBMIT_PLAN, "", SCHEMA)], []))
    tools += maybe(0.1, [evolve(ASK_USER_SPEC, schema=SCHEMA)], [])
    points = random.choices(get_args(HookPoint), k=random.choice((0, 0, 1, 3)))
    return Settings(
        model="p/m",
        tools=tuple(tools),
        rules=choose_rules(random),
        agents=_AGENTS,
        hooks=tuple(Hook(f"hook{n}", on, guard=random.random() < 0.7) for n, on in enumerate(points)),
        dispatch=random.choice(("eager", "eager", "wait", "interrupt")),
        strategy=random.choice(("auto", "auto", "sequential", "parallel")),
        concurrency=random.choice((1, 2, 8)),
        on_unknown=maybe(0.25, "report", "ask"),
        plan=bool(plan),
        stream=random.random() < 0.9,
        retries=random.choice((0, 1, 4)),
        fallback_model=maybe(0.3, "p/other"),
        output_schema=maybe(0.15, ANSWER_SCHEMA),
        validates_answer=maybe(0.5, True, False),
        on_ask=maybe(0.1, "deny", "pause"),
        until=maybe(0.15, "make test"),
        critic=maybe(0.1, "judge"),
        until_tries=random.choice((1, 3)),
        saves_artifacts=maybe(0.7, True, False),
        snapshot=maybe(0.3, True, False),
        deadline=maybe(0.1, random.choice((0.2, 1.5))),
        policy=maybe(0.1, Policy(), CURRENT),
        max_turns=maybe(0.15, 2, 100),
        token_budget=maybe(0.05, 300),
        max_cost=maybe(0.05, 0.02),
        timeout=maybe(0.05, 1.0),
        max_repeats=maybe(0.2, 3),
        context_window=maybe(0.25, 300),
    )


def choose_rules(random):
    allow = tuple(name for name in ("bash", "put", "send", DELEGATE) if random.random() < 0.7)
    ask, deny = (tuple(name for name in _NAMES if random.random() < odds) for odds in (0.08, 0.04))
    return Rules(allow, ask, deny)


def unlimited(settings):
    lifted = dict.fromkeys(("token_budget", "max_cost", "timeout", "max_repeats", "deadline"))
    return evolve(settings, max_turns=1000, until_tries=1000, **lifted)
