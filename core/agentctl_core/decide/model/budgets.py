"""Budgets, checked before each request and shared by the whole tree."""

from agentctl_core.decide import profiles
from agentctl_core.facts import Limit
from agentctl_core.settings import Settings
from agentctl_core.state import ROOT, AgentState, State

MIN_REPEATS = 10
WARN_AT_REPEATS = 8


def max_repeats(settings: Settings) -> int:
    """By default a quarter of the turns may go to polling: who grants many turns expects long waits."""
    return settings.max_repeats or max(MIN_REPEATS, settings.max_turns // 4)


def needs_repeat_warning(settings: Settings, agent: AgentState) -> bool:
    return "repeats" not in agent.notes and agent.repetition.count >= max(
        2, min(WARN_AT_REPEATS, max_repeats(settings) // 2)
    )


def exhausted(state: State, agent: AgentState, at: int) -> Limit | None:
    """The budget that forbids another request. Turns come last: that limit alone gets a closing answer."""
    settings, spent = state.settings, state.exchange
    if settings.token_budget is not None and spent.tokens >= settings.token_budget:
        return "tokens"
    if settings.max_cost is not None and (spent.cost_usd is None or spent.cost_usd >= settings.max_cost):
        return "cost"
    if settings.timeout is not None and spent.running_ms + max(at - state.clock, 0) >= settings.timeout * 1000:
        return "time"
    if agent.id == ROOT and (settings.until or settings.critic) and spent.failed_checks >= settings.until_tries:
        return "until"
    if agent.repetition.count >= max(max_repeats(settings), 2):  # A call that was made once has not repeated.
        return "repeats"
    if spent.turns + state.turns_in_flight() >= settings.max_turns:
        return "turns"
    own = profiles.profile(state, agent.profiles[-1]).max_turns if agent.profiles else None
    return "turns" if own is not None and agent.turns - bool(agent.turn) >= own else None
