"""What happens between runs: whether a request starts a session, continues it, repeats its end, or is refused.

`step` decides all that happens inside a run. But a session outlives its processes, and whoever comes next, be it a cron
job that repeats its command, a person who approves a call or a worker with an old job, first has to learn what the
request means for the session as it is stored. Those decisions are here, as functions of the stored state, so that every
front end makes them alike. The shell holds the session's lease while it asks, so the answers stay true.
"""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from attrs import frozen

from agentctl_core.decide.tools.reviews import objection_to_correction
from agentctl_core.facts import MessageQueued, RunStarted
from agentctl_core.inputs import Amend, Begin, Cancel, Decide, Letter
from agentctl_core.journal.format import Entry, numbered
from agentctl_core.state import State
from agentctl_core.util.json import Json

Intent = Literal["start", "resume", "decide", "cancel"]

MAX_UNDELIVERED_STEERS = 200
MAX_PROVIDER_WAITS = 200  # for one submission, which bounds its workflow's history
SHORTEST_WAIT_S = 1
FIRST_WAIT_S, LONGEST_WAIT_S = 15, 600  # when the provider names no time

# The options that an answer was checked against, and what a person calls them.
_CHECKS = {"output_schema": "output schema", "until": "--until", "critic": "--critic"}


@frozen
class Refusal:
    reason: str
    remedy: Literal["show", "answer"] = "show"  # the command that helps


@frozen
class Outline:
    """What a journal tells of its runs that the state does not keep."""

    run_started: int = 0  # the seq at which the latest run began
    exchanges: int = 0  # a steer that comes as a run is ending still belongs to that run, and is not counted

    def including(self, entry: Entry) -> "Outline":
        if not isinstance(entry.input, Begin | Amend):
            return self
        started = next((seq for seq, fact in numbered(entry) if isinstance(fact, RunStarted)), self.run_started)
        opens = any(isinstance(fact, MessageQueued) and fact.opens_exchange for fact in entry.facts)
        return Outline(started, self.exchanges + opens)


def is_settled(intent: Intent, state: State, *, has_message: bool = False, has_letters: bool = False) -> bool:
    """Whether the answer to a request is the way that the last run ended."""
    if not state.finished:
        return False
    status, was_cancelled = state.finished.ending.status, state.finished.ending.cause == "cancel"
    match intent:
        case "start":  # A signal may be the machine's doing, but `cancel` was meant.
            return status in ("completed", "refused") or was_cancelled
        case "resume":
            return status == "completed" and not has_message and not has_letters
        case "cancel":
            return not has_message and (status in ("completed", "refused", "failed") or was_cancelled)
        case "decide":
            return False


def other_start(began: Json, asked: Json) -> list[str]:
    """How the options of a repeated `run --id` would make it another job. Limits and rules would not."""
    differs = {
        "workspace": began.get("workspace") != asked.get("workspace"),
        "system prompt": _instructions(began) != _instructions(asked),
        # With no model named, the one that was chosen from the keys at hand stays.
        "model": bool(began.get("model") and asked.get("model")) and began["model"] != asked["model"],
    }
    return [name for name, is_other in differs.items() if is_other] + other_checks(began, asked)


def other_checks(answered: Json, asked: Json) -> list[str]:
    """What a stored answer was never checked against."""
    return [word for name, word in _CHECKS.items() if _chosen(answered, name) != _chosen(asked, name)]


def _instructions(options: Json) -> tuple[object, ...]:
    own = _chosen(options, "system")
    return own or options.get("agent"), tuple(_chosen(options, "note") or ())


def _chosen(options: Json, name: str) -> Json | None:
    """A session remembers its profile by name, and not the values that came from it."""
    profile = options.get("agents", {}).get(options.get("agent"), {})
    value: Json | None = options.get(name, profile.get(name))
    return value


def decisions(
    state: State,
    at: int,
    *,
    approved: bool,
    call_ids: Sequence[str] = (),
    every: bool = False,
    reason: str = "",
    input: Json | None = None,
) -> tuple[Decide, ...] | Refusal:
    """A person's decision as letters, each bound to the review that is open now. An approval answers no question."""
    waiting = {call.id: review for call, review in state.reviews()}
    reviews = {id: review for id, review in waiting.items() if not approved or review.reason != "question"}
    listed = ", ".join(reviews)
    if not waiting:
        return Refusal("No call awaits a decision.")
    if not reviews or any(each in waiting and each not in reviews for each in call_ids):
        return Refusal("A question needs an answer, not an approval.", "answer")
    if unknown := [each for each in call_ids if each not in reviews]:
        return Refusal(f"No call {unknown[0]!r} awaits a decision. These do: {listed}.")
    if not call_ids and not every and len(reviews) > 1:
        return Refusal(f"Name the calls, or give --all. These await a decision: {listed}.")
    chosen = list(dict.fromkeys(call_ids))
    if every or not chosen:
        usual = (id for id, review in reviews.items() if not approved or review.reason != "unknown_outcome")
        chosen += [id for id in usual if id not in chosen]
    if not chosen:
        return Refusal(f"A call whose outcome is unknown runs again only if it is approved by its id: {listed}.")
    if input is not None:
        if len(chosen) > 1 or not approved:
            return Refusal(f"Another input is for one approved call. Name one of these: {listed}.")
        if objection := objection_to_correction(state, chosen[0], input):
            return Refusal(objection)
    return tuple(Decide(at, id, reviews[id].seq, approved, reason, input=input) for id in chosen)


def answer(state: State, at: int, text: str, call_ids: Sequence[str] = ()) -> tuple[Decide, ...] | Refusal:
    """A person's answer to one open question, as a letter."""
    questions = {call.id: review for call, review in state.reviews() if review.reason == "question"}
    listed, chosen = ", ".join(questions), list(call_ids or questions)
    if not questions:
        return Refusal("No question awaits an answer.")
    if unknown := [each for each in chosen if each not in questions]:
        return Refusal(f"No question {unknown[0]!r} awaits an answer. These do: {listed}.")
    if len(chosen) > 1:
        return Refusal(f"Name the question's call. These await an answer: {listed}.")
    if not text.strip():
        return Refusal("The answer is empty. Give one, or deny the call to decline.")
    return (Decide(at, chosen[0], questions[chosen[0]].seq, True, text),)


def took_effect(sent: Iterable[Decide], event: Json) -> dict[str, bool]:
    """For the decision whose review this event closes, whether it went that way. Only the first such event counts."""
    if event["type"] not in ("tool_reviewed", "tool_review_requested"):
        return {}
    closed = (each for each in sent if each.call_id == event["call_id"] and each.review < event["seq"])
    return {each.call_id: event.get("approved") == each.approved for each in closed}


def opening_letters(state: State, own: Sequence[Letter], waiting: Sequence[Letter]) -> tuple[Letter, ...]:
    """The letters that a run begins with.

    Its own decisions come first, so an unread one gives way to them. A cancellation that came too late for one run is
    not meant for the next.
    """
    fresh = [each for each in waiting if not (isinstance(each, Cancel) and state.finished)]
    decided = [each for each in own if isinstance(each, Decide)]
    return (*decided, *fresh, *(each for each in own if not isinstance(each, Decide)))


def room_for_steers(state: State) -> int:
    """The rest stay in the inbox, whose own limit then tells their sender."""
    return max(MAX_UNDELIVERED_STEERS - len(state.root.queue), 0)


def seconds_left(state: State, asked_at: int, at: int) -> float | None:
    """Until the deadline of a run that was asked for at that time, if it has one."""
    deadline = state.settings.deadline
    return None if deadline is None else max(deadline - (at - asked_at) / 1000, 0)


def can_hand_over(state: State) -> bool:
    """Whether a process on any host can go on from here with no unknown outcome."""
    return not (state.is_changing() or state.volatile.cancelling)


def may_be_copy(remembered: Json, store: str, *, is_folder: bool) -> bool:
    """Whether the session may have last run in another store. Its workspace would then be that of the original.

    An earlier release didn't note the store, and nothing tells a folder from its copy.
    """
    return bool(remembered.get("store_location", None if is_folder else store) != store)


def work_to_find(state: State, letters: Iterable[Letter], workspace: str) -> Mapping[str, str | None]:
    """If an approved call is to run in another workspace, the files that the session changed.

    Each is given by its relative path, with the digest that it had before, which shows a copy that lacks the change.
    """
    old = state.settings.workspace
    calls = (call for agent in state.agents.values() for call in agent.calls)
    is_approved = any(call.approved and not call.result for call in calls)
    if workspace == old or not (is_approved or any(isinstance(each, Decide) and each.approved for each in letters)):
        return {}
    inside = posixpath.join(old, "")
    changed = {path: before for path, (before, after) in state.written.items() if before != after}
    return {path.removeprefix(inside): before for path, before in changed.items() if old and path.startswith(inside)}


def provider_wait_s(finished: Json, waits: int, left_s: float) -> float:
    """How long until a worker tries the provider again, or 0 if the run's ending stands."""
    if finished["status"] != "unavailable" or waits >= MAX_PROVIDER_WAITS:
        return 0
    if (hint_ms := (finished["error"] or {}).get("retry_after_ms")) is None:
        return float(min(FIRST_WAIT_S << min(waits, 16), LONGEST_WAIT_S, max(left_s, 0)))
    wanted_s = max(hint_ms / 1000, SHORTEST_WAIT_S)
    return float(wanted_s) if wanted_s <= left_s else 0
