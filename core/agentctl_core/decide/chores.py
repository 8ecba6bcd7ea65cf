"""What a run has the shell do beside its calls: snapshots, stopping background commands, saving artifacts."""

from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Chore, ChoreKind
from agentctl_core.facts import ArtifactsSaved, BackgroundStopped, Status, Warned, WorkspaceCaptured
from agentctl_core.inputs import ChoreDone
from agentctl_core.state import ROOT, State, Ticket

_FINISHING = ("chore:stop_background", "chore:snapshot_after", "chore:save_artifacts")


def ready_for_change(transition: Transition) -> bool:
    """Whether something may change the workspace now. If a snapshot must come first, it is asked for."""
    state = transition.state
    if is_due := state.settings.snapshot and not state.chores.has_open_snapshot:
        _start(transition, "snapshot_before")
    return not is_due


def ready_to_finish(transition: Transition, status: Status) -> bool:
    """Whether the run may finish. If not, its next chore is asked for: each may change what the next one sees."""
    chores = transition.state.chores
    if chores.has_background and status not in ("paused", "yielded"):
        _start(transition, "stop_background")
    elif chores.has_open_snapshot:
        _start(transition, "snapshot_after")
    elif chores.has_unsaved_artifacts and transition.state.settings.saves_artifacts:
        transition.sync()  # No file may be ahead of the journal that it was made from.
        _start(transition, "save_artifacts")
    else:
        return True
    return False


def is_finishing(state: State) -> bool:
    return not state.volatile.tickets.keys().isdisjoint(_FINISHING)


def validation(transition: Transition, answer: str) -> str | None:
    """What the caller's own type has against the answer: "" if nothing, and None until that is known."""
    name = f"chore:validate_answer:{transition.state.messages}"
    if transition.volatile.validated[0] == name:
        return transition.volatile.validated[1]
    transition.start(Chore(name, "validate_answer", answer), Ticket("chore", ROOT, "validate_answer"))
    return None


def _start(transition: Transition, kind: ChoreKind) -> None:
    transition.start(Chore(f"chore:{kind}", kind), Ticket("chore", ROOT, kind))


def done(transition: Transition, ticket: Ticket, report: ChoreDone) -> None:
    if ticket.subject == "validate_answer":
        transition.set_volatile(validated=(report.ticket, report.error))
    elif ticket.subject == "save_artifacts":
        transition.record(ArtifactsSaved(ROOT, report.error))
    elif ticket.subject == "stop_background":
        transition.record(BackgroundStopped(ROOT))
        if report.error:
            transition.record(Warned(ROOT, "background_left", f"A background command may still run. {report.error}"))
    else:
        is_before = ticket.subject == "snapshot_before"
        transition.record(WorkspaceCaptured(ROOT, "before" if is_before else "after", report.value, report.error))
        if report.error:
            message = f"The snapshot failed, so `diff` and `undo` won't cover this run. {report.error}"
            transition.record(Warned(ROOT, "snapshot_failed", message))
