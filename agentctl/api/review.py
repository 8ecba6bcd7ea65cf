"""From what an `on_review` function returns to a decision."""

from collections.abc import Callable

from agentctl.api.events import Event, as_event
from agentctl_core.decide.tools.reviews import NO_ANSWER
from agentctl_core.effects import Ask
from agentctl_core.settings import ASK_USER
from agentctl_shell.ports import Decision
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.tools.python.tool import attempt


async def review(
    on_review: Callable[[Event], object], sessions: Sessions, session: str, ask: Ask
) -> Decision | BaseException:
    """What the function raises is returned, since the run must stop in good order first."""
    is_question = ask.reason == "question"
    # An MCP server may ask too. A function that expects no questions would give its denial as the answer.
    if is_question and ASK_USER not in (await sessions.state(session)).tools:
        return Decision(False, NO_ANSWER)
    fields = {name: getattr(ask, name) for name in ("call_id", "name", "input", "reason", "preview")}
    if isinstance(answer := await attempt(on_review, as_event({"session": session, **fields})), BaseException):
        return answer
    said = answer if isinstance(answer, str) else ""
    return Decision(bool(said.strip()) if is_question else answer is True, said, by="on_review")
