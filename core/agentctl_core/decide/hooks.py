"""Hooks: each point is a gate that a subject passes one hook at a time."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from agentctl_core.decide.transition import Transition
from agentctl_core.effects import RunHook
from agentctl_core.facts import Ending, HookRan, Reviewed
from agentctl_core.inputs import Verdict
from agentctl_core.pieces import Failure
from agentctl_core.settings import Hook, HookPoint
from agentctl_core.state import AgentState, CallState, State, Ticket, context
from agentctl_core.state.agent import HookGate
from agentctl_core.util.json import Json

_OPEN = HookGate()


def progress(state: State, agent: AgentState, on: HookPoint, call_id: str) -> tuple[HookGate, Hook | None]:
    """The gate, and the hook that is next at it."""
    if not state.settings.hooks:
        return _OPEN, None
    gates = agent.turn.gates if agent.turn and on not in ("before_run", "after_run") else state.gates
    gate = gates.get(f"{on}:{call_id}", _OPEN)
    names = _names(state, agent.call(call_id), on)
    for hook in state.settings.hooks if gate.blocked is None else ():
        is_about = not (names and hook.tools) or any(fnmatchcase(name, glob) for name in names for glob in hook.tools)
        if hook.on == on and is_about and hook.name not in gate.passed:
            return gate, hook
    return gate, None


def _names(state: State, call: CallState | None, on: HookPoint) -> tuple[str, ...]:
    """The tools whose hooks see this call. `process` gives a command's output, which must not go round those."""
    if not call:
        return ()
    spec = state.tools.get(call.name)
    shows_command = on == "after_tool" and spec and (spec.name, spec.category) == ("process", "shell")
    return (call.name, "bash") if shows_command else (call.name,)


def consult(
    transition: Transition, agent: AgentState, on: HookPoint, call_id: str, payload: Callable[[], Json]
) -> HookGate | None:
    """The gate once every hook has had its say, and None until then."""
    gate, hook = progress(transition.state, agent, on, call_id)
    if not hook:
        return gate
    name = f"hook:{agent.id}:{hook.name}:{call_id}"
    run = RunHook(name, hook, {"on": on, "agent": agent.id, **payload()})
    transition.start(run, Ticket("hook", agent.id, call_id, hook.name))
    return None


def abandon(transition: Transition, agent: AgentState) -> None:
    """A sibling can spend the budget while a hook looks at a turn. Its late verdict must not count for another."""
    for name, ticket in transition.volatile.tickets.items():
        if (ticket.kind, ticket.agent) == ("hook", agent.id):
            transition.abort(name)


def is_running(state: State, on: HookPoint) -> bool:
    running = {ticket.hook for ticket in state.volatile.tickets.values()}
    return any(hook.on == on and hook.name in running for hook in state.settings.hooks)


def after_model(transition: Transition, agent: AgentState) -> HookGate | None:
    def payload() -> Json:
        calls = [{"call_id": call.id, "name": call.name, "input": call.request.input} for call in agent.calls]
        return {"turn": agent.turns, "text": context.last_words(agent.context), "tool_calls": calls}

    return consult(transition, agent, "after_model", "", payload)


def answered(transition: Transition, ticket: Ticket, verdict: Verdict) -> None:
    hook = next(each for each in transition.state.settings.hooks if each.name == ticket.hook)
    blocks = hook.on != "after_run" and (verdict.action == "block" or (verdict.action == "crash" and hook.guard))
    call = transition.state.agents[ticket.agent].call(ticket.subject)
    if call and call.review and verdict.action == "rewrite" and verdict.input not in (None, call.input):
        transition.record(Reviewed(ticket.agent, call.id, False, "A hook changed the arguments."))
    transition.record(HookRan(ticket.agent, hook.name, hook.on, ticket.subject, verdict, blocks))


def out_of_time(transition: Transition) -> None:
    """The grace after a cancellation is over."""
    for name, ticket in transition.volatile.tickets.items():
        if ticket.kind == "hook":
            transition.abort(name)
            answered(transition, ticket, Verdict("crash", "it did not finish in the time that a stopping run has"))


def failure(on: HookPoint, reason: str) -> Ending:
    return Ending("failed", error=Failure("hook", f"A hook stopped the run at {on}: {reason}"))
