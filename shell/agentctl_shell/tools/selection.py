"""What the words that name tools stand for: in `--tools`, in rules and in hooks. No I/O."""

import fnmatch
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.config import validators
from agentctl_shell.config.validators import is_near, letters
from agentctl_shell.errors import UsageError

BUILT_IN_CATEGORIES = ("files", "search", "shell", "artifacts")
# Built-in tools that exist only in a run that selects them, by category.
ON_REQUEST = {"web": ("fetch",), "ask": ("ask_user",), "memory": ("remember", "recall", "forget")}
NAME_WEIGHT = 3  # A word of the prompt in a tool's name counts as this many in its description.
MAX_RANKED_PROMPT = 20_000  # characters
_FILLER = "a an and are as at be by for from in is it me my of on or that the this to with you"


def split(wanted: Sequence[str] | None) -> tuple[list[str] | None, list[str]]:
    """The words that choose the tools, or None for the usual ones, and the words that `+` adds to those."""
    added = [word[1:] for word in wanted or () if word.startswith("+")]
    chosen = [word for word in wanted or () if not word.startswith("+")]
    return None if wanted is None or (added and not chosen) else chosen, added


def words(wanted: Sequence[str] | None) -> list[str]:
    return [word.removeprefix("+") for word in wanted or ()]


def requests(wanted: Sequence[str] | None, category: str) -> bool:
    """Whether these words select a tool of a category in ON_REQUEST."""
    return any(word == category or fnmatch.filter(ON_REQUEST[category], word) for word in words(wanted))


def servers_to_start(wanted: Sequence[str] | None, servers: Json) -> Json:
    """Those of which a tool may be selected. Only a server that has started can tell its tools' names."""
    if split(wanted)[0] is None:
        return servers
    return {name: each for name, each in servers.items() if any(_may_be_of(name, word) for word in words(wanted))}


def select(wanted: Sequence[str], catalog: Sequence[ToolSpec], absent: Collection[str], where: str) -> list[ToolSpec]:
    """The tools that names, globs, categories or MCP servers' names stand for, in the catalog's order.

    It is no mistake to name the tools of an `absent` server, or those on request that this run hasn't requested.
    """
    if "none" in wanted:
        if len(wanted) > 1:
            raise UsageError(f"{where}: `none` can't be combined with other tools.")
        return []
    chosen: set[str] = set()
    for word in wanted:
        matched = {spec.name for spec in catalog if matches(word, spec)}
        may_be_empty = any(_may_be_of(name, word) for name in absent if word == name or word.startswith("mcp"))
        if not (matched or may_be_empty or any(requests([word], category) for category in ON_REQUEST)):
            categories = [*(spec.category for spec in catalog if spec.category), *ON_REQUEST]
            known = [*dict.fromkeys([*categories, *absent, *(spec.name for spec in catalog)]), "none"]
            hints = dict.fromkeys([validators.advice(word, known), validators.choices(known)])
            raise UsageError(f"{where}: no tool or category matches {validators.quoted(word)}. {' '.join(hints)}")
        chosen |= matched
    if "bash" in chosen:  # A command in the background is of no use without the tool that reads it.
        chosen |= {spec.name for spec in catalog if (spec.name, spec.category) == ("process", "shell")}
    return [spec for spec in catalog if spec.name in chosen]


def prefix(server: str) -> str:
    return f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__"


def matches(word: str, spec: ToolSpec) -> bool:
    if any(mark in word for mark in "*?["):
        return fnmatch.fnmatchcase(spec.name, word)
    return word in (spec.name, spec.category) or (spec.name.startswith("mcp__") and spec.name.startswith(prefix(word)))


def _may_be_of(server: str, word: str) -> bool:
    start, *rest = re.split(r"[*?\[]", word, maxsplit=1)
    could_begin_so = start.startswith(prefix(server)) or (bool(rest) and prefix(server).startswith(start))
    return could_begin_so or word == "mcp" or prefix(word) == prefix(server)


def most_relevant(tools: Sequence[ToolSpec], limit: int, prompt: str, kept: Collection[str]) -> list[ToolSpec]:
    """Those `kept` from before, then those that share the rarest words with the prompt. Ties go by order."""
    asked = _stems(prompt[:MAX_RANKED_PROMPT])
    in_name = [_stems(spec.name) & asked for spec in tools]
    anywhere = [_stems(f"{spec.name} {spec.category} {spec.description}") & asked for spec in tools]
    spread = Counter(word for stems in anywhere for word in stems)

    def rank(index: int) -> tuple[bool, float]:
        weights = (
            math.log(1 + len(tools) / spread[word]) * (NAME_WEIGHT if word in in_name[index] else 1)
            for word in anywhere[index]
        )
        return tools[index].name not in kept, -math.fsum(weights)  # fsum is the same in any order

    return [tools[index] for index in sorted(sorted(range(len(tools)), key=rank)[:limit])]


def _stems(text: str) -> set[str]:
    found = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    return {re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word) for word in set(found).difference(_FILLER.split())}


def check_catalog(catalog: Sequence[ToolSpec], reserved: Collection[str]) -> None:
    seen: set[str] = set()
    for spec in catalog:
        validators.portable_name(spec.name, "A tool's name")
        if spec.name in seen or spec.name in reserved:
            raise UsageError(f"Two tools are named `{spec.name}`, counting agentctl's own. Rename yours.")
        seen.add(spec.name)


def check_guard(word: str, catalog: Sequence[ToolSpec], where: str) -> None:
    """A rule or hook that misses its tool guards nothing. But shared config may name tools that this run lacks."""
    names = [spec.name for spec in catalog] + [name for each in ON_REQUEST.values() for name in each]
    if fnmatch.filter(names, word):
        return
    server = word.removeprefix("mcp__")
    if meant := [spec.name for spec in catalog if matches(word, spec) or spec.name.startswith(prefix(server))]:
        raise UsageError(f"{where} names tools, and {validators.quoted(word)} is a group. {validators.choices(meant)}")
    if word in ON_REQUEST:
        raise UsageError(f"{where} names tools, and `{word}` is a group. {validators.choices([*ON_REQUEST[word]])}")
    if close := next((name for name in names if _nearly_names(word, name)), None):
        other = "" if "*" in word else f" For another tool that this run lacks, write {validators.quoted(word + '*')}."
        raise UsageError(f"{where} names {validators.quoted(word)}, which is no tool. Did you mean `{close}`?{other}")


def _nearly_names(word: str, name: str) -> bool:
    *server, own_name = name.split("__", 2) if name.startswith("mcp__") else [name]
    if "*" not in word:
        return is_near(word, name) or letters(word) == letters(own_name)
    of_server = word.endswith("__*") and bool(server) and is_near(word, "".join(server))
    return of_server or fnmatch.fnmatchcase(name.lower().replace("-", "_"), word.lower().replace("-", "_"))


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
