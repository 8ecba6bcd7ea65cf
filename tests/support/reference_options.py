"""The reference of options in docs/configuration.md, and the typed keywords in agentctl/api/options.py."""

from agentctl.cli.options import default_of, flags_of
from agentctl.evals.settings import LIVE_OPTIONS
from agentctl_shell.config.options import NAMED_TABLES, OPTIONS
from agentctl_shell.config.validators import span

_TRUST = {None: "always", "any": "never", "lower": "to loosen", "higher": "to loosen"}
_TYPES = {
    **dict.fromkeys(("text", "script", "word", "url"), "str"),
    **dict.fromkeys(("texts", "names", "variables", "rules"), "Sequence[str]"),
    **dict.fromkeys(("path", "location"), "FilePath"),
    "labels": "Mapping[str, str] | Sequence[str]",
    "paths": "FilePath | Sequence[FilePath]",
}


def _row(option):
    flags = ", ".join(
        f"`{f'{flag} {option.metavar}'.strip()}`" for each in flags_of(option) for flag in each.split("/")
    )
    values = span(*option.bounds) if option.kind in ("int", "float") else ", ".join(f"`{c}`" for c in option.choices)
    meaning = option.help + ("" if option.remembered else " Not remembered.")
    trust = _TRUST[option.stricter] if option.in_files else "not in files"
    return f"| {flags} | {meaning} | {default_of(option)} | {values} | {trust} |"


def options_markdown():
    panels = {}
    for option in OPTIONS.values():
        head = [f"### {option.panel}", "", "| Option | Meaning | Default | Values | Needs trust |", "|---" * 5 + "|"]
        panels.setdefault(option.panel, head).append(_row(option))
    return "\n\n".join("\n".join(lines) for lines in panels.values())


def _keyword(option):
    choices = ", ".join(f'"{choice}"' for choice in option.choices)
    if option.name == "model":
        return "    model: str | Script | None"
    kind = f"Literal[{choices}]" if choices else _TYPES.get(option.kind, option.kind)
    return f"    {option.name}: {kind}{' | None' if option.default is None else ''}"


def keywords_python():
    """`Agent` declares `tools`, `hooks` and `output_schema` itself, since they take functions and types too."""
    elsewhere = (*LIVE_OPTIONS, "tools", "output_schema")
    lines = [
        "class ReplayOptions(TypedDict, total=False):",
        '    """The options that `replay` takes too."""\n',
        *(_keyword(option) for option in OPTIONS.values() if option.replay),
        "\n\nclass LiveOptions(ReplayOptions, total=False):",
        '    """And those that it takes with `live=True`."""\n',
        *(_keyword(OPTIONS[name]) for name in LIVE_OPTIONS),
        "\n\nclass AgentOptions(LiveOptions, total=False):",
        '    """The options of `agentctl run`. docs/configuration.md describes each."""\n',
        *(_keyword(option) for option in OPTIONS.values() if not option.replay and option.name not in elsewhere),
        *(f"    {name}: Tables" for name in NAMED_TABLES),
    ]
    return "\n".join(lines)
