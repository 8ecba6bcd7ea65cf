"""A tool call of the open turn. It is pending, running, held or done, and each stage has only what exists by then."""

from typing import ClassVar

from attrs import frozen

from agentctl_core.facts import ReviewReason
from agentctl_core.inputs import Preparation
from agentctl_core.messages import ToolCall, ToolResult
from agentctl_core.settings import ToolEffect
from agentctl_core.util.json import Json


@frozen
class Review:
    seq: int
    reason: ReviewReason


@frozen
class Pending:
    name: ClassVar[str] = "pending"
    review: Review | None = None  # It awaits this decision.
    unstarted: bool = False  # Its last intent was never acted on, and may be issued again.


@frozen
class Running:
    name: ClassVar[str] = "running"
    child: str | None = None  # This sub-agent carries it out.


@frozen
class Held:
    """It has a result, which waits for the end of the stream or for hooks."""

    name: ClassVar[str] = "held"
    result: ToolResult
    ran: bool  # The result is the tool's own, not a refusal.
    duration_ms: int = 0
    cached: bool = False


@frozen
class Done:
    name: ClassVar[str] = "done"
    result: ToolResult


Progress = Pending | Running | Held | Done


@frozen
class Intent:
    """The latest start of a call. The default stands for none."""

    attempt: int = 0
    effect: ToolEffect = "write"
    place: str = ""
    at: int = 0


@frozen(slots=False)
class CallState:
    request: ToolCall
    key: str
    input: Json  # It runs with this: the request's, or what a hook or a reviewer made of that.
    problem: str = ""  # Why its arguments are malformed.
    progress: Progress = Pending()
    preparation: Preparation | None = None
    intent: Intent = Intent()
    approved: bool = False
    corrected: bool = False  # A reviewer gave it other arguments.
    had_unknown_outcome: bool = False

    @property
    def id(self) -> str:
        return self.request.id

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def stage(self) -> str:
        return self.progress.name

    @property
    def path(self) -> str | None:
        return self.preparation.path if self.preparation else None

    @property
    def review(self) -> Review | None:
        return self.progress.review if isinstance(self.progress, Pending) else None

    @property
    def result(self) -> ToolResult | None:
        return self.progress.result if isinstance(self.progress, Held | Done) else None

    @property
    def effect(self) -> ToolEffect:
        """As its tool declared it when the call last started."""
        return self.intent.effect

    @property
    def child(self) -> str | None:
        return self.progress.child if isinstance(self.progress, Running) else None

    @property
    def is_executing(self) -> bool:
        """Whether the shell, and not a sub-agent, is carrying it out."""
        return isinstance(self.progress, Running) and not self.progress.child
