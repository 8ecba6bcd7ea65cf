"""What an index holds of a session or a note."""

from collections.abc import Iterator
from typing import Literal

from attrs import define, field, frozen

from agentctl_core import facts as f
from agentctl_core.journal.format import Entry, numbered
from agentctl_core.pieces import Usage
from agentctl_shell.memory.notes import scope_of

# `work` is all that happened between a message and its answer: calls, their results, and what sub-agents said.
Speaker = Literal["user", "model", "work"]

# What these tools were told or gave back is left out, or a forgotten note would be found again in a session.
MEMORY_TOOLS = ("remember", "recall", "forget")


@frozen
class Text:
    seq: int
    at: int
    speaker: Speaker
    text: str


@frozen
class Charge:
    """What one reply used."""

    at: int
    model: str
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


@define
class Document:
    name: str
    stamp: str = ""  # While its source shows the same stamp, it need not be read again. An empty one says nothing.
    version: str = ""  # It changes with the content.
    updated: int = 0
    scope: str = ""
    labels: dict[str, str] = field(factory=dict)
    problem: str = ""  # Why only a part could be read.
    texts: list[Text] = field(factory=list)
    charges: list[Charge] = field(factory=list)


class Gatherer:
    """Fills a session's document from its journal, entry by entry."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._models: dict[str, str] = {}  # By the id of an open message.

    def add(self, entry: Entry) -> None:
        document, at = self._document, entry.input.at
        document.updated = at
        for fact in entry.facts:
            match fact:
                case f.Configured(settings=settings):
                    options = settings.options or {}
                    document.scope = scope_of(options.get("memory_name"), settings.workspace)
                    document.labels = options.get("labels", {})
                case f.Forked():
                    document.charges.clear()  # The parent has paid for these.
                case f.MessageStarted():
                    self._models[fact.message_id] = fact.model
                case f.MessageCompleted():
                    document.charges += _charges(fact, self._models.pop(fact.message_id, fact.reply.model), at)
        for seq, fact in numbered(entry):
            if said := _said(fact):
                document.texts.append(Text(seq, at, "work" if fact.agent else said[0], said[1]))


def _charges(fact: f.MessageCompleted, model: str, at: int) -> Iterator[Charge]:
    """A reply whose server told no usage has a cost all the same, and it is unknown."""
    if fact.metered or fact.stop not in ("error", "cancelled"):
        usage, cost = (fact.metered.usage, fact.metered.cost_usd) if fact.metered else (Usage(), None)
        yield Charge(at, model, usage.input_tokens, usage.output_tokens, cost)


def _said(fact: f.Fact) -> tuple[Speaker, str] | None:
    match fact:
        case f.UserSaid(prompt=prompt):
            return "user", "\n".join([prompt.text, *(f"{each.name} {each.text}" for each in prompt.images)])
        case f.MessageCompleted(failure=None):
            return "model", fact.reply.text
        case f.CallDetected(call=call) if call.name not in MEMORY_TOOLS:
            return "work", " ".join([call.name, *_values(call.input)])
        case f.ToolCompleted() if fact.name not in MEMORY_TOOLS:
            return "work", fact.result.output
        case f.CheckCompleted():
            return "work", fact.output
        case f.RunFinished(ending=ending) if ending.error:
            return "work", ending.error.message
    return None


def _values(value: object) -> Iterator[str]:
    """As JSON, a line end would become an `n` that sticks to the next word."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    else:
        yield str(value)
