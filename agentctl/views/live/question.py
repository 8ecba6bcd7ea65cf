"""What a person is shown before deciding on a call."""

import json

from rich.text import Text

from agentctl.views.live.calls import diff_line
from agentctl.views.live.page import MARGIN, Page, Rows
from agentctl.views.text.escape import exact, printable
from agentctl.views.text.phrases import brief, manner
from agentctl_core.effects import Ask
from agentctl_core.settings import SUBMIT_PLAN

DOUBT = "The outcome of this call is unknown: it may have run already. Yes runs it again."
DECLINE = "/skip"


def question(page: Page, ask: Ask, *, in_chat: bool = False) -> Rows:
    """Nothing is cut or rendered: what is left out could be the part that matters."""
    title, lines = _matter(ask)
    bar, more = Text(f"{MARGIN}│ ", "yellow"), Text(f"{MARGIN}│↪", "yellow")
    rows = page.wrap(Text(title, "bold"), Text(f"{MARGIN}? ", "bold yellow"))
    for line in lines:
        rows += (
            page.wrap(line, bar, bar)
            if ask.name == SUBMIT_PLAN or ask.reason == "question"
            else page.fold(line, bar, more)
        )
    if ask.reason == "unknown_outcome":
        rows += page.wrap(Text(DOUBT, "bold yellow"), Text(f"{MARGIN}! ", "bold yellow"))
    return rows + choices(page, ask, in_chat=in_chat)


def options_of(ask: Ask) -> list[str]:
    return [str(each) for each in ask.input.get("options") or ()]


def choices(page: Page, ask: Ask, *, in_chat: bool = False) -> Rows:
    if ask.reason == "question":
        options = options_of(ask)
        how = "Type a number or your own answer" if options else "Type your answer"
        rows = _keyed(page, {str(number): exact(each) for number, each in enumerate(options, 1)}, "")
        return rows + page.wrap(Text(f"{how}. {DECLINE} declines.", "dim"), MARGIN * 2)
    offered = {
        "y": "yes",
        "n": "no; or say what to do instead" if in_chat else "no; add a reason to tell the model why",
    }
    if ask.always:
        offered["a"] = f"always for this session: {exact(ask.always)}"
    return _keyed(page, offered, "dim")


def _keyed(page: Page, offered: dict[str, str], style: str) -> Rows:
    keys = {key: Text(f"{MARGIN * 2}{key} ", "bold cyan") for key in offered}
    return [row for key, meaning in offered.items() for row in page.wrap(Text(meaning, style), keys[key])]


def _matter(ask: Ask) -> tuple[str, list[Text]]:
    if ask.reason == "question":
        return "A question for you", _plain(str(ask.input.get("question")))
    if ask.name == "bash":
        return f"Run this command{manner(ask.input)}?", _plain(str(ask.input.get("command")))
    if ask.name == SUBMIT_PLAN:
        return "Carry out this plan?", _plain(str(ask.input.get("plan")))
    if ask.preview:
        lines = ask.preview.removesuffix("\n").split("\n")
        heads = 2 * ask.preview.startswith("--- ")
        named = [Text(printable(line), "dim") for line in lines[:heads]]
        return f"Let {brief(ask.name)} make this change?", named + [diff_line(line) for line in lines[heads:]]
    return f"Call {brief(ask.name)}?", _plain(json.dumps(ask.input, indent=2, ensure_ascii=False))


def _plain(text: str) -> list[Text]:
    return [Text(line) for line in exact(text).split("\n")]
