"""Settings for a seed. Limits are low, so that short runs reach them."""

from typing import get_args

from attrs import evolve

from agentctl_core.settings import DELEGATE, SUBMIT_PLAN, Hook, HookPoint, Profile, Rules, Settings, ToolSpec
from simulation.tools import SCHEMA, SPECS

ANSWER_SCHEMA = {"type": "object", "required": ["ok"]}
_NAMES = tuple(spec.name for spec in SPECS)
_AGENTS = (
    Profile("reader", tools=("read", "lookup"), max_turns=2),
    Profile("worker", tools=(*_NAMES, DELEGATE), model="p/small", rules=Rules(ask=("put",))),
)


def choose(random):
    def maybe(odds, value, otherwise=None):
        return value if random.random() < odds else otherwise

    tools = [SPECS[2], *random.sample(SPECS[:2] + SPECS[3:5], random.randint(1, 3)), *maybe(0.2, SPECS[5:], ())]
    tools += maybe(0.3, [ToolSpec(DELEGATE, "", SCHEMA)], [])
    tools += (plan := maybe(0.1, [ToolSpec(SUBMIT_PLAN, "", SCHEMA)], []))
    points = random.choices(get_args(HookPoint), k=random.choice((0, 0, 1, 3)))
    return Settings(
        model="p/m",
        tools=tuple(tools),
        rules=choose_rules(random),
        agents=_AGENTS if any(spec.name == DELEGATE for spec in tools) else (),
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
    return evolve(settings, max_turns=1000, token_budget=None, max_cost=None, timeout=None, max_repeats=None)
