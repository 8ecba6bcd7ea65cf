"""Events in, rows out: those that are final, and a tail that still changes. It has no clock and does no I/O."""

import math
from collections.abc import Mapping
from typing import Literal

from attrs import evolve, frozen
from rich.text import Text

from agentctl.views.live import calls
from agentctl.views.live.markdown import MarkdownStream
from agentctl.views.live.page import MARGIN, Page, Rows
from agentctl.views.report.steps import moment
from agentctl.views.text import phrases
from agentctl.views.text.escape import printable
from agentctl.views.text.phrases import brief
from agentctl_core.events import is_run_open
from agentctl_core.util.json import Json

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
SPIN_MS = 80
MAX_MESSAGE_CHARS = 600  # of what the user said

Section = Literal["user", "text", "reasoning", "steps", "closing"]

_DOINGS = {"streaming": "Thinking", "compacting": "Compacting the context", "checking": "Checking the answer"}
# These need no attention, so they don't look like warnings.
_ROUTINE = ("model_notified", "request_repaired", "compaction_completed", "run_handed_over")
_STATUS_COLOURS = {"completed": "green", "failed": "red", "unavailable": "red", "refused": "red"}


@frozen
class Shows:
    answer: bool = True  # without it, only text that leads up to calls
    progress: bool = True
    prompt: bool = True  # the message that opens a run, which whoever typed it has before them


@frozen
class _Open:
    """A call with no result yet."""

    lead: Text
    name: str
    input: Json
    since: int | None = None  # when it began to run
    note: str = ""


class Transcript:
    def __init__(self, page: Page, shows: Shows) -> None:
        self.page, self._shows = page, shows
        self.earlier_inputs: Mapping[str, Json] = {}  # by call id
        self._previewed: set[str] = set()  # calls whose diff a question has shown
        self._rows: Rows = []
        self._section: Section | None = None
        self._stream: tuple[Section, MarkdownStream] | None = None
        self._streamed: set[Section] = set()  # of the present message
        self._calls: dict[tuple[str, str], _Open] = {}
        self._agents: dict[str, str] = {}  # the names of those at work
        self._retries: dict[str, int] = {}  # when each agent tries again
        self._doing: tuple[str, int | None] | None = ("Starting", None)
        self._is_running = False
        self._has_answered, self._skips_message = False, not shows.prompt

    def take(self) -> Rows:
        """The rows that have become final since the last time."""
        rows, self._rows = self._rows, []
        return rows

    def tail(self, now: int) -> Rows:
        section, rows = self._section, []
        parts: list[tuple[Section, Rows]] = [("steps", self._activity(now) if self._shows.progress else [])]
        if self._stream:
            parts.insert(0, (self._stream[0], _tinted(self._stream[0], self._stream[1].tail())))
        for kind, more in parts:
            if more:
                rows += [Text()] * (section not in (None, kind)) + more
                section = kind
        return rows

    def note(self, text: str, style: str = "") -> None:
        """Not wrapped, since it may hold a command to copy."""
        rows = [Text(MARGIN + line, style) for line in printable(text).split("\n")]
        self._add("closing" if self._section == "closing" else "steps", rows)

    def make_way_for(self, call_id: str) -> None:
        """A question will show this call, and end with a blank line of its own."""
        self._previewed.add(call_id)
        self._rows += [Text()] * (self._section is not None)
        self._section = None

    def feed(self, event: Json) -> None:
        if "lineage" not in event:
            self._converse(event)
        if self._shows.progress:
            self._track(event)

    def _add(self, section: Section, rows: Rows) -> None:
        if rows:
            self._rows += [Text()] * (self._section not in (None, section)) + _tinted(section, rows)
            self._section = section

    def _converse(self, event: Json) -> None:
        match event["type"]:
            case "text_delta" if self._shows.answer:
                self._say("text", event["text"])
            case "reasoning_delta" if self._shows.progress:
                self._say("reasoning", event["text"])
            case "message_completed":
                self._complete(event)
            case "user_message" if self._shows.progress:
                if not self._skips_message:
                    said = printable(event["text"][:MAX_MESSAGE_CHARS]) + "…" * (len(event["text"]) > MAX_MESSAGE_CHARS)
                    self._add("user", self.page.wrap(Text(said.strip(), "bold"), Text("> ", "bold cyan")))
                self._skips_message = False
            case "turn_started":
                self._skips_message = False
            case "run_finished":
                if self._shows.answer and event["status"] == "completed" and not self._has_answered:
                    self._say("text", event["text"])  # an earlier run received it
                self._end_stream()
                self._has_answered = False

    def _say(self, section: Section, text: str) -> None:
        if not self._stream or self._stream[0] != section:
            self._end_stream()
            if self._section == section and text:  # two messages in a row
                self._rows.append(Text())
            self._stream = section, MarkdownStream(self.page)
        self._streamed.add(section)
        self._add(section, self._stream[1].feed(text))

    def _end_stream(self) -> None:
        if self._stream:
            self._add(self._stream[0], self._stream[1].close())
        self._stream = None

    def _complete(self, message: Json) -> None:
        """A stored session has no deltas, so all of its text comes here."""
        if message["reasoning"] and self._shows.progress and "reasoning" not in self._streamed:
            self._say("reasoning", message["reasoning"])
        if message["text"] and (self._shows.answer or message["tool_calls"]) and "text" not in self._streamed:
            self._say("text", message["text"])
        self._end_stream()
        self._has_answered = bool(message["text"]) and not message["tool_calls"]
        self._streamed.clear()

    def _track(self, event: Json) -> None:
        session, kind = event["session"], event["type"]
        key = session, event.get("call_id", "")
        match kind:
            case "run_started":
                if self._is_running:
                    self._end_stream()
                    self._warn(event, phrases.CRASH)
                self._retries, self._doing = {}, ("Working", moment(event))
            case "phase_changed" if "lineage" not in event:
                self._doing = _DOINGS.get(event["phase"], "Working"), moment(event)
            case "tool_input_started":
                self._calls[key] = _Open(self._lead(event), event["name"], {})
            case "tool_input_completed" | "tool_executing" | "tool_review_requested":
                since = moment(event) if kind == "tool_executing" else None
                note = "awaits a decision" * (kind == "tool_review_requested")
                self._calls[key] = _Open(self._lead(event), event["name"], event["input"], since, note)
            case "tool_progress" | "tool_reviewed" if key in self._calls:
                self._calls[key] = evolve(self._calls[key], note=brief(event.get("text", ""))[:40])
            case "tool_completed":
                self._end_call(event, self._calls.pop(key, None))
            case "message_started":
                self._retries.pop(session, None)
            case "message_completed":
                kept = {call["call_id"] for call in event["tool_calls"]}
                self._calls = {k: c for k, c in self._calls.items() if k[0] != session or k[1] in kept or c.since}
            case "retry_scheduled":
                self._retries[session] = moment(event) + event["delay_ms"]
            case "subsession_spawned":
                self._spawn(event)
            case "subsession_finished":
                self._agents.pop(event["subsession"], None)
            case "run_handed_over":
                self._end_stream()
            case "check_started":
                self._calls[session, event["check_id"]] = _Open(
                    self._lead(event), "check", {"subject": event["subject"]}, moment(event)
                )
            case "check_completed":
                self._end_check(event, self._calls.pop((session, event["check_id"]), None))
            case "run_finished":
                self._close(event)
        self._is_running = is_run_open(self._is_running, event)
        if kind.startswith("check_") or not (news := phrases.news(event)):
            return
        if kind in _ROUTINE:
            line, lead = Text(news, "dim"), self._lead(event) + Text("· ", "dim")
            # What the model is told mostly repeats the lines above, and `show` has all of it.
            self._add("steps", [self.page.fit(lead + line)] if kind == "model_notified" else self.page.wrap(line, lead))
        else:
            self._warn(event, news)

    def _end_check(self, event: Json, check: _Open | None) -> None:
        lead, passed = self._lead(event), event["passed"]
        mark, verdict = (
            Text(each, "green" if passed else "red") for each in (("✓", "passed") if passed else ("✗", "failed"))
        )
        if check and check.since:
            verdict = Text.assemble(verdict, (f" {phrases.duration(moment(event) - check.since)}", "dim"))
        line = calls.call_line(self.page, lead, mark, "check", check.input if check else {}, verdict)
        self._add(
            "steps", [line, *(() if passed else calls.output(self.page, Text(" " * lead.cell_len), event["output"]))]
        )

    def _warn(self, event: Json, text: str) -> None:
        self._add("steps", self.page.wrap(Text(text, "yellow"), self._lead(event) + Text("! ", "yellow")))

    def _spawn(self, event: Json) -> None:
        """Of several at work under one name, the later ones are numbered."""
        agent, taken, key = brief(event["agent"]), set(self._agents.values()), (event["session"], event["call_id"])
        names = (agent, *(f"{agent}#{number + 2}" for number in range(len(taken))))
        name = self._agents[event["subsession"]] = next(each for each in names if each not in taken)
        if call := self._calls.get(key):
            self._calls[key] = evolve(call, input={"agent": name})
        line = Text.assemble(self._lead(event), ("↳ ", "blue"), (name, "bold"), " ", brief(event["task"]))
        self._add("steps", [self.page.fit(line)])

    def _lead(self, event: Json) -> Text:
        """Sub-agents may work side by side, so their lines are named as well as indented."""
        if "lineage" not in event:
            return Text(MARGIN)
        name = self._agents.get(event["session"], "sub-agent")
        return Text.assemble(MARGIN * (1 + event["lineage"]["depth"]), (name, "blue"), " ")

    def _end_call(self, event: Json, call: _Open | None) -> None:
        lead, name = self._lead(event), event["name"]
        input = call.input if call else self.earlier_inputs.get(event["call_id"], {})
        rows, indent = [calls.ended(self.page, lead, event, input)], Text(" " * lead.cell_len)
        if event["is_error"] or name == "bash":
            rows += calls.output(self.page, indent, event["output"])
        elif name in ("edit", "write") and event["call_id"] not in self._previewed:
            rows += calls.change(self.page, indent, name, input)
        self._add("steps", rows)

    def _close(self, finished: Json) -> None:
        status = Text(finished["status"].capitalize(), _STATUS_COLOURS.get(finished["status"], "yellow"))
        turns, *spend = phrases.totals(finished)
        first, second = Text.assemble(status, (f" · {turns}", "dim")), Text(" · ".join(spend), "dim")
        rows = self.page.wrap(Text.assemble(first, (" · ", "dim"), second))
        self._add("closing", rows if len(rows) == 1 else self.page.wrap(first) + self.page.wrap(second))
        self._calls = {key: call for key, call in self._calls.items() if call.name != "check"}
        self._is_running, self._doing = False, None  # open calls stay, for the run that ends them

    def _activity(self, now: int) -> Rows:
        if not self._doing:
            return []
        spinner, rows = Text(SPINNER[now // SPIN_MS % len(SPINNER)], "cyan"), []
        for call in self._calls.values():
            note = Text(f"{call.note} {_elapsed(call.since, now)}".strip(), "dim")
            rows.append(calls.call_line(self.page, call.lead, spinner, call.name, call.input, note))
        for due in self._retries.values():
            left = max(math.ceil((due - now) / 1000), 0)
            rows.append(Text.assemble(MARGIN, spinner, (f" Trying again in {left}s", "yellow")))
        if not rows and not self._stream:
            doing, since = self._doing
            rows.append(Text.assemble(MARGIN, spinner, (f" {doing}  {_elapsed(since, now)}", "dim")))
        return rows


def _elapsed(since: int | None, now: int) -> str:
    return "" if since is None or now - since < 1000 else phrases.duration(now - since)


def _tinted(section: Section, rows: Rows) -> Rows:
    return [Text.assemble(row, style="dim italic") for row in rows] if section == "reasoning" else rows
