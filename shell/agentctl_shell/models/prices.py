"""What a reply costs: what the provider charged, else by the user's prices, else by the list of genai-prices."""

import re
from collections.abc import Callable

from attrs import frozen

from agentctl_core.pieces import Metered, Usage
from agentctl_core.util.json import Json

# At an address of the user's own, only these names are worth the fifth of a second that the list takes to load.
_FAMILIES = (
    r"(?:^|[/.])(?:claude|gpt-|chatgpt|o[134](?:-|$)|gemini|grok|deepseek|kimi|glm-|minimax|command-|qwen|llama"
    r"|(?:mi|code|dev|magi|mini)stral)"
)


@frozen(eq=False, repr=False)
class Tariff:
    cost: Callable[[Usage], float | None] | None = None
    context_window: int | None = None

    def meter(self, usage: Usage, reported: float | None = None) -> Metered:
        estimate = self.cost(usage) if self.cost else None
        return Metered(usage, estimate if reported is None else reported, self.context_window)

    def over(self, other: "Tariff") -> "Tariff":
        return Tariff(self.cost or other.cost, self.context_window or other.context_window)


def free(usage: Usage) -> float:
    return 0.0


def configured(table: Json) -> Tariff:
    window = table.get("context_window")
    if "input" not in table or "output" not in table:
        return Tariff(None, window)
    rates: dict[str, float] = {"cached_input": table["input"], "cache_write": table["input"], **table}

    def cost(usage: Usage) -> float:
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        return (
            fresh * rates["input"]
            + usage.cached_tokens * rates["cached_input"]
            + usage.cache_write_tokens * rates["cache_write"]
            + usage.output_tokens * rates["output"]
        ) / 1e6

    return Tariff(cost, window)


def is_known_family(name: str) -> bool:
    return re.search(_FAMILIES, name.lower()) is not None


def listed(name: str, seller: str | None, url: str) -> Tariff:
    """The price of whoever serves the URL; for an unknown URL, that of `seller` or the model's maker. Slow at first."""
    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    host = next((each.id for each in snapshot.providers if re.match(each.api_pattern, url)), None)
    for provider_id in (host,) if host else (seller, None):
        try:
            provider, model = snapshot.find_provider_model(name, None, provider_id, None)
            break
        except LookupError:
            continue
    else:
        return Tariff()

    def cost(usage: Usage) -> float | None:
        try:
            tokens = genai_prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cached_tokens,
                cache_write_tokens=usage.cache_write_tokens,
                output_reasoning_tokens=usage.reasoning_tokens,
            )
            return float(model.calc_price(tokens, provider).total_price)
        except ValueError:  # the provider's counts contradict each other
            return None

    # The list gives some models no price at all, which it would add up to zero.
    priced = name.endswith(":free") or cost(Usage(1000, 1000))
    return Tariff(cost if priced else None, model.context_window)
