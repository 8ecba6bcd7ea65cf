"""What a remote agent has said so far, and what the model is told of it."""

import json
from collections.abc import Iterable

from a2a.types import a2a_pb2 as pb
from google.protobuf.json_format import MessageToDict

from agentctl_core.messages import ToolResult
from agentctl_core.util.json import dumps
from agentctl_shell.tools.a2a.protocol import data_text

MAX_ARTIFACTS = 100
MAX_ARTIFACT_CHARS = 200_000  # more than a result may hold, so that the cut is marked there

_UNDER_WAY = (pb.TASK_STATE_UNSPECIFIED, pb.TASK_STATE_SUBMITTED, pb.TASK_STATE_WORKING)
_WAITING = (pb.TASK_STATE_INPUT_REQUIRED, pb.TASK_STATE_AUTH_REQUIRED)


class Report:
    def __init__(self) -> None:
        self.task, self._state = "", pb.TASK_STATE_UNSPECIFIED
        self._said = self._last_reply = ""
        self._artifacts: dict[str, tuple[str, str]] = {}  # name and content, by id

    @property
    def is_settled(self) -> bool:
        return self._state not in _UNDER_WAY

    @property
    def news(self) -> str:
        state = pb.TaskState.Name(self._state) if self._state in pb.TaskState.values() else "unknown state"
        words = state.removeprefix("TASK_STATE_").lower().replace("_", " ")
        return f"{words}: {self._said}" if self._said else words

    def add(self, item: pb.StreamResponse) -> None:
        match item.WhichOneof("payload"):
            case "task":
                self.task, self._artifacts = self.task or item.task.id, {}
                replies = [each for each in item.task.history if each.role == pb.ROLE_AGENT]
                self._last_reply = _text(replies[-1].parts, "\n") if replies else ""
                self._set(item.task.status)
                for artifact in item.task.artifacts:
                    self._keep(artifact, append=False)
            case "status_update":
                self.task = self.task or item.status_update.task_id
                self._set(item.status_update.status)
            case "artifact_update":
                self.task = self.task or item.artifact_update.task_id
                self._keep(item.artifact_update.artifact, append=item.artifact_update.append)
            case "message" if not self.task:  # an answer that needed no task
                self._set(pb.TaskStatus(state=pb.TASK_STATE_COMPLETED, message=item.message))

    def _set(self, status: pb.TaskStatus) -> None:
        self._state, self._said = status.state, _text(status.message.parts, "\n")
        self._last_reply = self._said or self._last_reply

    def _keep(self, artifact: pb.Artifact, *, append: bool) -> None:
        id = artifact.artifact_id
        if id in self._artifacts or len(self._artifacts) < MAX_ARTIFACTS:
            name, before = self._artifacts.get(id, ("", "")) if append else ("", "")
            self._artifacts[id] = artifact.name or name, (before + _text(artifact.parts))[:MAX_ARTIFACT_CHARS]

    def result(self, url: str) -> ToolResult:
        made = sorted((each for each in self._artifacts.values() if each[1]), key=lambda each: not _is_answer(each[0]))
        shown = [
            text if _is_answer(name) else f"<artifact name={dumps(name).decode()}>\n{text}\n</artifact>"
            for name, text in made
        ]
        if self._state == pb.TASK_STATE_COMPLETED:
            return ToolResult("\n\n".join(filter(None, (self._said, *shown))) or self._last_reply)
        if self._state in _WAITING:
            lead = (
                f"The remote agent has not finished: its task {self.task} at {url} waits for a person there, and can't "
                "be answered from here. Don't delegate it again: tell the user."
            )
        else:
            lead = "The remote agent did not finish. Part of the task may have been done."
        return ToolResult("\n\n".join((f"{lead}\nIts state is {self.news}", *shown)), "error")


def _is_answer(name: str) -> bool:
    return name in ("", "answer")


def _text(parts: Iterable[pb.Part], between: str = "") -> str:
    return between.join(map(_part, parts))[:MAX_ARTIFACT_CHARS]


def _part(part: pb.Part) -> str:
    match part.WhichOneof("content"):
        case "data":
            try:
                return data_text(MessageToDict(part.data)) + "\n"
            except ValueError:
                return "[data with a number that is not finite]\n"
        case "url":
            return f"[{part.filename or 'a file'}, not fetched: {part.url}]\n"
        case "raw":
            is_text = part.media_type.startswith(("text/", "application/json"))
            if is_text and "\0" not in (text := part.raw.decode(json.detect_encoding(part.raw), "replace")):
                return text
            return f"[{part.filename or 'a file'}: {len(part.raw)} bytes of {part.media_type or 'data'}]\n"
    return part.text
