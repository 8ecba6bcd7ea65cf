"""How layers of options add up. No I/O."""

from collections.abc import Iterable

from attrs import frozen

from agentctl_core.util.json import Json
from agentctl_shell.config.table import NAMED_TABLES, RULES

# From lowest to highest. `overrides` is what a session remembers as having beaten its profile.
ORDER = ("user", "project", "session", "config", "profile", "overrides", "variables", "given")
# A session that had none of these gets none from a file that has changed since, or that another machine has.
_SETTLED_BY_SESSION = ("base_url", "agent", "system", "output_schema", "tools")


@frozen
class Layer:
    rank: str  # one of ORDER
    values: Json  # its hooks are {rank: [hook]}, so that a layer given again replaces its own and no other's


def merge(layers: Iterable[Layer]) -> tuple[Json, dict[str, str]]:
    """The values that hold, and the rank of the layer that set each last."""
    merged: Json = {}
    winners: dict[str, str] = {}
    endpoint_model = None
    for layer in sorted(layers, key=lambda layer: ORDER.index(layer.rank)):
        rank, values = layer.rank, layer.values
        if rank == "session":
            merged = {name: value for name, value in merged.items() if name not in _SETTLED_BY_SESSION}
        if "base_url" in values:
            endpoint_model = values.get("model")
        for name, value in values.items():
            if name in RULES:
                merged[name] = sorted({*merged.get(name, ()), *value})
            elif name in NAMED_TABLES or name == "hooks":
                merged[name] = merged.get(name, {}) | value
            else:
                merged[name] = value
            winners[name] = rank
    if endpoint_model and _provider(endpoint_model) != _provider(merged["model"]):
        merged.pop("base_url", None)  # it was given for one provider, and another's key must not go there
    return merged, winners


def _provider(model: str) -> str:
    return model.partition("/")[0]


def flat_hooks(by_rank: Json) -> list[Json]:
    """Lower layers' hooks first. One that a lower layer has too runs once."""
    hooks: list[Json] = []
    for rank in ORDER:
        hooks += [hook for hook in by_rank.get(rank, ()) if hook not in hooks]
    return hooks
