"""The tools that the core carries out itself, in whole or in part, and how each differs from an ordinary tool."""

from typing import Literal

from attrs import frozen

from agentctl_core.facts import ReviewReason
from agentctl_core.settings import ARTIFACT_TOOLS, ASK_USER, DELEGATE, SUBMIT_PLAN, ToolSpec

PLAN_SPEC = ToolSpec(
    SUBMIT_PLAN,
    "Submit your plan for approval.",
    {"type": "object", "properties": {"plan": {"type": "string"}}, "required": ["plan"]},
    category="plan",
)
ASK_USER_SPEC = ToolSpec(
    ASK_USER,
    "Ask the user a question and wait for the answer. Only for what you can't find out yourself.",
    {
        "type": "object",
        "properties": {
            "question": {"type": "string", "minLength": 1},
            "options": {"type": "array", "items": {"type": "string"}, "description": "Answers to choose from"},
        },
        "required": ["question"],
    },
    effect="read",
    category="ask",
)


@frozen(eq=False, repr=False)
class Traits:
    kind: Literal["plan", "question", "delegate", "artifact"] | None = None  # None is an ordinary tool.
    root_only: bool = False
    always_asks: ReviewReason | None = None  # No allow rule spares this review.


_ORDINARY = Traits()
_TRAITS = {
    SUBMIT_PLAN: Traits("plan", root_only=True, always_asks="policy"),
    ASK_USER: Traits("question", always_asks="question"),
    DELEGATE: Traits("delegate"),
    **dict.fromkeys(ARTIFACT_TOOLS, Traits("artifact")),
}


def traits(spec: ToolSpec) -> Traits:
    is_users_own = spec.name == ASK_USER and spec.category != ASK_USER_SPEC.category  # That name is not reserved.
    return _ORDINARY if is_users_own else _TRAITS.get(spec.name, _ORDINARY)


def may_change_workspace(spec: ToolSpec) -> bool:
    """Whether a snapshot must come before a call. A sub-agent's own calls count for themselves."""
    return spec.effect != "read" and not traits(spec).kind
