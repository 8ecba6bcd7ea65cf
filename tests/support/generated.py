"""`make docs`: rewrites what stands between `<!-- generated: NAME -->` and `<!-- end -->`, and `Agent`'s keywords."""

import re
from importlib import import_module

from support.user import ROOT

KEYWORDS = ROOT / "agentctl/api/options.py"
SOURCES = {
    "commands": "support.reference_commands:commands_markdown",
    "options": "support.reference_options:options_markdown",
    "events": "support.reference_events:events_markdown",
    "phases": "support.diagram:diagram_markdown",
}


def refreshed(text):
    def part(found):
        module, function = SOURCES[found[2]].split(":")
        return f"{found[1]}{getattr(import_module(module), function)().rstrip()}\n"

    return re.sub(r"(?s)(<!-- generated: (\w+) -->\n).*?(?=<!-- end -->)", part, text)


def with_keywords(source):
    from support.reference_options import keywords_python

    return re.sub(r"(?s)class ReplayOptions.*?(?=\n\n\nclass RunOptions)", lambda _: keywords_python(), source)


if __name__ == "__main__":
    KEYWORDS.write_text(with_keywords(KEYWORDS.read_text()))
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(refreshed(page.read_text()))
