"""The one table of options. Flags, variables, config keys, keywords and the docs' reference are made from it."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal

from attrs import frozen

from agentctl_shell.config import validators
from agentctl_shell.errors import UsageError

Kind = Literal["text", "word", "url", "choice", "bool", "int", "float", "names", "rules", "path", "paths", "schema"]

YEAR = 365 * 24 * 3600
SECONDS = (0.001, YEAR)
TRUE, FALSE = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


@frozen
class Option:
    name: str
    kind: Kind
    metavar: str
    help: str
    default: Any = None
    bounds: tuple[float, float] = (0, 0)
    choices: tuple[str, ...] = ()
    short: str | None = None
    remembered: bool = True
    in_files: bool = True
    # When a project's own file needs trust to set it.
    trust: Literal["always", "to loosen", "never"] = "always"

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
        elif self.kind == "rules":
            value = _split_rules(text)
        return self.check(value, where)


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
    "word": validators.word,
    "url": validators.url,
    "bool": validators.boolean,
    "names": validators.names,
    "rules": validators.list_of(validators.rule),
    "path": validators.path,
    "paths": validators.list_of(validators.path),
}

# fmt: off
PANELS: dict[str, tuple[Option, ...]] = {
    "Model": (
        Option("model", "word", "PROVIDER/MODEL", "The model, or `local` for one that needs no key.", short="-m"),
        Option("base_url", "url", "URL", "Another endpoint for the model's provider; a key is then optional."),
        Option("fallback_model", "word", "PROVIDER/MODEL", "The model to turn to when retries run out."),
        Option("effort", "choice", "LEVEL", "How hard the model reasons.",
               choices=("none", "minimal", "low", "medium", "high", "xhigh", "max"), trust="never"),
        Option("temperature", "float", "T", "Sampling temperature; sent only if given.", bounds=(0, 2), trust="never"),
        Option("max_output_tokens", "int", "N", "The longest single reply.", bounds=(1, 10**7), trust="to loosen"),
        Option("context_window", "int", "N", "The model's window in tokens, which compaction stays within.",
               bounds=(256, 10**9), trust="to loosen"),
        Option("stream", "bool", "", "Stream replies, or make plain requests.", True, trust="never"),
        Option("retries", "int", "N", "Further attempts at one model call.", 4, (0, 1000), trust="to loosen"),
        Option("idle_timeout", "float", "SECONDS", "The longest wait for the model's next event.", 300.0, SECONDS,
               trust="to loosen"),
        Option("cache", "bool", "", "Reuse the model's reply to an identical request.", False),
    ),
    "Task": (
        Option("workspace", "path", "DIR", "The folder to work in, if not the current one.", short="-C",
               in_files=False),
        Option("agent", "word", "NAME", "A profile: coder, reviewer, analyst, or one that you configured."),
        Option("system", "text", "TEXT", "Replaces the system prompt; AGENTS.md is still added.", trust="never"),
        Option("output_schema", "schema", "FILE", "A JSON Schema that the answer must fit."),
        Option("output_dir", "path", "DIR", "Offer the artifact tools, and save the artifacts here."),
    ),
    "Tools": (
        Option("tools", "names", "A,B", "Names, globs or categories to offer, or `none`. Otherwise: files, search, "
               "shell and those that you configured."),
        Option("max_tools", "int", "N", "Offer only the N tools most relevant to the prompt.", bounds=(1, 10_000),
               trust="to loosen"),
        Option("mcp_config", "paths", "FILE", "JSON with `mcpServers` to start. Repeatable.", ()),
        Option("tools_from", "paths", "FILE.py", "Python file whose @tool functions to offer. Repeatable.", ()),
        Option("dispatch", "choice", "MODE", "When a detected call starts.", "eager",
               choices=("eager", "wait", "interrupt"), trust="never"),
        Option("strategy", "choice", "NAME", "Which calls run together; auto lets only reads.", "auto",
               choices=("auto", "sequential", "parallel")),
        Option("concurrency", "int", "N", "The most calls that run at once.", 8, (1, 1000), trust="to loosen"),
        Option("tool_timeout", "float", "SECONDS", "The longest tool call.", 120.0, SECONDS, trust="to loosen"),
    ),
    "Permissions": (
        Option("allow", "rules", "RULE", "Run without asking: TOOL or TOOL(PATTERN). Repeatable.", ()),
        Option("ask", "rules", "RULE", "Ask first; beats allow. Repeatable.", (), trust="never"),
        Option("deny", "rules", "RULE", "Never run; beats ask. Repeatable.", (), trust="never"),
        Option("reset_rules", "bool", "", "Forget the rules that the session remembers.", False,
               remembered=False, in_files=False),
        Option("plan", "bool", "", "Only read until a submitted plan is approved.", False, trust="to loosen"),
        Option("add_dir", "paths", "DIR", "Another folder that the file tools may touch. Repeatable.", ()),
        Option("sandbox", "choice", "MODE", "Confine what bash and program tools can write.", "off",
               choices=("off", "workspace", "read-only"), trust="to loosen"),
        Option("sandbox_network", "bool", "", "Let sandboxed commands use the network.", False),
        Option("on_unknown", "choice", "ACTION", "What to do about a call whose outcome a crash hid.", "ask",
               choices=("ask", "report")),
        Option("trust", "bool", "", "Apply all of the project's .agentctl.toml to this session.", False,
               remembered=False, in_files=False),
    ),
    "Budgets": (
        Option("max_turns", "int", "N", "The most turns in one exchange.", 100, (1, 10**7), trust="to loosen"),
        Option("token_budget", "int", "N", "The most tokens in one exchange.", bounds=(1, 10**12), trust="to loosen"),
        Option("max_cost", "float", "USD", "The most that one exchange may cost.", bounds=(0.000001, 10**6),
               trust="to loosen"),
        Option("timeout", "float", "SECONDS", "The longest that one exchange may run.", bounds=SECONDS,
               trust="to loosen"),
        Option("max_repeats", "int", "N", "The most times in a row that one call may give the same result.",
               bounds=(1, 10**7)),
    ),
    "Session": (
        Option("config", "path", "FILE", "A TOML file of options, tools, hooks and profiles.",
               remembered=False, in_files=False),
        Option("store", "word", "URL", "Where sessions are kept, if not in the state folder.", remembered=False),
        Option("ephemeral", "bool", "", "Store nothing; the run can't pause or resume.", False, remembered=False),
        Option("one_turn", "bool", "", "Advance one turn, then exit 7 if there is more to do.", False,
               remembered=False, in_files=False),
    ),
}
# fmt: on

OPTIONS = {option.name: option for panel in PANELS.values() for option in panel}
RULES = ("allow", "ask", "deny")
NAMED_TABLES = ("programs", "agents", "providers", "prices", "mcp_servers")
TABLES = (*NAMED_TABLES, "hooks")
