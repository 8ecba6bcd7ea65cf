"""The reference of options in docs/configuration.md. Running this file rewrites it."""

import re
from pathlib import Path

from agentctl.cli.options import default_of, flags_of
from agentctl_shell.config.table import PANELS
from agentctl_shell.config.validators import span

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"


def _row(option):
    flags = ", ".join(
        f"`{f'{flag} {option.metavar}'.strip()}`" for each in flags_of(option) for flag in each.split("/")
    )
    values = span(*option.bounds) if option.kind in ("int", "float") else ", ".join(f"`{c}`" for c in option.choices)
    meaning = option.help + ("" if option.remembered else " Not remembered.")
    trust = option.trust if option.in_files else "not in files"
    return f"| {flags} | {meaning} | {default_of(option)} | {values} | {trust} |"


def options_markdown():
    head = ["| Option | Meaning | Default | Values | Needs trust |", "|---|---|---|---|---|"]
    return "\n\n".join("\n".join([f"### {panel}", "", *head, *map(_row, options)]) for panel, options in PANELS.items())


def current_page():
    between = r"(?s)(?<=<!-- generated: options -->\n).*?(?=<!-- end -->)"
    return re.sub(between, lambda _: options_markdown() + "\n", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())
