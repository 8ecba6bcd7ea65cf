"""What the facts of runs, exchanges, hooks and sub-agents do to the state."""

from collections.abc import Mapping

from attrs import evolve

from agentctl_core import facts as f
from agentctl_core.apply.calls import with_review
from agentctl_core.apply.conversation import with_checks
from agentctl_core.apply.update import Appliers, find_call, open_turn, with_agent, with_call, with_turn
from agentctl_core.messages import Prompt
from agentctl_core.state import ROOT, AgentState, State, context
from agentctl_core.state.agent import HookGate, Repetition
from agentctl_core.state.call import Held, Running
from agentctl_core.state.context import Context
from agentctl_core.state.session import Exchange
from agentctl_core.util.mappings import EMPTY, without

REMEMBERED_LETTERS = 256

# Only a running process records these, so the time up to them is running time.
_TIMED = {
    *(f.MessageStarted, f.MessageCompleted, f.ToolStarted, f.ToolCompleted, f.ReviewRequested),
    *(f.CheckCompleted, f.HandedOver, f.RunFinished),
}


def count_time(state: State, fact: f.Fact, at: int) -> State:
    """The time that a person takes to decide is not the run's."""
    is_timed = type(fact) in _TIMED
    if (is_timed or type(fact) is f.Reviewed) and state.waits_only_for_a_person():
        return evolve(state, clock=at)
    if not is_timed or at == state.clock:
        return state
    running_ms = state.exchange.running_ms + max(at - state.clock, 0)
    return evolve(state, clock=at, exchange=evolve(state.exchange, running_ms=running_ms))


def _configured(state: State, fact: f.Configured, at: int) -> State:
    old, new = state.settings, fact.settings
    for agent in state.agents.values():
        shown = agent.context
        if (old.system, old.tools, old.agents) != (new.system, new.tools, new.agents):
            shown = context.unsigned(shown)
        if old.model != new.model:
            shown = evolve(shown, window=None, ceiling=None)
        state = with_agent(state, evolve(agent, context=shown))
    tools = {spec.name: spec for spec in new.tools}
    return evolve(state, settings=new, tools=tools, granted=() if fact.reset_rules else state.granted)


def _run_started(state: State, fact: f.RunStarted, at: int) -> State:
    for agent in state.agents.values():
        shown = evolve(agent.context, overflows=0)
        state = with_agent(state, evolve(agent, context=shown, fallback=None, failures=0, broken_streams=0, repairs=0))
    if state.finished and state.root.ending and state.root.ending.status != "completed":
        state = with_agent(state, evolve(state.root, ending=None))  # it was reported; resuming tries again
    chores = evolve(state.chores, has_unsaved_artifacts=bool(state.artifacts), save_error="")
    return evolve(state, finished=None, clock=at, gates=EMPTY, chores=chores)


def _run_finished(state: State, fact: f.RunFinished, at: int) -> State:
    return evolve(state, finished=fact)


def _forked(state: State, fact: f.Forked, at: int) -> State:
    """Snapshots and background commands stay with the parent."""
    return evolve(state, chores=evolve(state.chores, has_open_snapshot=False, has_background=False))


def _phase_changed(state: State, fact: f.PhaseChanged, at: int) -> State:
    if "after_run:" in state.gates:  # the run goes on after all, so those hooks must hear of its real end
        state = evolve(state, gates=without(state.gates, "after_run:"))
    return with_agent(state, evolve(state.agents[fact.agent], phase=fact.phase))


def _concluded(state: State, fact: f.Concluded, at: int) -> State:
    agent = state.agents[fact.agent]
    shown = agent.context if fact.ending.status == "completed" else context.set_aside(agent.context)
    return with_agent(state, evolve(agent, ending=fact.ending, context=shown, notes=()))


def _message_queued(state: State, fact: f.MessageQueued, at: int) -> State:
    if fact.letter:
        state = evolve(state, letters=(*state.letters[1 - REMEMBERED_LETTERS :], fact.letter))
    # Whatever the model kept doing, it now has a reason to do something else.
    root = evolve(state.root, queue=(*state.root.queue, fact.prompt), repetition=Repetition())
    if not fact.opens_exchange:
        return with_agent(state, root)
    for child in state.agents.values():
        state = with_agent(state, evolve(child, superseded=True))
    # The model may not have heard of an unknown outcome yet, unless it has answered since.
    doubted = () if root.ending and root.ending.status == "completed" else state.exchange.doubted
    exchange, shown = Exchange(fact.prompt, doubted=doubted), evolve(root.context, task=fact.prompt)
    root = evolve(root, context=shown, ending=None, superseded=root.turn is not None, notes=())
    return evolve(with_agent(state, root), exchange=exchange, opening=state.opening or fact.prompt)


def _hook_ran(state: State, fact: f.HookRan, at: int) -> State:
    def past(gates: Mapping[str, HookGate]) -> Mapping[str, HookGate]:
        name = f"{fact.on}:{fact.subject}"
        passed = (*gates.get(name, HookGate()).passed, fact.hook)
        return {**gates, name: HookGate(passed, verdict.reason if fact.blocks else None)}

    agent, verdict = state.agents[fact.agent], fact.verdict
    if fact.on in ("before_run", "after_run"):
        return evolve(state, gates=past(state.gates))
    turn = open_turn(agent)
    state = with_turn(state, agent, evolve(turn, gates=past(turn.gates)))
    if verdict.action != "rewrite" or not (call := agent.call(fact.subject)):
        return state
    if fact.on == "before_tool" and verdict.input not in (None, call.input):
        # An approval is bound to the arguments that were shown.
        rewritten = evolve(with_review(call, None), input=verdict.input or {}, preparation=None, approved=False)
        return with_call(state, agent.id, rewritten)
    if fact.on == "after_tool" and isinstance(held := call.progress, Held) and verdict.output is not None:
        result = evolve(held.result, output=verdict.output, images=())
        return with_call(state, agent.id, evolve(call, progress=evolve(held, result=result)))
    return state


def _child_spawned(state: State, fact: f.ChildSpawned, at: int) -> State:
    parent, task = state.agents[fact.agent], Prompt(fact.task)
    parent, checks = evolve(parent, children=parent.children + 1), open_turn(parent).checks
    profiles, is_critic = (*parent.profiles, fact.profile), checks.running is not None
    child = AgentState(fact.child, profiles, is_critic, context=Context(task=task), queue=(task,))
    state = with_agent(with_agent(state, parent), child)
    if is_critic:
        return with_checks(state, parent, evolve(checks, critic=child.id))
    return with_call(state, parent.id, evolve(find_call(state, parent.id, fact.call_id), progress=Running(child.id)))


def _child_finished(state: State, fact: f.ChildFinished, at: int) -> State:
    return state if fact.child == ROOT else evolve(state, agents=without(state.agents, fact.child))


def _artifact_changed(state: State, fact: f.ArtifactChanged, at: int) -> State:
    artifacts = {**state.artifacts, fact.artifact["artifact_id"]: fact.artifact}
    return evolve(state, artifacts=artifacts, chores=evolve(state.chores, has_unsaved_artifacts=True))


def _artifacts_saved(state: State, fact: f.ArtifactsSaved, at: int) -> State:
    return evolve(state, chores=evolve(state.chores, has_unsaved_artifacts=False, save_error=fact.error))


def _workspace_captured(state: State, fact: f.WorkspaceCaptured, at: int) -> State:
    return evolve(state, chores=evolve(state.chores, has_open_snapshot=fact.label == "before"))


def _background_stopped(state: State, fact: f.BackgroundStopped, at: int) -> State:
    return evolve(state, chores=evolve(state.chores, has_background=False))


APPLIERS: Appliers = {
    f.Configured: _configured,
    f.RunStarted: _run_started,
    f.RunFinished: _run_finished,
    f.Forked: _forked,
    f.PhaseChanged: _phase_changed,
    f.Concluded: _concluded,
    f.MessageQueued: _message_queued,
    f.HookRan: _hook_ran,
    f.ChildSpawned: _child_spawned,
    f.ChildFinished: _child_finished,
    f.ArtifactChanged: _artifact_changed,
    f.ArtifactsSaved: _artifacts_saved,
    f.WorkspaceCaptured: _workspace_captured,
    f.BackgroundStopped: _background_stopped,
}
