"""What follows a failed attempt: a repair, a retry, a compaction, another model or the end."""

from attrs import evolve

from agentctl_core.decide.model import compaction, requests, turns
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Sleep
from agentctl_core.facts import Ending, MessageStarted, ModelChanged, RequestRepaired, RetryScheduled
from agentctl_core.pieces import Failure
from agentctl_core.state import AgentState, State, Ticket
from agentctl_core.util.text import derive

FIRST_DELAY_MS = 500
MAX_DELAY_MS = 30_000
MAX_HINT_MS = 120_000  # told to wait longer than this, a run gives up and says "try later"
JITTER = 0.25
MAX_REPAIRS = 16  # with no good reply between them


def mendable(state: State, agent: AgentState, model: str, failure: Failure) -> Failure:
    """The failure, without its repair if that has been tried: a refused request is never sent again unchanged."""
    is_new = failure.repair not in state.repairs.get(model, ()) and agent.repairs < MAX_REPAIRS
    return failure if is_new else evolve(failure, repair="")


def after_failure(transition: Transition, agent: AgentState, attempt: MessageStarted, failure: Failure) -> None:
    if failure.repair:
        return transition.record(RequestRepaired(agent.id, attempt.model, failure.repair, failure))
    settings = transition.state.settings
    is_overflow = failure.kind == "context_overflow"
    may_retry = failure.retryable and not is_overflow
    delay_ms = _delay_ms(agent.failures, failure.retry_after_ms, derive(transition.volatile.seed, attempt.message_id))
    is_soon = (failure.retry_after_ms or delay_ms) <= (transition.volatile.patience_ms or MAX_HINT_MS)
    if may_retry and agent.failures <= settings.retries and is_soon:
        transition.record(RetryScheduled(agent.id, agent.failures, delay_ms, failure))
        transition.start(Sleep(requests.backoff_ticket(agent), delay_ms), Ticket("sleep", agent.id))
    elif may_retry and settings.fallback_model and settings.fallback_model != attempt.model:
        transition.record(ModelChanged(agent.id, settings.fallback_model, failure))
    elif attempt.purpose == "closing":
        turns.halt(transition, agent, Ending("limit", error=failure, limit="turns"))
    elif may_retry:
        turns.halt(transition, agent, Ending("unavailable", error=failure))
    elif not (is_overflow and compaction.can_mend_overflow(transition.state, agent)):
        turns.conclude(transition, agent, Ending("failed", error=failure))


def _delay_ms(failures: int, hint_ms: int | None, random_hex: str) -> int:
    """The server's hint or a doubling delay, spread so that runs which failed together don't return together."""
    spread = JITTER * int(random_hex[:4], 16) / 0xFFFF
    if hint_ms is not None and hint_ms > 0:
        return hint_ms + int(min(hint_ms, 4000) * spread)
    return int(min(FIRST_DELAY_MS << min(max(failures - 1, 0), 16), MAX_DELAY_MS) * (1 - spread))
