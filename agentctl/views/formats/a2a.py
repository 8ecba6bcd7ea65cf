"""A session's events as an A2A task and its updates, in the protocol's JSON. Pure, and free of the SDK."""

from agentctl_core.events import DELTA_TYPES
from agentctl_core.util.json import Json, dumps, is_too_deep

SUBMITTED, WORKING, INPUT_REQUIRED = "TASK_STATE_SUBMITTED", "TASK_STATE_WORKING", "TASK_STATE_INPUT_REQUIRED"
FAILED = "TASK_STATE_FAILED"
ANSWER = "answer"  # the id of the artifact that holds it
TEXT_SO_FAR = "text_so_far"  # not an event of the journal: all of an open message, for a reader that joins late
MAX_DATA_DEPTH = 24  # protobuf refuses deeper values, so they travel as JSON text

_STATES = {
    "completed": "TASK_STATE_COMPLETED",
    "cancelled": "TASK_STATE_CANCELED",
    "refused": "TASK_STATE_REJECTED",
    "paused": INPUT_REQUIRED,
    "yielded": WORKING,
}
_HOW_TO_DECIDE = 'Reply "approve" or "deny", with call ids to choose among them.'


def state_of(status: str) -> str:
    """The task's state after a run that ended so."""
    return _STATES.get(status, FAILED)


class TaskView:
    """A fold of events. A fork is a new task, which inherits the conversation and the artifacts' content."""

    def __init__(self, task: str, context: str, base_url: str = "") -> None:
        self.id, self.context, self.seq = task, context, 0
        self._base_url = base_url
        self._parts: dict[str, list[Json]] = {}
        self._begin()

    def _begin(self) -> None:
        self.status: Json = {"state": SUBMITTED}
        self.receipts: list[str] = []  # The reason and the author of each decision, where a receipt may stand.
        self._history: list[Json] = []
        self._artifacts: dict[str, Json] = {}
        self._reviews: dict[str, Json] = {}
        self._answer: list[str] | None = None
        self._open_message: str | None = None

    @property
    def state(self) -> str:
        return str(self.status["state"])

    @property
    def is_over(self) -> bool:
        return self.state not in (SUBMITTED, WORKING, INPUT_REQUIRED)

    @property
    def prompt(self) -> str:
        return str(self._history[0]["parts"][0]["text"]) if self._history else ""

    @property
    def waiting(self) -> dict[str, str]:
        """The reason of each open review, by call."""
        return {id: each["reason"] for id, each in self._reviews.items()}

    def task(self) -> Json:
        artifacts = [each | {"parts": [*self._parts[id]]} for id, each in self._artifacts.items() if self._parts[id]]
        if answer := "".join(self._answer or ()):
            artifacts.insert(0, _answer(answer))
        elif self._answer is not None:
            self._answer = None  # whoever starts from this snapshot has nothing to append to
        ids = {"id": self.id, "contextId": self.context}
        return ids | {"status": self.status, "artifacts": artifacts, "history": [*self._history]}

    def add(self, event: Json) -> list[Json]:
        """The stream items that tell of this event."""
        kind = event["type"]
        if kind not in DELTA_TYPES and kind != TEXT_SO_FAR:
            self.seq = event["seq"]
        match kind:
            case "session_forked":
                self._begin()
            case "run_started":
                return [self._set(WORKING, event)]
            case "run_finished":
                return self._finish(event)
            case "artifact_updated":
                return self._change_artifact(event)
            case "tool_review_requested":
                self._reviews[event["call_id"]] = event
            case "tool_reviewed":
                return self._decided(event)
            case "tool_executing":
                return [self._set(WORKING, event, f"Running {event['name']}.")]
            case "tool_progress":
                return [self._set(WORKING, event, event["text"])]
            case "retry_scheduled":
                return [self._set(WORKING, event, f"Asking the model again ({event['error']['kind']}).")]
            case _ if "lineage" not in event:
                return self._converse(event)
        return []

    def _converse(self, event: Json) -> list[Json]:
        kind = event["type"]
        if kind == "user_message":
            self._history.append(self._message("ROLE_USER", event, {"text": event["text"]}))
        elif kind == "message_started":
            self._open_message = event["message_id"]
            return self._answer_is("")
        elif kind == "text_delta" and event["message_id"] == self._open_message:
            return [self._extend_answer(event["text"])]
        elif kind == TEXT_SO_FAR and event["message_id"] == self._open_message:
            return self._answer_is(event["text"])
        elif kind == "message_completed":
            self._open_message = None
            if event["stop_reason"] not in ("tool_use", "error", "cancelled"):
                return self._answer_is(event["text"])
            if event["stop_reason"] == "tool_use" and event["text"]:  # said on the way, and no part of the answer
                said = self._set(WORKING, event, event["text"])
                self._history.append(self.status["message"])
                return [*self._answer_is(""), said]
            return self._answer_is("")
        return []

    def _extend_answer(self, text: str, *, is_last: bool = False) -> Json:
        exists = self._answer is not None
        self._answer = self._answer or []
        self._answer.append(text)
        return self._artifact_update(_answer(text), append=exists, is_last=is_last)

    def _answer_is(self, text: str, *, is_last: bool = False) -> list[Json]:
        sent = "".join(self._answer or ())
        if not text.startswith(sent):
            self._answer, sent = None, ""
        elif text == sent and not (is_last and text):
            return []
        return [self._extend_answer(text[len(sent) :], is_last=is_last)]

    def _finish(self, event: Json) -> list[Json]:
        status = event["status"]
        self._reviews = {id: each for id, each in self._reviews.items() if id in event["pending"]}
        answer = self._answer_is(event["text"] if status in ("completed", "limit", "refused") else "", is_last=True)
        if status == "paused":
            return [*answer, self._ask(event)]
        why = (
            event["error"]["message"]
            if event["error"]
            else event["limit"] and f"The {event['limit']} limit is reached."
        )
        update = self._set(state_of(status), event, why)
        update["statusUpdate"]["metadata"] = {name: event[name] for name in ("status", "usage", "cost_usd")}
        return [*answer, update]

    def _ask(self, event: Json) -> Json:
        calls = [
            {name: each[name] for name in ("call_id", "name", "input", "reason")} for each in self._reviews.values()
        ]
        if asked := next((each["input"] for each in calls if each["reason"] == "question"), None):
            lines = [asked["question"], *(f"- {option}" for option in asked.get("options", ()))]
        else:
            lines = ["These calls await a decision:", *map(_call_line, calls), _HOW_TO_DECIDE]
        return self._set(INPUT_REQUIRED, event, "\n".join(lines), _data({"pending": calls}))

    def _decided(self, event: Json) -> list[Json]:
        self.receipts += [event["reason"], event.get("by") or ""]
        self._reviews.pop(event["call_id"], None)
        if self.state != INPUT_REQUIRED:
            return []
        return [self._ask(event) if self._reviews else self._set(WORKING, event)]

    def _change_artifact(self, event: Json) -> list[Json]:
        id, at, new = event["artifact_id"], event["index"], [self._part(each) for each in event["parts"]]
        parts = self._parts.setdefault(id, [])
        appends = bool(id in self._artifacts and parts and new and event["operation"] == "append")
        parts[at : at + len(new)] = new
        metadata = {"version": event["version"], "state": event["state"]}
        self._artifacts[id] = {"artifactId": id, "name": event["name"], "metadata": metadata}
        artifact = self._artifacts[id] | {"parts": new if appends else [*parts]}
        return [self._artifact_update(artifact, append=appends, is_last=event["state"] == "complete")] if parts else []

    def _part(self, part: Json) -> Json:
        kind = part["kind"]
        media_type = part.get("media_type") or ("text/plain" if kind == "text" else "application/json")
        about = {"mediaType": media_type} | ({"filename": part["filename"]} if kind == "file" else {})
        if "blob" in part:
            return {"url": f"{self._base_url}/sessions/{self.id}/blobs/{part['blob']}", **about}
        if kind == "file":
            return {"raw": part["base64"], **about}
        return {"text": part["text"]} if kind == "text" else _data(part["data"])

    def _set(self, state: str, event: Json, text: str | None = None, *more: Json) -> Json:
        self.status = {"state": state, "timestamp": event["ts"]}
        if text:
            self.status["message"] = self._message("ROLE_AGENT", event, {"text": text}, *more)
        return {"statusUpdate": {**self._ids(), "status": self.status}}

    def _message(self, role: str, event: Json, *parts: Json) -> Json:
        return {"messageId": f"{self.id}:{event['seq']}", **self._ids(), "role": role, "parts": list(parts)}

    def _artifact_update(self, artifact: Json, *, append: bool, is_last: bool) -> Json:
        return {"artifactUpdate": {**self._ids(), "artifact": artifact, "append": append, "lastChunk": is_last}}

    def _ids(self) -> Json:
        return {"taskId": self.id, "contextId": self.context}


def _answer(text: str) -> Json:
    return {"artifactId": ANSWER, "name": ANSWER, "parts": [{"text": text}]}


def _call_line(call: Json) -> str:
    doubt = " (may have run already; approve it by its id)" if call["reason"] == "unknown_outcome" else ""
    return f"{call['call_id']}: {call['name']} {dumps(call['input']).decode()}{doubt}"


def _data(value: object) -> Json:
    if is_too_deep(value, MAX_DATA_DEPTH):
        return {"text": dumps(value).decode(), "mediaType": "application/json"}
    return {"data": value}
