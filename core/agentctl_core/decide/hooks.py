"""Hooks: each point is a gate that a subject passes one hook at a time."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from agentctl_core.decide.transition import Move
from agentctl_core.effects import RunHook
from agentctl_core.facts import Ending, HookRan
from agentctl_core.inputs import Verdict
from agentctl_core.pieces import Failure
from agentctl_core.settings import Hook, HookPoint
from agentctl_core.state import Agent, Gate, State, Ticket, context
from agentctl_core.util.json import Json

_OPEN = Gate()


def progress(state: State, agent: Agent, on: HookPoint, call_id: str) -> tuple[Gate, Hook | None]:
    """The gate, and the hook that is next at it."""
    if not state.settings.hooks:
        return _OPEN, None
    gate = (state.gates if on in ("before_run", "after_run") else agent.gates).get(f"{on}:{call_id}", _OPEN)
    call = agent.call(call_id)
    for hook in state.settings.hooks if gate.blocked is None else ():
        is_about = not (call and hook.tools) or any(call and fnmatchcase(call.name, glob) for glob in hook.tools)
        if hook.on == on and is_about and hook.name not in gate.passed:
            return gate, hook
    return gate, None


def consult(move: Move, agent: Agent, on: HookPoint, call_id: str, payload: Callable[[], Json]) -> Gate | None:
    """The gate once every hook has had its say, and None until then."""
    gate, hook = progress(move.state, agent, on, call_id)
    if not hook:
        return gate
    name = f"hook:{agent.id}:{hook.name}:{call_id}"
    run = RunHook(name, hook, {"on": on, "agent": agent.id, **payload()})
    move.start(run, Ticket("hook", agent.id, call_id, hook.name))
    return None


def abandon(move: Move, agent: Agent) -> None:
    """A sibling can spend the budget while a hook looks at a turn. Its late verdict must not count for another."""
    for name, ticket in move.live.tickets.items():
        if (ticket.kind, ticket.agent) == ("hook", agent.id):
            move.abort(name)


def is_running(state: State, on: HookPoint) -> bool:
    running = {ticket.hook for ticket in state.live.tickets.values()}
    return any(hook.on == on and hook.name in running for hook in state.settings.hooks)


def after_model(move: Move, agent: Agent) -> Gate | None:
    def payload() -> Json:
        calls = [{"call_id": call.id, "name": call.name, "input": call.request.input} for call in agent.calls]
        return {"turn": agent.turn, "text": context.last_words(agent.context), "tool_calls": calls}

    return consult(move, agent, "after_model", "", payload)


def answered(move: Move, ticket: Ticket, verdict: Verdict) -> None:
    hook = next(each for each in move.state.settings.hooks if each.name == ticket.hook)
    blocks = hook.on != "after_run" and (verdict.action == "block" or (verdict.action == "crash" and hook.guard))
    move.record(HookRan(ticket.agent, hook.name, hook.on, ticket.subject, verdict, blocks))


def failure(on: HookPoint, reason: str) -> Ending:
    return Ending("failed", error=Failure("hook", f"A hook stopped the run at {on}: {reason}"))
