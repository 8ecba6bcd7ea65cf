"""What the facts of runs, exchanges, hooks and sub-agents do to the state."""

from attrs import evolve

from agentctl_core import facts as f
from agentctl_core.apply.update import Appliers, find_call, with_agent, with_call
from agentctl_core.messages import Prompt
from agentctl_core.state import EMPTY, ROOT, AgentState, Context, Exchange, HookGate, State, context

REMEMBERED_LETTERS = 256


def _configured(state: State, fact: f.Configured, at: int) -> State:
    old, new = state.settings, fact.settings
    for agent in state.agents.values():
        shown = agent.context
        if (old.system, old.tools, old.agents) != (new.system, new.tools, new.agents):
            shown = context.without_native(shown)
        if old.model != new.model:
            shown = evolve(shown, window=None, ceiling=None)
        state = with_agent(state, evolve(agent, context=shown))
    tools = {spec.name: spec for spec in new.tools}
    return evolve(state, settings=new, tools=tools, granted=() if fact.reset_rules else state.granted)


def _run_started(state: State, fact: f.RunStarted, at: int) -> State:
    for agent in state.agents.values():
        shown = evolve(agent.context, overflows=0)
        state = with_agent(state, evolve(agent, context=shown, fallback=None, failures=0, broken_streams=0))
    if state.finished and state.root.ending and state.root.ending.status != "completed":
        state = with_agent(state, evolve(state.root, ending=None))  # it was reported; resuming tries again
    return evolve(state, finished=None, clock=at, gates=EMPTY)


def _run_finished(state: State, fact: f.RunFinished, at: int) -> State:
    return evolve(state, finished=fact)


def _phase_changed(state: State, fact: f.PhaseChanged, at: int) -> State:
    if "after_run:" in state.gates:  # the run goes on after all, so those hooks must hear of its real end
        state = evolve(state, gates={name: gate for name, gate in state.gates.items() if name != "after_run:"})
    return with_agent(state, evolve(state.agents[fact.agent], phase=fact.phase))


def _concluded(state: State, fact: f.Concluded, at: int) -> State:
    agent = state.agents[fact.agent]
    shown = agent.context if fact.ending.status == "completed" else context.set_aside(agent.context)
    return with_agent(state, evolve(agent, ending=fact.ending, context=shown, notes=()))


def _message_queued(state: State, fact: f.MessageQueued, at: int) -> State:
    if fact.letter:
        state = evolve(state, letters=(*state.letters[1 - REMEMBERED_LETTERS :], fact.letter))
    root = evolve(state.root, queue=(*state.root.queue, fact.prompt))
    if not fact.opens_exchange:
        return with_agent(state, root)
    for child in state.agents.values():
        state = with_agent(state, evolve(child, superseded=True))
    # The model may not have heard of an unknown outcome yet, unless it has answered since.
    doubted = () if root.ending and root.ending.status == "completed" else state.exchange.doubted
    exchange, shown = Exchange(fact.prompt, doubted=doubted), evolve(root.context, task=fact.prompt)
    root = evolve(root, context=shown, ending=None, superseded=root.turn_open, notes=(), last_round=(), repeats=0)
    return evolve(with_agent(state, root), exchange=exchange, opening=state.opening or fact.prompt)


def _hook_ran(state: State, fact: f.HookRan, at: int) -> State:
    agent, name, verdict = state.agents[fact.agent], f"{fact.on}:{fact.subject}", fact.verdict
    of_run = fact.on in ("before_run", "after_run")
    gates = state.gates if of_run else agent.gates
    gate = HookGate((*gates.get(name, HookGate()).passed, fact.hook), verdict.reason if fact.blocks else None)
    if of_run:
        return evolve(state, gates={**gates, name: gate})
    state = with_agent(state, evolve(agent, gates={**gates, name: gate}))
    call = agent.call(fact.subject) if verdict.action == "rewrite" else None
    if call and fact.on == "before_tool" and verdict.input not in (None, call.input):
        # An approval is bound to the arguments that were shown.
        rewritten = evolve(call, input=verdict.input or {}, preparation=None, review=None, approved=False)
        return with_call(state, agent.id, rewritten)
    if call and call.result and fact.on == "after_tool" and verdict.output is not None:
        return with_call(state, agent.id, evolve(call, result=evolve(call.result, output=verdict.output, images=())))
    return state


def _child_spawned(state: State, fact: f.ChildSpawned, at: int) -> State:
    parent, task = state.agents[fact.agent], Prompt(fact.task)
    child = AgentState(fact.child, (*parent.profiles, fact.profile), context=Context(task=task), queue=(task,))
    state = with_agent(with_agent(state, evolve(parent, children=parent.children + 1)), child)
    return with_call(state, parent.id, evolve(find_call(state, parent.id, fact.call_id), child=child.id))


def _child_finished(state: State, fact: f.ChildFinished, at: int) -> State:
    agents = {id: agent for id, agent in state.agents.items() if id == ROOT or id != fact.child}
    return evolve(state, agents=agents)


def _artifact_changed(state: State, fact: f.ArtifactChanged, at: int) -> State:
    return evolve(state, artifacts={**state.artifacts, fact.artifact["artifact_id"]: fact.artifact})


APPLIERS: Appliers = {
    f.Configured: _configured,
    f.RunStarted: _run_started,
    f.RunFinished: _run_finished,
    f.PhaseChanged: _phase_changed,
    f.Concluded: _concluded,
    f.MessageQueued: _message_queued,
    f.HookRan: _hook_ran,
    f.ChildSpawned: _child_spawned,
    f.ChildFinished: _child_finished,
    f.ArtifactChanged: _artifact_changed,
}
