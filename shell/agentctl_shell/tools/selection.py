"""Which tools a model is offered. No I/O."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase

from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.config import validators
from agentctl_shell.errors import UsageError

BUILT_IN_CATEGORIES = ("files", "search", "shell", "artifacts")
NAME_WEIGHT = 3  # a word of the prompt in a tool's name counts as this many in its description
TYPO_LIKENESS = 0.75
MAX_RANKED_PROMPT = 20_000  # characters
_FILLER = "a an and are as at be by for from in is it me my of on or that the this to with you"


def select(wanted: Sequence[str], catalog: Sequence[ToolSpec], servers: Json, where: str) -> list[ToolSpec]:
    """The tools that names, globs, categories or MCP servers' names stand for, in the catalog's order."""
    if "none" in wanted:
        if len(wanted) > 1:
            raise UsageError(f"{where}: `none` can't be combined with other tools.")
        return []
    chosen: set[str] = set()
    for word in wanted:
        matched = {spec.name for spec in catalog if _matches(word, spec)}
        if not matched and not _may_be_empty(word, servers):
            known = [*(spec.category for spec in catalog if spec.category), *servers, *(s.name for s in catalog)]
            known = [*dict.fromkeys(known), "none"]
            hints = dict.fromkeys([validators.advice(word, known), validators.choices(known)])
            raise UsageError(f"{where}: no tool or category matches {validators.quoted(word)}. {' '.join(hints)}")
        chosen |= matched
    return [spec for spec in catalog if spec.name in chosen]


def _prefix(server: str) -> str:
    return f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__"


def _matches(word: str, spec: ToolSpec) -> bool:
    if word in (spec.name, spec.category):
        return True
    is_glob = any(mark in word for mark in "*?[")
    return fnmatchcase(spec.name, word) if is_glob else spec.name.startswith("mcp__") and _is_of(word, spec.name)


def _is_of(server: str, tool: str) -> bool:
    return tool.startswith(_prefix(server))


def _may_be_empty(word: str, servers: Json) -> bool:
    """An optional server that didn't start has no tools, and naming them is no mistake."""
    optional = (name for name, server in servers.items() if server.get("optional"))
    return word in servers or any(word in ("mcp", "mcp__*") or _is_of(name, word) for name in optional)


def most_relevant(tools: Sequence[ToolSpec], limit: int, prompt: str, kept: Collection[str]) -> list[ToolSpec]:
    """Those `kept` from before, then those that share the rarest words with the prompt. Ties go by order."""
    asked = _words(prompt[:MAX_RANKED_PROMPT])
    in_name = [_words(spec.name) & asked for spec in tools]
    anywhere = [_words(f"{spec.name} {spec.category} {spec.description}") & asked for spec in tools]
    spread = Counter(word for words in anywhere for word in words)

    def rank(index: int) -> tuple[bool, float]:
        weights = (
            math.log(1 + len(tools) / spread[word]) * (NAME_WEIGHT if word in in_name[index] else 1)
            for word in anywhere[index]
        )
        return tools[index].name not in kept, -math.fsum(weights)  # fsum is the same in any order

    return [tools[index] for index in sorted(sorted(range(len(tools)), key=rank)[:limit])]


def _words(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    return {re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word) for word in set(words).difference(_FILLER.split())}


def check_catalog(catalog: Sequence[ToolSpec], reserved: Collection[str]) -> None:
    seen: set[str] = set()
    for spec in catalog:
        validators.portable_name(spec.name, "A tool's name")
        if spec.name in seen or spec.name in reserved:
            raise UsageError(f"Two tools are named `{spec.name}`, counting agentctl's own. Rename yours.")
        seen.add(spec.name)


def check_guards(rules: Sequence[str], catalog: Sequence[ToolSpec], notify: Callable[[str], None]) -> None:
    """A deny or ask rule that misses its tool guards nothing. But other runs may have tools that this one lacks."""
    names = [spec.name for spec in catalog]
    for tool in dict.fromkeys(rule.partition("(")[0].strip() for rule in rules):
        if tool in names or "*" in tool:
            continue
        if meant := [spec.name for spec in catalog if _matches(tool, spec)]:
            raise UsageError(
                f"A rule names tools, and {validators.quoted(tool)} is a group. {validators.choices(meant)}"
            )
        if close := validators.likely_meant(tool, names, TYPO_LIKENESS):
            notify(f"A rule names {validators.quoted(tool)}, which is no tool here. Did you mean `{close}`?")


def with_valid_schemas(tools: Sequence[ToolSpec], notify: Callable[[str], None]) -> list[ToolSpec]:
    """A fault in the user's own tool is an error. One in an MCP server's, which they can't mend, costs that tool."""
    valid = []
    for spec in tools:
        try:
            if spec.category not in (*BUILT_IN_CATEGORIES, "agents"):
                validators.schema(spec.schema, f"The schema of the tool `{spec.name}`")
        except UsageError as error:
            if spec.category != "mcp":
                raise
            notify(f"Left out a tool. {error}")
        else:
            valid.append(spec)
    return valid
