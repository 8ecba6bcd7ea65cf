"""A session's events as the updates that an editor shows, the same whether they are live or stored. It does no I/O."""

import json
import os
import re
from typing import Any

from acp import schema
from agentctl.views.text import phrases
from agentctl.views.text.escape import exact
from agentctl_core.effects import Ask
from agentctl_core.util.json import Json

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
)

DOUBT = "The outcome of this call is unknown: it may have run already."
BROKE_OFF = "\n\n[This reply broke off.]\n\n"

_KINDS = {
    "read": "read", "write": "edit", "edit": "edit", "grep": "search", "find": "search", "bash": "execute",
    "fetch": "fetch", "submit_plan": "think",
}  # fmt: skip


class Updates:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._open: dict[str, Json] = {}  # by id, the event that brought each call that has no result yet
        self._streamed: set[str] = set()  # the kinds of delta that the present reply has had

    def of_stored(self, event: Json) -> list[Update]:
        """Live, the editor shows what the person wrote by itself."""
        if event["type"] == "user_message" and "lineage" not in event:
            return [schema.UserMessageChunk(content=_text(event["text"]), message_id=f"user-{event['seq']}")]
        return self.of(event)

    def of(self, event: Json) -> list[Update]:
        """Of a sub-agent only the calls are shown. Its answer is the result of its `delegate` call."""
        is_root, id = "lineage" not in event, event.get("call_id", "")
        match event["type"]:
            case "message_started" if is_root:
                self._streamed.clear()
            case "text_delta" | "reasoning_delta" if is_root:
                self._streamed.add(event["type"])
                return [_chunk(event["type"], event["text"], event["message_id"])]
            case "message_completed":
                return [*(self._rest_of_reply(event) if is_root else ()), *self._dropped_calls(event)]
            case "tool_input_completed":
                return self._introduce(event)
            case "tool_review_requested":
                shown = self._review(event["name"], event["input"], event["reason"], event["preview"])
                return [*self._introduce(event), _progress(id, status="pending", **shown)]
            case "tool_executing":
                return [*self._introduce(event), self._executing(event)]
            case "tool_progress" if id in self._open:
                return [_progress(id, content=[_verbatim(event["text"])])]
            case "tool_completed":
                return [*self._introduce(event), self._completed(event)]
        return [note(news)] if (news := phrases.news(event)) else []

    def to_review(self, ask: Ask) -> schema.ToolCallUpdate:
        shown = self._review(ask.name, ask.input, ask.reason, ask.preview)
        return schema.ToolCallUpdate(tool_call_id=ask.call_id, **shown)

    def _rest_of_reply(self, event: Json) -> list[Update]:
        """A stored reply has no deltas. And what was streamed can't be taken back, so a failed attempt is marked."""
        whole = {"reasoning_delta": event["reasoning"], "text_delta": event["text"]}
        rest = [(kind, text) for kind, text in whole.items() if text and kind not in self._streamed]
        rest += [("text_delta", BROKE_OFF)] if event["text"] and event["stop_reason"] == "error" else []
        return [_chunk(kind, text, event["message_id"]) for kind, text in rest]

    def _dropped_calls(self, event: Json) -> list[Update]:
        """The calls of a reply that broke off get no result, and would look busy for ever."""
        kept = {call["call_id"] for call in event["tool_calls"]}
        made = [id for id, call in self._open.items() if call.get("message_id") == event["message_id"]]
        return [self._close(id, status="failed") for id in made if id not in kept]

    def _introduce(self, event: Json) -> list[Update]:
        if (id := event["call_id"]) in self._open:
            return []
        self._open[id] = event
        shown = self._call(event["name"], event.get("input") or {})
        return [schema.ToolCallStart(tool_call_id=id, status="pending", **shown)]

    def _executing(self, event: Json) -> Update:
        """A hook or a reviewer may have changed the arguments."""
        id, input = event["call_id"], event["input"]
        changed = {} if input == self._open[id].get("input") else self._call(event["name"], input)
        return _progress(id, status="in_progress", **changed)

    def _completed(self, event: Json) -> Update:
        id, is_error = event["call_id"], event["is_error"]
        if _KINDS.get(event["name"]) == "edit" and not is_error:
            return self._close(id, status="completed")  # Its diff stays in view.
        return self._close(id, status="failed" if is_error else "completed", content=[_verbatim(event["output"])])

    def _close(self, id: str, **fields: Any) -> Update:
        del self._open[id]
        return _progress(id, **fields)

    def _call(self, name: str, input: Json) -> dict[str, Any]:
        """The input need not fit the tool's schema."""
        kind = _KINDS.get(name, "other")
        manner = phrases.manner(input) if kind == "execute" else ""
        title = f"{phrases.brief(name)}{manner} {phrases.subject(name, input)}".strip()
        shown: dict[str, Any] = {"title": title, "kind": kind, "raw_input": input}
        if kind in ("read", "edit") and isinstance(input.get("path"), str):
            path = os.path.join(self._workspace, input["path"])
            shown["locations"] = [schema.ToolCallLocation(path=path)]
            old, new = (input.get("old"), input.get("new")) if name == "edit" else (None, input.get("content"))
            if kind == "edit" and isinstance(old, str | None) and isinstance(new, str):
                shown["content"] = [schema.FileEditToolCallContent(path=path, old_text=old, new_text=new)]
        return shown

    def _review(self, name: str, input: Json, reason: str, preview: str) -> dict[str, Any]:
        """A title is cut short, so the content has all that the person approves."""
        shown = self._call(name, input)
        # Only the tool's own preview shows what a `write` overwrites, or each place that an `edit` changes.
        is_whole = preview.startswith("--- /dev/null") if name == "write" else not input.get("replace_all")
        if "content" in shown and is_whole:
            matter = shown["content"]
        elif preview:
            matter = [_verbatim(exact(preview), "diff")]
        else:
            whole = input.get({"bash": "command", "submit_plan": "plan", "ask_user": "question"}.get(name, ""))
            matter = [_verbatim(exact(str(whole or json.dumps(input, indent=2, ensure_ascii=False))))]
        return shown | {"content": [_verbatim(DOUBT), *matter] if reason == "unknown_outcome" else matter}


def note(line: str) -> Update:
    """What agentctl itself has to say goes among the thoughts, so that it is no part of the answer."""
    return schema.AgentThoughtChunk(content=_text(f"\n\nagentctl: {line}\n\n"))


def question_text(input: Json) -> str:
    return "\n".join([input["question"], *(f"- {option}" for option in input.get("options") or ())])


def question_in_chat(input: Json) -> Update:
    return schema.AgentMessageChunk(content=_text(question_text(input)))


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)


def _chunk(kind: str, text: str, message_id: str) -> Update:
    chunk = schema.AgentMessageChunk if kind == "text_delta" else schema.AgentThoughtChunk
    return chunk(content=_text(text), message_id=message_id)


def _progress(id: str, **fields: Any) -> Update:
    return schema.ToolCallProgress(tool_call_id=id, **fields)


def _verbatim(text: str, language: str = "") -> schema.ContentToolCallContent:
    """Editors render Markdown, so the text goes inside a fence that nothing in it can close."""
    fence, lines = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))]), text.removesuffix("\n")
    return schema.ContentToolCallContent(content=_text(f"{fence}{language}\n{lines}\n{fence}"))
