"""Whether a call may run: its arguments, the rules, the hooks, and last a person."""

from typing import Literal

from agentctl_core.decide import hooks, profiles
from agentctl_core.decide.model import turns
from agentctl_core.decide.tools import results, reviews, subagents
from agentctl_core.decide.tools.builtin import traits
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Prepare
from agentctl_core.facts import ReviewReason
from agentctl_core.messages import ToolResult
from agentctl_core.permissions.rules import Permission, folder_to_resolve
from agentctl_core.settings import SUBMIT_PLAN, ToolSpec
from agentctl_core.state import AgentState, CallState, State, Ticket
from agentctl_core.state.agent import NO_TURN, Turn
from agentctl_core.state.call import Done, Held
from agentctl_core.util.json import Json
from agentctl_core.util.json_schema import violations

MAX_ATTEMPTS = 5  # of a call that is safe to repeat, whose outcome keeps getting lost

SUPERSEDED = "The user sent a new message instead, so this call did not run."
PLAN_FIRST = f"Only read-only tools may run until a plan is approved. Call {SUBMIT_PLAN} first."

Admission = Literal["waiting", "cleared"] | ReviewReason | ToolResult


def is_admitted(state: State, agent: AgentState) -> bool:
    gate, hook = hooks.progress(state, agent, "after_model", "")
    is_past_hooks = state.volatile.cancelling or (hook is None and gate.blocked is None)
    turn = agent.turn or NO_TURN
    return is_past_hooks and all(turn.calls[id].review for id in _unadmitted(state, turn))


def _unadmitted(state: State, turn: Turn) -> set[str]:
    return turn.unfinished.keys() - state.volatile.cleared - turn.active


def admit_turn(transition: Transition, agent: AgentState) -> None:
    """Admit every call of a closed turn, and then request all its reviews together."""
    if agent.phase == "paused" and not _passes_after_model(transition, agent):
        return
    turn = agent.turn or NO_TURN
    if not (unadmitted := _unadmitted(transition.state, turn)):
        return
    due = unadmitted if agent.superseded else unadmitted - transition.volatile.preparing
    admissions = [(call, admit(transition, agent, call)) for call in turn.in_order(due)]
    if len(due) == len(unadmitted) and all(admission != "waiting" for _, admission in admissions):
        asked = [
            (call, why) for call, why in admissions if isinstance(why, str) and why != "cleared" and why != "waiting"
        ]
        reviews.request(transition, agent, asked)


def _passes_after_model(transition: Transition, agent: AgentState) -> bool:
    gate = hooks.after_model(transition, agent)
    if gate and gate.blocked is not None:
        for call in agent.calls:
            if not isinstance(call.progress, Done):
                blocked = ToolResult(f"A hook blocked this reply: {gate.blocked}", "denied")
                duration_ms = call.progress.duration_ms if isinstance(call.progress, Held) else 0
                is_cached = isinstance(call.progress, Held) and call.progress.cached
                results.complete(transition, agent, call, blocked, duration_ms, cached=is_cached)
        turns.conclude(transition, agent, hooks.failure("after_model", gate.blocked))
    return gate is not None and gate.blocked is None


def admit(transition: Transition, agent: AgentState, call: CallState) -> Admission:
    verdict = _examine(transition, agent, call)
    if isinstance(verdict, ToolResult):
        reviews.withdraw(transition, agent, call, approved=False, reason=verdict.output)
        results.refuse(transition, agent, call, verdict)
    elif verdict == "cleared":
        reviews.withdraw(transition, agent, call, approved=True, reason="A rule now allows it.")
        transition.set_volatile(cleared=transition.volatile.cleared | {call.id})
    return verdict


def _examine(transition: Transition, agent: AgentState, call: CallState) -> Admission:
    state = transition.state
    if agent.superseded and not call.approved:
        return ToolResult(SUPERSEDED, "denied" if call.review else "cancelled")
    if call.id in state.volatile.preparing:
        return "waiting"
    if not (spec := profiles.tool(state, agent, call.name)):
        return _unknown_tool(call.name, [each.name for each in profiles.tools(state, agent)])
    if objection := _objection(state, agent, spec, call):
        return objection
    if not call.preparation and (wanted := _to_prepare(state, spec, call)) is not None:
        transition.start(Prepare(f"prepare:{call.id}", call.name, wanted), Ticket("prepare", agent.id, call.id))
        return "waiting"
    if call.preparation and call.preparation.refusal:
        return call.preparation.refusal
    if (permission := profiles.permission(state, agent, spec, call)) == "deny":
        return ToolResult(f"A permission rule denies this call. {reviews.rules_behind(state, agent, call)}", "denied")
    payload = {"call_id": call.id, "name": call.name, "input": call.input}
    if not (gate := hooks.consult(transition, agent, "before_tool", call.id, lambda: payload)):
        return "waiting"
    if gate.blocked is not None:
        return ToolResult(f"A hook blocked this call: {gate.blocked}", "denied")
    return _needs_person(state, spec, call, permission)


def _unknown_tool(name: str, offered: list[str]) -> ToolResult:
    from difflib import get_close_matches

    spelt, by_spelling = name[:128].lower().rpartition(".")[2], {each.lower(): each for each in offered}
    inside = [each for each in by_spelling if each in spelt.split("_") or each.endswith(f"__{spelt}")]
    close = get_close_matches(spelt, by_spelling, n=1, cutoff=0.75) or inside
    advice = f" Did you mean `{by_spelling[close[0]]}`?" if close else ""
    return ToolResult(
        f"There is no tool named {name!r}.{advice} The tools are: {', '.join(offered) or 'none'}.", "invalid"
    )


def _objection(state: State, agent: AgentState, spec: ToolSpec, call: CallState) -> ToolResult | None:
    if call.request.input is None:
        return ToolResult(f"The arguments are not a JSON object: {call.problem}", "invalid")
    if problem := violations(spec.schema, call.input):
        return ToolResult(f"Invalid arguments: {problem}", "invalid")
    kind = traits(spec).kind
    if state.settings.plan and not state.exchange.plan_approved and spec.effect != "read" and kind != "plan":
        return ToolResult(PLAN_FIRST, "denied")
    return subagents.objection(agent, call) if kind == "delegate" else None


def _to_prepare(state: State, spec: ToolSpec, call: CallState) -> Json | None:
    """What the shell must look at before the rules can judge the call, if anything."""
    if spec.prepares:
        return call.input
    folder = folder_to_resolve(spec, call.input, state.settings.policy)
    return None if folder is None else {"folder": folder}


def _needs_person(state: State, spec: ToolSpec, call: CallState, permission: Permission) -> Admission:
    attempts, may_have_run = call.intent.attempt, call.had_unknown_outcome
    is_repeatable = spec.effect != "write" and (call.effect != "write" or not attempts)
    if may_have_run and is_repeatable and attempts >= MAX_ATTEMPTS:
        return ToolResult(f"It was tried {attempts} times.", "unknown")
    if call.approved:
        return "cleared"
    if may_have_run and not is_repeatable:
        return ToolResult("", "unknown") if state.settings.on_unknown == "report" else "unknown_outcome"
    if spec.effect == "write" and _is_doubted(state, spec, call):
        return "unknown_outcome"
    return (traits(spec).always_asks or "policy") if permission == "ask" else "cleared"


def _is_doubted(state: State, spec: ToolSpec, call: CallState) -> bool:
    """Whether an earlier call like it may have taken effect. A command with more time is still the same command."""
    earlier = (input for name, input in state.exchange.doubted if name == call.name)
    if spec.subject == "command":
        return any(input.get("command") == call.input.get("command") for input in earlier)
    return call.input in earlier
