"""Circuit breakers, rate limits and the cache of read results."""

from collections.abc import Mapping

from attrs import evolve, frozen

from agentctl_core.messages import ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.state.call import CallState
from agentctl_core.util.json import Json, dumps
from agentctl_core.util.mappings import EMPTY

BREAKER_FAILURES = 5
BREAKER_PAUSE_MS = 30_000
RATE_WINDOW_MS = 60_000
MAX_CACHED = 64


@frozen
class Health:
    """How the tools have fared."""

    failures: Mapping[str, tuple[int, int]] = EMPTY  # breaker: failures in a row, time of the last
    starts: Mapping[str, tuple[int, ...]] = EMPTY  # tool: times of its latest starts
    cache: Mapping[bytes, tuple[int, ToolResult]] = EMPTY  # call: expiry, result
    written_at: int = -1  # when a call that may change the world last completed


def _cache_key(spec: ToolSpec, input: Json) -> bytes:
    return dumps([spec.name, input], sort_keys=True)


def after_start(health: Health, spec: ToolSpec, at: int) -> Health:
    if spec.rate_limit:
        starts = (*health.starts.get(spec.name, ()), at)[-spec.rate_limit :]
        health = evolve(health, starts={**health.starts, spec.name: starts})
    return health


def after_result(health: Health, spec: ToolSpec, call: CallState, result: ToolResult, at: int) -> Health:
    if spec.breaker and result.outcome in ("ok", "error", "timeout", "unknown"):
        failures = health.failures.get(spec.breaker, (0, 0))[0] + 1 if result.is_error and not result.answered else 0
        health = evolve(health, failures={**health.failures, spec.breaker: (failures, at)})
    if spec.effect != "read":
        return evolve(health, cache=EMPTY, written_at=at)
    if spec.cache_seconds and not result.is_error and call.intent.at > health.written_at:
        entry = (_cache_key(spec, call.input), (at + int(spec.cache_seconds * 1000), result))
        return evolve(health, cache=dict([*health.cache.items(), entry][-MAX_CACHED:]))
    return health


def cached(health: Health, spec: ToolSpec, input: Json, at: int) -> ToolResult | None:
    entry = health.cache.get(_cache_key(spec, input)) if spec.cache_seconds else None
    return entry[1] if entry and at < entry[0] else None


def broken_for_ms(health: Health, spec: ToolSpec, at: int) -> int:
    """How much longer the tool's breaker stays open. After that, calls try it again."""
    failures, last = health.failures.get(spec.breaker or "", (0, 0))
    return min(max(last + BREAKER_PAUSE_MS - at, 0), BREAKER_PAUSE_MS) if failures >= BREAKER_FAILURES else 0


def throttled_for_ms(health: Health, spec: ToolSpec, at: int) -> int:
    starts = health.starts.get(spec.name, ())
    if not spec.rate_limit or len(starts) < spec.rate_limit or at < starts[-1]:  # a clock set back holds nothing up
        return 0
    return max(starts[-spec.rate_limit] + RATE_WINDOW_MS - at, 0)
