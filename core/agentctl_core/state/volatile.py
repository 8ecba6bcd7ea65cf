"""What dies with the process: the work that it has in flight, and how it was asked to run."""

from collections.abc import Mapping
from typing import Literal

from attrs import frozen

from agentctl_core.facts import Ending
from agentctl_core.messages import ToolCall
from agentctl_core.pieces import Metered
from agentctl_core.util.json import Json
from agentctl_core.util.mappings import EMPTY


@frozen
class Ticket:
    """Work in flight. A run waits for all of it but a timer."""

    kind: Literal["model", "prepare", "run", "recover", "check", "hook", "ask", "chore", "sleep", "timer"]
    agent: str
    subject: str = ""  # the call that it is for, if any
    hook: str = ""
    aborted: bool = False


@frozen(slots=False)
class Draft:
    """A reply as it arrives. The two texts are ropes: see `text.grow`."""

    text: tuple[str, ...] = ()
    reasoning: tuple[str, ...] = ()
    opened: Mapping[int, ToolCall] = EMPTY  # not yet detected
    native: tuple[Json, ...] = ()
    metered: Metered | None = None
    asked_at: int = 0
    first_token_ms: int | None = None


@frozen(slots=False)
class Volatile:
    active: bool = False
    seed: str = ""
    reviewer: Literal["later", "present", "nobody"] = "later"
    one_turn: bool = False
    place: str = ""
    resumed: bool = False
    patience_ms: int | None = None
    tickets: Mapping[str, Ticket] = EMPTY
    drafts: Mapping[str, Draft] = EMPTY  # by message id
    cleared: frozenset[str] = frozenset()  # calls that may start; judged afresh by each process
    preparing: frozenset[str] = frozenset()  # calls whose ticket is a `Prepare`
    turned: bool = False  # the root has completed a turn
    validated: tuple[str, str] = ("", "")  # the ticket of the last answer to be validated, and its fault
    has_warned_of_drop: bool = False
    halt: Ending | None = None  # why no further request is made
    cancelling: bool = False  # what is in flight is being stopped too
    keeps_reviews: bool = False  # though it is cancelling
