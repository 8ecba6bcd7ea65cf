"""From events to spans in the GenAI conventions. Ids derive from the events, so any process can end any span."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from urllib.parse import urlsplit

from attrs import evolve, frozen

from agentctl_core.effects import CallModel
from agentctl_core.events import timestamp
from agentctl_core.util.json import Json, dumps
from agentctl_core.util.text import clip

MAX_CONTENT_CHARS = 32_000  # of one text
MAX_NOTES = 128  # span events on one span

_PROVIDERS = {
    "openai-chat": "openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "foundry": "azure.ai.inference",
}
_OBSERVATIONS = {"invoke_agent": "agent", "chat": "generation", "execute_tool": "tool", "check": "evaluator"}
_PORTS = {"http": 80, "https": 443}
_USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_creation.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}
# Events that become span events of their agent, with the fields that hold no content.
_NOTES = {
    "retry_scheduled": ("attempt", "delay_ms"),
    "request_repaired": ("model", "repair"),
    "model_changed": ("model",),
    "compaction_completed": ("tokens_before", "tokens_after"),
    "tool_review_requested": ("call_id", "name", "reason"),
    "tool_reviewed": ("call_id", "approved"),
    "tool_recovered": ("call_id", "finding"),
}

_CHECK_GOES_ON = ("paused", "unavailable", "yielded")  # After these, the next run takes an open check up.

Note = tuple[str, int, Json]


@frozen
class Place:
    trace_id: int
    span_id: int
    sampled: bool | None = None  # None where no caller has decided


@frozen
class Span:
    name: str
    place: Place
    parent: Place | None
    start_ms: int
    attributes: Json
    notes: list[Note]
    link: Place | None = None
    end_ms: int = 0
    error: str = ""


def _place(traceparent: str) -> Place | None:
    if not traceparent:
        return None
    trace_id, span_id, flags = (int(part, 16) for part in traceparent.split("-")[1:])
    return Place(trace_id, span_id, bool(flags & 1))


def _id(size: int, *parts: object) -> int:
    return int.from_bytes(sha256(repr(parts).encode()).digest()[:size])


def _text(kind: str, text: str) -> Json:
    return {"type": kind, "content": clip(text, MAX_CONTENT_CHARS)}


def _arguments(input: Json) -> str:
    return clip(dumps(input).decode(), MAX_CONTENT_CHARS)


def _model(model: str) -> Json:
    provider, _, name = model.partition("/")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name or provider}


class Spans:
    """`first_caller` is the traceparent that the session began under, and `caller` that of this process."""

    def __init__(self, first_caller: str, caller: str, *, with_content: bool) -> None:
        self._home, self._caller, self._with_content = _place(first_caller), _place(caller), with_content
        self._open: dict[tuple[str, str], Span] = {}  # by operation, and session or call
        self._news: dict[str, list[Json]] = {}  # by session: what the model has been told since its last reply
        self._early_notes: list[Note] = []  # of decisions that were recorded between two runs
        self._root = self._began = ""
        self._now = self._before = 0

    def add(self, event: Json) -> list[Span]:
        """The spans that this event ends."""
        if event["type"].endswith("_delta"):
            return []
        self._root, self._began = self._root or event["session"], self._began or event["ts"]
        self._before, self._now = self._now, round(datetime.fromisoformat(event["ts"]).timestamp() * 1000)
        self._note(event)
        return [span for span in self._take(event) if span]

    def place_of(self, call_id: str) -> Place | None:
        """Of a call or a check that is under way."""
        span = self._open.get(("execute_tool", call_id)) or self._open.get(("check", call_id))
        return span.place if span else None

    def describe_request(self, request: CallModel) -> None:
        asked = {
            "gen_ai.request.max_tokens": request.max_output_tokens,
            "gen_ai.request.temperature": request.temperature,
            "gen_ai.request.stream": request.stream,
            "gen_ai.output.type": "json" if request.output_schema else None,
        }
        self._describe(request, asked)

    def describe_origin(self, request: CallModel, origin: Json) -> None:
        answered = {
            "gen_ai.response.id": origin.get("id") or None,
            "gen_ai.response.model": origin.get("model") or None,
        }
        with suppress(ValueError):
            url = urlsplit(origin["url"])
            answered |= {"server.address": url.hostname, "server.port": url.port or _PORTS.get(url.scheme)}
        self._describe(request, answered)

    def _describe(self, request: CallModel, attributes: Json) -> None:
        for span in self._open.values():
            if span.attributes.get("agentctl.message_id") == request.ticket:
                span.attributes.update(attributes)

    def _take(self, event: Json) -> Iterator[Span | None]:
        session, call_id = event["session"], event.get("call_id", "")
        match event["type"]:
            case "run_started":
                yield from self._end_crashed()
                self._begin_run(event)
            case "session_forked":  # what was under way is the parent's to report
                self._open = {(op, key): s for (op, key), s in self._open.items() if op != "chat" and key != self._root}
            case "run_handed_over":
                for operation, key in list(self._open):
                    if operation == "chat" or (operation, key) == ("invoke_agent", self._root):
                        yield self._end(operation, key, {"agentctl.status": "handed_over"})
            case "check_started":
                yield self._end("check", event["check_id"], {}, "unknown")  # An earlier attempt was lost.
                self._begin("check", event["check_id"], event["kind"], event, {"gen_ai.evaluation.name": event["kind"]})
            case "check_completed":
                yield self._end_check(event)
            case "run_finished":
                for operation, key in list(self._open):
                    if operation == "check" and event["status"] not in _CHECK_GOES_ON:
                        yield self._end(operation, key, {}, event["status"])
                yield self._end_agent(session, event, {"agentctl.exit_code": event["exit_code"]})
            case "subsession_spawned":
                named = {"gen_ai.agent.name": event["agent"]}
                self._begin("invoke_agent", event["subsession"], event["agent"], event, named, self.place_of(call_id))
            case "subsession_finished":
                yield self._end_agent(event["subsession"], event, {})
            case "user_message" | "model_notified" if self._with_content:
                self._keep_for_next_chat(session, {"role": "user", "parts": [_text("text", event["text"])]})
            case "message_started":
                self._begin_chat(event)
            case "message_completed":
                yield self._end_chat(event)
            case "tool_executing":
                self._begin_tool(event)
            case "tool_recovered" if event["finding"] == "unknown":
                yield self._end("execute_tool", call_id, {"agentctl.outcome": "unknown"}, "unknown")
            case "tool_completed":
                yield self._end_tool(event)

    def _begin(
        self, operation: str, key: str, subject: str, event: Json, attributes: Json, parent: Place | None = None
    ) -> Span:
        if not parent and (agent := self._open.get(("invoke_agent", event["session"]))):
            parent = agent.place
        trace_id = self._home.trace_id if self._home else _id(16, self._root, self._began)
        sampled = parent.sampled if parent else None
        common = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": self._root,
            "session.id": self._root,
            "langfuse.observation.type": _OBSERVATIONS[operation],
            "agentctl.seq": event["seq"],
        }
        place = Place(trace_id, _id(8, self._root, self._began, event["seq"]), sampled)
        span = Span(f"{operation} {subject}", place, parent, self._now, common | attributes, [])
        self._open[operation, key] = span
        return span

    def _end(self, operation: str, key: str, attributes: Json, error: str = "", at: int | None = None) -> Span | None:
        if not (span := self._open.pop((operation, key), None)):
            return None
        given = span.attributes | attributes | {"error.type": error or None}
        known = {name: value for name, value in given.items() if value is not None}
        return evolve(span, attributes=known, error=error, end_ms=max(self._now if at is None else at, span.start_ms))

    def _note(self, event: Json) -> None:
        agent = self._open.get(("invoke_agent", event["session"]))
        notes = agent.notes if agent else self._early_notes
        if event["type"] in _NOTES and len(notes) < MAX_NOTES:
            notes.append((event["type"], self._now, {name: event[name] for name in _NOTES[event["type"]]}))

    def _keep_for_next_chat(self, session: str, message: Json) -> None:
        self._news.setdefault(session, []).append(message)
        if message["role"] == "user" and (agent := self._open.get(("invoke_agent", session))):
            agent.attributes.setdefault("gen_ai.input.messages", dumps([message]).decode())

    def _begin_run(self, event: Json) -> None:
        """A session keeps to its first trace. A later caller from another trace gets a link."""
        home, caller = self._home, self._caller
        is_foreign = caller is not None and (home is None or caller.trace_id != home.trace_id)
        named = {"gen_ai.agent.name": "agentctl", "agentctl.resumed": event["resumed"], **_model(event["model"])}
        run = self._begin("invoke_agent", self._root, "agentctl", event, named, home if is_foreign else caller or home)
        run.notes.extend(self._early_notes)
        self._early_notes.clear()
        if is_foreign:
            self._open["invoke_agent", self._root] = evolve(run, link=caller)

    def _end_crashed(self) -> Iterator[Span | None]:
        """What a killed process left open ends where it was last seen. Its commands may have outlived it."""
        for operation, key in list(self._open):
            if operation == "chat" or (operation, key) == ("invoke_agent", self._root):
                yield self._end(operation, key, {}, "crashed", self._before)

    def _end_agent(self, session: str, event: Json, more: Json) -> Span | None:
        attributes = {"agentctl.status": event["status"], "agentctl.limit": event["limit"], **more}
        if self._with_content:
            attributes |= self._output([_text("text", event["text"])], event["status"])
        return self._end("invoke_agent", session, attributes, event["error"]["kind"] if event["error"] else "")

    def _output(self, parts: list[Json], reason: str) -> Json:
        message = {"role": "assistant", "parts": parts, "finish_reason": reason}
        return {"gen_ai.output.messages": dumps([message]).decode()}

    def _begin_chat(self, event: Json) -> None:
        attributes = {
            **_model(event["model"]),
            "agentctl.turn": event["turn"],
            "agentctl.message_id": event["message_id"],
        }
        if news := self._news.get(event["session"]):
            attributes["gen_ai.input.messages"] = dumps(news).decode()
        self._begin("chat", event["session"], attributes["gen_ai.request.model"], event, attributes)

    def _end_chat(self, event: Json) -> Span | None:
        session, first_ms = event["session"], event["first_token_ms"]
        attributes = {f"gen_ai.usage.{theirs}": event["usage"][ours] for ours, theirs in _USAGE.items()}
        attributes |= {"gen_ai.usage.cost": event["cost_usd"], "gen_ai.response.finish_reasons": [event["stop_reason"]]}
        if first_ms is not None and (span := self._open.get(("chat", session))):
            attributes["gen_ai.response.time_to_first_chunk"] = first_ms / 1000
            attributes["langfuse.observation.completion_start_time"] = timestamp(span.start_ms + first_ms)
        if self._with_content:
            parts = [_text(kind, event[kind]) for kind in ("reasoning", "text") if event[kind]]
            for call in event["tool_calls"]:
                made = {"id": call["call_id"], "name": call["name"], "arguments": _arguments(call["input"])}
                parts.append({"type": "tool_call", **made})
            attributes |= self._output(parts, event["stop_reason"])
        if not event["error"]:
            self._news.pop(session, None)
        return self._end("chat", session, attributes, event["error"]["kind"] if event["error"] else "")

    def _end_check(self, event: Json) -> Span | None:
        """A check that fails has done its job, so its span is no error."""
        attributes = {"gen_ai.evaluation.score.label": "pass" if event["passed"] else "fail"}
        if self._with_content:
            attributes["gen_ai.evaluation.explanation"] = clip(event["output"], MAX_CONTENT_CHARS)
        return self._end("check", event["check_id"], attributes)

    def _begin_tool(self, event: Json) -> Span:
        attributes = {
            "gen_ai.tool.name": event["name"],
            "gen_ai.tool.call.id": event["call_id"],
            "gen_ai.tool.type": "function",
            "agentctl.effect": event.get("effect"),
            "agentctl.attempt": event.get("attempt"),
        }
        if self._with_content and "input" in event:
            attributes["gen_ai.tool.call.arguments"] = _arguments(event["input"])
        return self._begin("execute_tool", event["call_id"], event["name"], event, attributes)

    def _end_tool(self, event: Json) -> Span | None:
        """A call that never started, such as a denied one, gets a span of no length."""
        call_id, outcome = event["call_id"], event["outcome"]
        attributes = {"agentctl.outcome": outcome}
        if self._with_content:
            output = attributes["gen_ai.tool.call.result"] = clip(event["output"], MAX_CONTENT_CHARS)
            if outcome != "discarded":
                response = {"type": "tool_call_response", "id": call_id, "response": output}
                self._keep_for_next_chat(event["session"], {"role": "tool", "parts": [response]})
        if not (span := self._open.get(("execute_tool", call_id))) and outcome == "unknown":
            return None  # the attempt that is in doubt has its span already
        span, error = span or self._begin_tool(event), outcome if event["is_error"] else ""
        return self._end("execute_tool", call_id, attributes, error, span.start_ms + event["duration_ms"])
