"""What a person needs to know when a run has not completed: why, and the exact commands to go on."""

import shlex

from agentctl.views.text.escape import exact, one_line, printable
from agentctl.views.text.phrases import brief, counted, manner
from agentctl_core.state import CallState, State
from agentctl_core.util.json import Json, dumps

# What a limit is called, and the option that raises it. A deadline starts afresh with each command.
_LIMITS = {
    "turns": ("The turn limit was reached", "--max-turns N"),
    "tokens": ("The token budget ran out", "--token-budget N"),
    "cost": ("The cost budget ran out", "--max-cost USD"),
    "time": ("The time limit was reached", "--timeout S"),
    "output": ("The reply was cut at the output limit", "--max-output-tokens N"),
    "repeats": ("The model kept making the same call with the same result", "--max-repeats N"),
    "until": ("The answer never passed its check", "--until-tries N"),
    "deadline": ("The deadline passed", ""),
}
_STATUSES = {"cancelled": "Cancelled.", "yielded": "There is more to do.", "paused": "A decision is awaited."}
_SIGNALS = {"sigint": "Ctrl-C", "sigterm": "SIGTERM", "sighup": "a closed terminal", "sigpipe": "a closed stdout"}


def cause(finished: Json, state: State | None = None) -> str:
    """Why the run ended, where its status alone doesn't tell. With the state, a limit has its amounts."""
    if (limit := finished["limit"]) in _LIMITS:
        if state and _has_no_price(limit, state):
            return "A reply had no price, so --max-cost can't be kept. Set [prices] in config, and send a new message."
        return ": ".join(filter(None, (_LIMITS[limit][0], _amounts(limit, state) if state else ""))) + "."
    if error := finished["error"]:
        return f"Error ({error['kind']}): {printable(error['message'])}"
    return f"The model refused. {printable(finished['text'])}".strip() if finished["status"] == "refused" else ""


def _has_no_price(limit: str | None, state: State) -> bool:
    return limit == "cost" and state.exchange.cost_usd is None


def _amounts(limit: str, state: State) -> str:
    settings, spent = state.settings, state.exchange
    match limit:
        case "turns":
            return f"{counted(settings.max_turns, 'turn')} for one message"
        case "tokens" if settings.token_budget:
            return f"used {spent.tokens:,} of {settings.token_budget:,}"
        case "cost" if settings.max_cost:
            return f"spent {_money(spent.cost_usd or 0)} of {_money(settings.max_cost)}"
        case "time" if settings.timeout:
            return f"ran for {spent.running_ms / 1000:,.1f} s of {settings.timeout:g} s"
        case "output" if settings.max_output_tokens:
            return counted(settings.max_output_tokens, "token")
        case "repeats" if state.root.repetition.count:
            return counted(state.root.repetition.count, "time")
        case "until":
            checks = " or ".join(f"`{brief(each)}`" for each in (settings.until, settings.critic) if each)
            return f"{checks} failed {counted(spent.failed_checks, 'time')}"
        case "deadline" if settings.deadline:
            return f"{settings.deadline:g} s for one command"
    return ""


def _money(usd: float) -> str:
    """Rounded to cents, what was spent would look the same as the budget."""
    whole, _, fraction = f"{usd:,.6f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def explain(finished: Json, state: State, *, options: str, resumable: bool, announced: bool = False) -> list[str]:
    """`options` are those that the next command needs to find the session. `announced`: the status was shown."""
    status, session, limit = finished["status"], finished["session"], finished["limit"]
    if status == "completed":
        return []
    why = cause(finished, state) or ("" if status == "cancelled" and announced else _status(status, state))
    lines = [why] if why else []
    if not resumable:
        return lines
    if (status in ("paused", "cancelled") or limit == "deadline") and state.reviews():
        return [*lines, *waiting_calls(session, state, options)]
    if _is_failed_tool_step(finished, state):
        return [*lines, "To make the call again, repeat the `agentctl flow` command."]
    raised = "MESSAGE" if _has_no_price(limit, state) else _LIMITS.get(limit, ("", ""))[1]
    return [*lines, f"To go on: {_resume_command(session, options, raised)}"]


def _is_failed_tool_step(finished: Json, state: State) -> bool:
    """No model is there to try something else, so `resume` would only report the same failure."""
    is_tool_step = state.settings.model == "call" and "flow" in (state.settings.options or {}).get("labels", {})
    return is_tool_step and (finished["error"] or {}).get("kind") == "output"


def _status(status: str, state: State) -> str:
    if status == "paused" and state.reviews() and all(each.reason == "question" for _, each in state.reviews()):
        return "An answer is awaited."
    signal = _SIGNALS.get((state.finished and state.finished.ending.cause) or "")
    return f"Cancelled by {signal}." if status == "cancelled" and signal else _STATUSES.get(status, "")


def explain_unfinished(session: str, status: str, state: State, options: str) -> list[str]:
    """For a session whose last run has no end: it is running, is queued, or was interrupted."""
    if status != "interrupted":
        return waiting_calls(session, state, options)
    steps = waiting_calls(session, state, options) or [f"To go on: {_resume_command(session, options)}"]
    return ["Its process stopped before the run was over.", *steps]


def waiting_calls(session: str, state: State, options: str) -> list[str]:
    lines = []
    for call, review in state.reviews():
        found, word = " ".join(filter(None, (options, session))), _word(call.id)
        target = f"{found} {'-- ' * (call.id[0] == '-')}{word}"
        if review.reason == "question":
            lines += [f"\n  {_question(call)}", f"    agentctl answer {found} --call {word} TEXT"]
        else:
            doubt = " It may have run already: its outcome is unknown." * (review.reason == "unknown_outcome")
            lines += [f"\n  {_describe(call)}{doubt}", f"    agentctl approve {target}"]
        lines.append(f"    agentctl deny {target}")
    return lines


def _question(call: CallState) -> str:
    choices = "".join(f"\n- {each}" for each in call.input.get("options") or ())
    return exact(f"Question: {call.input['question']}{choices}").replace("\n", "\n  | ")


def _resume_command(session: str, *options: str) -> str:
    return " ".join(filter(None, ("agentctl resume", session, *options)))


def _describe(call: CallState) -> str:
    """A command is shown whole: what is cut off could be the part that matters."""
    if call.name == "bash":
        return f"bash{manner(call.input)}: " + exact(call.input["command"]).replace("\n", "\n        ")
    return f"{call.name}: {one_line(exact(dumps(call.input).decode()), 2000)}"


def _word(text: str) -> str:
    return shlex.quote(text) if text.isprintable() else "$'" + "".join(f"\\x{byte:02x}" for byte in text.encode()) + "'"
