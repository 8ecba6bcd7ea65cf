"""The options. Each is one row of `Options`, from which its flag, variable, config key, keyword and docs are made."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import attrs
from attrs import frozen

from agentctl_core.util.json import Json, loads
from agentctl_shell.config import validators
from agentctl_shell.errors import UsageError

Kind = (
    Literal["text", "script", "word", "url", "location", "choice", "bool", "int", "float", "path", "schema"]
    | Literal["texts", "names", "variables", "labels", "rules", "paths"]
)

YEAR = 365 * 24 * 3600
SECONDS = (0.001, YEAR)
TRUE, FALSE = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
REPEATABLE = ("texts", "names", "variables", "labels", "rules", "paths")
RULES = ("allow", "ask", "deny")
NAMED_TABLES = ("programs", "agents", "providers", "prices", "mcp_servers")
TABLES = (*NAMED_TABLES, "hooks")


@frozen(eq=False, repr=False)
class Option:
    panel: str  # Its heading in the docs.
    kind: Kind
    metavar: str
    help: str
    default: Any = None
    bounds: tuple[float, float] = (0, 0)
    choices: tuple[str, ...] = ()  # From the loosest to the strictest, if the option is stricter "higher".
    short: str | None = None
    # Which values only restrict a run. An untrusted project may set no others, nor may a client of `serve`.
    stricter: Literal["lower", "higher", "any"] | None = None
    inferred: bool = False  # Unset, it follows the model or another option, so no value is surely stricter.
    adds_up: bool = False  # Every layer's values count, not only the highest's.
    profile: bool = False  # A profile may set it.
    replay: bool = False  # `replay` can apply it to a recording.
    common: bool = False  # `--help` shows it first.
    remembered: bool = True
    in_files: bool = True
    name: str = ""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "AGENTCTL_" + self.name.upper()

    def check(self, value: Any, where: str) -> Any:
        if self.kind in ("int", "float"):
            return validators.number(*self.bounds, whole=self.kind == "int")(value, where)
        if self.kind == "choice":
            return validators.one_of(*self.choices)(value, where)
        if self.kind == "schema":
            return validators.schema(value, where) if isinstance(value, Mapping) else validators.path(value, where)
        return _CHECKS[self.kind](value, where)

    def parse(self, text: str, where: str) -> Any:
        """The checked value of a variable, or of a flag that is given once."""
        value: Any = text
        if self.kind in ("int", "float"):
            try:
                value = float(text)
            except ValueError:
                raise UsageError(f"{where} must be a plain number, not {validators.quoted(text)}.") from None
        elif self.kind == "bool":
            value = validators.one_of(*TRUE, *FALSE)(text.strip().lower(), where) in TRUE
        elif self.kind == "paths":
            value = [part for part in text.split(os.pathsep) if part]
        elif self.kind == "labels":
            value = [part for part in text.split(",") if part.strip()]
        elif self.kind == "rules":
            value = _split_rules(text)
        return self.check(value, where)

    def typed(self, value: Any) -> Any:
        """A checked value, which is plain JSON, as `Options` holds it."""
        if value is not None and self.kind in ("path", "paths"):
            return Path(value) if self.kind == "path" else tuple(map(Path, value))
        return tuple(value) if isinstance(value, list) else value

    def strictest(self, *values: Any) -> Any:
        """Of an option that is stricter "lower" or "higher". None sets no limit."""
        pick = min if self.stricter == "lower" else max
        return pick((each for each in values if each is not None), key=self.choices.index if self.choices else None)

    def only_restricts(self, value: Any, current: Any) -> bool:
        if self.stricter in (None, "any"):
            return self.stricter == "any"
        return not (current is None and self.inferred) and self.strictest(value, current) == value


def _split_rules(text: str) -> list[str]:
    """At line ends, and at the commas outside parentheses."""
    rules = []
    for line in text.splitlines():
        depth = start = 0
        for mark in re.finditer("[(),]", line):
            depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
            if mark[0] == "," and depth == 0:
                rules.append(line[start : mark.start()])
                start = mark.end()
        rules.append(line[start:])
    return [rule for rule in rules if rule.strip()]


_CHECKS: dict[str, validators.Check] = {
    "text": validators.text,
    "texts": validators.list_of(validators.text),
    "script": validators.script,
    "word": validators.word,
    "location": validators.word,
    "url": validators.url,
    "bool": validators.boolean,
    "names": validators.names,
    "variables": lambda value, where: [validators.variable(each, where) for each in validators.names(value, where)],
    "labels": validators.labels,
    "rules": validators.list_of(validators.rule),
    "path": validators.path,
    "paths": validators.list_of(validators.path),
}


def _row(*fields: Any, **traits: Any) -> Any:
    option = Option(*fields, **traits)
    return attrs.field(default=option.default, metadata={"option": option})


_model, _task, _tools = partial(_row, "Model"), partial(_row, "Task"), partial(_row, "Tools")
_permission, _budget, _session = partial(_row, "Permissions"), partial(_row, "Budgets"), partial(_row, "Session")


# ruff: noqa: RUF009 (each call makes an attrs field)
# fmt: off
@frozen(kw_only=True, repr=False)  # A repr would show the keys in `secrets` and in the tables.
class Options:
    """What one run was asked for, with every layer merged. A row with the name of a field of `Settings` sets it."""

    model: str | None = _model(
        "word", "PROVIDER/MODEL", "The model, or `local` for one that needs no key.",
        short="-m", profile=True, common=True)
    base_url: str | None = _model(
        "url", "URL", "Another endpoint for the model's provider; a key is then optional.")
    fallback_model: str | None = _model(
        "word", "PROVIDER/MODEL", "The model to turn to when retries run out.", profile=True)
    effort: str | None = _model(
        "choice", "LEVEL", "How hard the model reasons.",
        choices=("none", "minimal", "low", "medium", "high", "xhigh", "max"), profile=True)
    temperature: float | None = _model(
        "float", "T", "Sampling temperature; sent only if given.", bounds=(0, 2), profile=True)
    max_output_tokens: int | None = _model(
        "int", "N", "The longest single reply.", bounds=(1, 10**7), stricter="lower", inferred=True, profile=True)
    context_window: int | None = _model(
        "int", "N", "The model's window in tokens, which compaction stays within.",
        bounds=(256, 10**9), stricter="lower", inferred=True, replay=True)
    stream: bool = _model(
        "bool", "", "Stream replies, or make plain requests.", True)
    retries: int = _model(
        "int", "N", "Further attempts at one model call.", 4, (0, 1000), stricter="lower", replay=True)
    idle_timeout: float = _model(
        "float", "SECONDS", "The longest wait for the model's next event.", 300.0, SECONDS, stricter="lower")
    cache: bool = _model(
        "bool", "", "Reuse the model's reply to an identical request.", False)

    workspace: Path = _task(
        "path", "DIR", "The folder to work in, if not the current one.", short="-C", common=True, in_files=False)
    agent: str | None = _task(
        "word", "NAME", "A profile: coder, reviewer, analyst, or one that you configured.", common=True)
    system: str | None = _task(
        "text", "TEXT", "Replaces the system prompt; notes and AGENTS.md are still added.", profile=True)
    note: tuple[str, ...] = _task(
        "texts", "TEXT", "Add this to the system prompt, also for sub-agents. Repeatable.", (),
        adds_up=True, profile=True, common=True)
    until: str | None = _task(
        "script", "COMMAND", "Send the model back to work until this command exits 0.", profile=True, common=True)
    critic: str | None = _task(
        "word", "AGENT", "Send the model back to work until this profile passes its answer.", profile=True)
    until_tries: int = _task(
        "int", "N", "The failed checks after which the run exits 4.", 3, (1, 1000),
        stricter="lower", profile=True, replay=True)
    output_schema: Json | None = _task(
        "schema", "FILE", "A JSON Schema that the answer must fit.", common=True)
    output_dir: Path | None = _task(
        "path", "DIR", "Offer the artifact tools, and save the artifacts here.")

    tools: tuple[str, ...] | None = _tools(
        "names", "A,B", "Names, globs or categories to offer, or `none`. `+NAME` adds to the usual ones: files, "
        "search, shell and those that you configured.", profile=True, common=True)
    max_tools: int | None = _tools(
        "int", "N", "Offer only the N tools most relevant to the prompt.", bounds=(1, 10_000),
        stricter="lower", profile=True)
    memory: str | None = _tools(
        "word", "NAME", "Whose notes the memory tools use, if not the workspace's.", profile=True)
    embedder: str | None = _tools(
        "word", "PROVIDER/MODEL", "What searches by meaning: `local`, a provider's embedding model, or `none`. "
        "Default: local with the `memory` extra, else none.")
    mcp_config: tuple[Path, ...] = _tools(
        "paths", "FILE", "JSON with `mcpServers` to start. Repeatable.", ())
    tools_from: tuple[Path, ...] = _tools(
        "paths", "FILE.py", "Python file whose @tool functions to offer. Repeatable.", ())
    dispatch: Literal["eager", "wait", "interrupt"] = _tools(
        "choice", "MODE", "When a detected call starts.", "eager", choices=("eager", "wait", "interrupt"), replay=True)
    strategy: Literal["auto", "sequential", "parallel"] = _tools(
        "choice", "NAME", "Which calls run together; auto lets only reads.", "auto",
        choices=("auto", "sequential", "parallel"), replay=True)
    concurrency: int = _tools(
        "int", "N", "The most calls that run at once.", 8, (1, 1000), stricter="lower", replay=True)
    tool_timeout: float = _tools(
        "float", "SECONDS", "The longest tool call.", 120.0, SECONDS, stricter="lower", profile=True)

    allow: tuple[str, ...] = _permission(
        "rules", "RULE", "Run without asking: TOOL or TOOL(PATTERN). Repeatable.", (),
        adds_up=True, profile=True, replay=True, common=True)
    ask: tuple[str, ...] = _permission(
        "rules", "RULE", "Ask first; beats allow. Repeatable.", (),
        stricter="any", adds_up=True, profile=True, replay=True)
    deny: tuple[str, ...] = _permission(
        "rules", "RULE", "Never run; beats ask. Repeatable.", (),
        stricter="any", adds_up=True, profile=True, replay=True, common=True)
    reset_rules: bool = _permission(
        "bool", "", "Forget the rules that the session remembers.", False,
        replay=True, remembered=False, in_files=False)
    on_ask: Literal["pause", "deny"] = _permission(
        "choice", "ACTION", "What to do about a call that needs approval: deny refuses it, and the run goes on.",
        "pause", choices=("pause", "deny"), profile=True, replay=True)
    plan: bool = _permission(
        "bool", "", "Only read until a submitted plan is approved.", False, stricter="higher", profile=True)
    add_dir: tuple[Path, ...] = _permission(
        "paths", "DIR", "Another folder that the file tools may touch. Repeatable.", ())
    sandbox: Literal["off", "workspace", "read-only"] = _permission(
        "choice", "MODE", "Confine what bash and program tools can write.", "off",
        choices=("off", "workspace", "read-only"), stricter="higher", profile=True, common=True)
    sandbox_network: bool = _permission(
        "bool", "", "Let sandboxed commands use the network.", False, stricter="lower")
    secret: tuple[str, ...] = _permission(
        "variables", "NAME", "Redact this variable's value like a key; commands still get it. Repeatable.", (),
        adds_up=True, profile=True)
    on_unknown: Literal["ask", "report"] = _permission(
        "choice", "ACTION", "What to do about a call whose outcome a crash hid.", "ask",
        choices=("ask", "report"), replay=True)
    trust: bool = _permission(
        "bool", "", "Apply all of the project's .agentctl.toml to this session.", False,
        remembered=False, in_files=False)

    max_turns: int = _budget(
        "int", "N", "The most turns in one exchange.", 100, (1, 10**7),
        stricter="lower", profile=True, replay=True, common=True)
    token_budget: int | None = _budget(
        "int", "N", "The most tokens in one exchange.", bounds=(1, 10**12), stricter="lower", profile=True, replay=True)
    max_cost: float | None = _budget(
        "float", "USD", "The most that one exchange may cost.", bounds=(0.000001, 10**6),
        stricter="lower", profile=True, replay=True, common=True)
    timeout: float | None = _budget(
        "float", "SECONDS", "The longest that one exchange may run.", bounds=SECONDS,
        stricter="lower", profile=True, replay=True)
    deadline: float | None = _budget(
        "float", "SECONDS", "Stop each run after this long, even in the middle of a call; it can be resumed.",
        bounds=SECONDS, stricter="lower", profile=True)
    max_repeats: int | None = _budget(
        "int", "N", "The most times in a row that one call may give the same result.", bounds=(1, 10**7),
        stricter="lower", inferred=True, profile=True, replay=True)

    config: Path | None = _session(
        "path", "FILE", "A TOML file of options, tools, hooks and profiles.",
        common=True, remembered=False, in_files=False)
    store: str | None = _session(
        "location", "URL", "Where sessions are kept, if not in the state folder.", remembered=False)
    ephemeral: bool = _session(
        "bool", "", "Store nothing; the run can't pause or resume.", False, remembered=False)
    snapshot: bool | None = _session(
        "bool", "", "Keep what the run changes, for `diff` and `undo`. Default: on in a git work tree.")
    label: tuple[str, ...] = _session(
        "labels", "KEY=VALUE", "Label the session, to find it or add up its cost. Repeatable.", (),
        adds_up=True, profile=True)
    one_turn: bool = _session(
        "bool", "", "Advance one turn, then exit 7 if there is more to do.", False, remembered=False, in_files=False)

    # The tables, whose keys are in `tables.py`.
    programs: dict[str, Json]
    hooks: list[Json]
    agents: dict[str, Json]  # Only the user's, without the shipped ones.
    providers: dict[str, Json]
    prices: dict[str, Json]
    mcp_servers: dict[str, Json]  # With those of `mcp_config`, and without the disabled ones.

    # What loading them found out.
    home: Path | None
    config_files: tuple[Path, ...]  # The file tools must neither change nor create these.
    secrets: tuple[str, ...]  # The keys among the values, for the redactor.
    _remembered: bytes

    def remembered(self) -> Json:
        """What `load_options` needs to give these options again on resume. It holds no key."""
        return dict(loads(self._remembered))
# fmt: on


OPTIONS: dict[str, Option] = {
    each.name: attrs.evolve(each.metadata["option"], name=each.name) for each in attrs.fields(Options) if each.metadata
}
