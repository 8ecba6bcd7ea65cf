"""The two parts of a rule: the tools that it names, and its pattern."""

from functools import lru_cache

from agentctl_core.util import globs


def split(rule: str) -> tuple[str, str | None]:
    tool, opened, rest = rule.strip().partition("(")
    return tool.strip(), rest.removesuffix(")").strip() if opened else None


@lru_cache(maxsize=1024)
def binding(rules: tuple[str, ...], name: str, searches: bool = False) -> tuple[str | None, ...]:
    """The patterns of the rules that bind this tool. None is a rule without one."""
    return tuple(
        pattern
        for tool, pattern in map(split, rules)
        if globs.matches_text(tool, name) or (tool == "read" and pattern and searches)
    )
