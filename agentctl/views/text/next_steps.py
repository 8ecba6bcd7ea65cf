"""What a person needs to know when a run has not completed: why, and the exact commands to go on."""

import shlex

from agentctl.views.text.escape import exact, one_line, printable
from agentctl_core.state import CallState, State
from agentctl_core.util.json import Json, dumps

_LIMITS = {
    "turns": ("The turn limit was reached", "--max-turns N"),
    "tokens": ("The token budget ran out", "--token-budget N"),
    "cost": ("The cost budget ran out, or a reply had no price", "--max-cost USD"),
    "time": ("The time limit was reached", "--timeout S"),
    "output": ("The reply was cut at the output limit", "--max-output-tokens N"),
    "repeats": ("The model kept making the same call with the same result", "--max-repeats N"),
}
_STATUSES = {"cancelled": "Cancelled.", "yielded": "There is more to do.", "paused": "A decision is awaited."}


def cause(finished: Json) -> str:
    """Why the run ended, where its status alone doesn't tell."""
    if finished["limit"] in _LIMITS:
        return f"{_LIMITS[finished['limit']][0]}."
    if error := finished["error"]:
        return f"Error ({error['kind']}): {printable(error['message'])}"
    return f"The model refused. {printable(finished['text'])}".strip() if finished["status"] == "refused" else ""


def explain(finished: Json, state: State, *, options: str, resumable: bool, announced: bool = False) -> list[str]:
    """`options` are those that the next command needs to find the session. `announced`: the status was shown."""
    status, session = finished["status"], finished["session"]
    if status == "completed":
        return []
    why = cause(finished) or ("" if status == "cancelled" and announced else _STATUSES.get(status, ""))
    lines = [why] if why else []
    if not resumable:
        return lines
    if not (status in ("paused", "cancelled") and state.reviews()):
        _, raised = _LIMITS.get(finished["limit"], ("", ""))
        return [*lines, f"To go on: {_resume_command(session, options, raised)}"]
    for call, review in state.reviews():
        doubt = " It may have run already: its outcome is unknown." if review.reason == "unknown_outcome" else ""
        target = " ".join(filter(None, (options, session, *(["--"] if call.id[0] == "-" else []), _word(call.id))))
        lines += [f"\n  {_describe(call)}{doubt}", f"    agentctl approve {target}", f"    agentctl deny {target}"]
    return lines


def _resume_command(session: str, *options: str) -> str:
    return " ".join(filter(None, ("agentctl resume", session, *options)))


def _describe(call: CallState) -> str:
    """A command is shown whole: what is cut off could be the part that matters."""
    if call.name == "bash":
        return "bash: " + exact(call.input["command"]).replace("\n", "\n        ")
    return f"{call.name}: {one_line(exact(dumps(call.input).decode()), 2000)}"


def _word(text: str) -> str:
    return shlex.quote(text) if text.isprintable() else "$'" + "".join(f"\\x{byte:02x}" for byte in text.encode()) + "'"
