"""Whether a call may run: its arguments, the rules, the hooks, and last a person."""

from typing import Literal

from agentctl_core.decide import hooks, profiles
from agentctl_core.decide.model import turns
from agentctl_core.decide.tools import results, reviews, subagents
from agentctl_core.decide.transition import Move
from agentctl_core.effects import Prepare
from agentctl_core.facts import ReviewReason
from agentctl_core.messages import Result
from agentctl_core.permissions.rules import Ruling
from agentctl_core.settings import DELEGATE, SUBMIT_PLAN, ToolSpec
from agentctl_core.state import Agent, Call, State, Ticket
from agentctl_core.util.json_schema import violations

MAX_ATTEMPTS = 5  # of a call that is safe to repeat, whose outcome keeps getting lost

SUPERSEDED = "The user sent a new message instead, so this call did not run."
PLAN_FIRST = f"Only read-only tools may run until a plan is approved. Call {SUBMIT_PLAN} first."

Screened = Literal["waiting", "cleared"] | ReviewReason | Result


def is_screened(state: State, agent: Agent) -> bool:
    gate, hook = hooks.progress(state, agent, "after_model", "")
    is_past_hooks = state.live.cancelling or (hook is None and gate.blocked is None)
    return is_past_hooks and not any(_is_unscreened(state, call) and not call.review for call in agent.calls)


def _is_unscreened(state: State, call: Call) -> bool:
    return call.stage == "pending" and call.id not in state.live.cleared


def screen_turn(move: Move, agent: Agent) -> None:
    """Screen every call of a closed turn, and then request all its reviews together."""
    if agent.phase == "paused" and not _passes_after_model(move, agent):
        return
    verdicts = [(call, screen(move, agent, call)) for call in agent.calls if _is_unscreened(move.state, call)]
    if all(verdict != "waiting" for _, verdict in verdicts):
        questions = [(call, why) for call, why in verdicts if why == "policy" or why == "unknown_outcome"]
        reviews.request(move, agent, questions)


def _passes_after_model(move: Move, agent: Agent) -> bool:
    gate = hooks.after_model(move, agent)
    if gate and gate.blocked is not None:
        for call in agent.calls:
            if call.stage != "done":
                results.complete(move, agent, call, Result(f"A hook blocked this reply: {gate.blocked}", "denied"))
        turns.conclude(move, agent, hooks.failure("after_model", gate.blocked))
    return gate is not None and gate.blocked is None


def screen(move: Move, agent: Agent, call: Call) -> Screened:
    verdict = _examine(move, agent, call)
    if isinstance(verdict, Result):
        reviews.withdraw(move, agent, call, approved=False, reason=verdict.output)
        results.refuse(move, agent, call, verdict)
    elif verdict == "cleared":
        reviews.withdraw(move, agent, call, approved=True, reason="A rule now allows it.")
        move.set_live(cleared=move.live.cleared | {call.id})
    return verdict


def _examine(move: Move, agent: Agent, call: Call) -> Screened:
    state = move.state
    if agent.superseded and not call.approved:
        return Result(SUPERSEDED, "denied" if call.review else "cancelled")
    if (preparing := f"prepare:{call.id}") in state.live.tickets:
        return "waiting"
    if not (spec := profiles.tool(state, agent, call.name)):
        offered = ", ".join(each.name for each in profiles.tools(state, agent)) or "none"
        return Result(f"There is no tool named {call.name!r}. The tools are: {offered}.", "invalid")
    if objection := _objection(state, agent, spec, call):
        return objection
    if spec.prepares and not call.preparation:
        move.start(Prepare(preparing, call.name, call.input), Ticket("prepare", agent.id, call.id))
        return "waiting"
    if call.preparation and call.preparation.refusal:
        return call.preparation.refusal
    if (permission := profiles.permission(state, agent, spec, call)) == "deny":
        return Result("A permission rule denies this call.", "denied")
    payload = {"call_id": call.id, "name": call.name, "input": call.input}
    if not (gate := hooks.consult(move, agent, "before_tool", call.id, lambda: payload)):
        return "waiting"
    if gate.blocked is not None:
        return Result(f"A hook blocked this call: {gate.blocked}", "denied")
    return _needs_person(state, spec, call, permission)


def _objection(state: State, agent: Agent, spec: ToolSpec, call: Call) -> Result | None:
    if call.request.input is None:
        return Result(f"The arguments are not a JSON object: {call.problem}", "invalid")
    if problem := violations(spec.schema, call.input):
        return Result(f"Invalid arguments: {problem}", "invalid")
    if state.settings.plan and not state.exchange.plan_approved and spec.effect != "read" and spec.name != SUBMIT_PLAN:
        return Result(PLAN_FIRST, "denied")
    return subagents.objection(agent, call) if spec.name == DELEGATE else None


def _needs_person(state: State, spec: ToolSpec, call: Call, permission: Ruling) -> Screened:
    is_repeatable = spec.effect != "write" and (call.effect != "write" or not call.attempt)
    if call.lost and is_repeatable and call.attempt >= MAX_ATTEMPTS:
        return Result(f"It was tried {call.attempt} times.", "unknown")
    if call.approved:
        return "cleared"
    if call.lost and not is_repeatable:
        return Result("", "unknown") if state.settings.on_unknown == "report" else "unknown_outcome"
    if spec.effect == "write" and (call.name, call.input) in state.exchange.doubted:
        return "unknown_outcome"
    return "policy" if permission == "ask" else "cleared"
