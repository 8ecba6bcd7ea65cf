"""What the four dialects' writers share."""

import re
from collections.abc import Callable, Iterator

from agentctl_core.effects import CallModel
from agentctl_core.messages import Image, Message, Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json, dumps
from agentctl_core.wire.endpoint import Endpoint
from agentctl_core.wire.fields import as_objects, as_text
from agentctl_core.wire.schemas import Subset

NO_TEXT = "(empty)"  # stands in where a provider rejects empty text
SCHEMA_NAME = "answer"
GO_ON = Prompt("Continue.")


class BaseWriter:
    """Says how a dialect spells each part of a request. An *item* is one element of the conversation's list."""

    CONVERSATION = "messages"

    def __init__(self, endpoint: Endpoint, subset: Subset) -> None:
        self.subset = subset
        self.endpoint = endpoint
        self.quirks = endpoint.quirks

    def path(self, request: CallModel) -> tuple[str, dict[str, str]]:
        """The path below the base URL, and the query."""
        raise NotImplementedError

    def models_path(self, cursor: str | None) -> tuple[str, dict[str, str]]:
        return "/models", {}

    @staticmethod
    def read_models(page: Json) -> tuple[list[str], str | None]:
        return [as_text(model.get("id")) for model in as_objects(page["data"])], None

    def headers(self) -> dict[str, str]:
        return {}

    def key_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def fields(self, request: CallModel) -> Json:
        """The body but for the conversation and the tools. Fields that are None are left out."""
        raise NotImplementedError

    def tools(self, tools: tuple[ToolSpec, ...]) -> list[Json]:
        raise NotImplementedError

    def opening(self, system: str) -> list[Json]:
        """The items before the first message."""
        return []

    def prompt(self, prompt: Prompt) -> list[Json]:
        raise NotImplementedError

    def reply(self, reply: Reply, native: tuple[Json, ...]) -> list[Json]:
        """`native` is empty if the reply has none that this model can read."""
        raise NotImplementedError

    def results(self, results: Results) -> list[Json]:
        raise NotImplementedError

    def can_read(self, author: str, model: str) -> bool:
        """Whether native blocks carry from one PROVIDER/MODEL to the other."""
        return author == model

    def merged(self, last: Json, item: Json) -> Json | None:
        """One item in place of two neighbours, if the provider needs that."""
        return None

    def between(self, last: Json, item: Json) -> Json | None:
        """An item that has to separate two neighbours."""
        return None

    def native(self, reply: Reply, model: str) -> tuple[Json, ...]:
        native = reply.native if self.can_read(reply.model, model) else ()
        return self.unsigned(native) if reply.unsigned else native

    def unsigned(self, native: tuple[Json, ...]) -> tuple[Json, ...]:
        """What can still be sent of these blocks once their signatures are void."""
        return ()

    def conversation(self, request: CallModel) -> tuple[Message, ...]:
        """The messages to send. A model takes up its own paused turn, but must be asked to go on with another's."""
        last = request.messages[-1] if request.messages else None
        if isinstance(last, Reply) and (last.unsigned or not self.native(last, request.model)):
            return (*request.messages, GO_ON)
        return request.messages


def model_id(request: CallModel) -> str:
    return request.model.split("/", 1)[-1]


def forbids_tools(request: CallModel) -> bool:
    return bool(request.tools) and not request.allow_tools


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def flagged_output(result: ToolResult) -> str:
    """The output, for a dialect that has no error flag."""
    if result.is_error and not result.output.lower().startswith("error"):
        return f"Error: {result.output or result.outcome}"
    return unless_blank(result.output) or NO_TEXT


def object_schema(schema: Json) -> Json:
    """A tool's schema, with what servers insist on at its root."""
    if "type" in schema and "properties" in schema:
        return schema
    return {"type": "object", "properties": {}, **schema}


def portable_id(text: str, accepted: str, length: int = 24) -> str:
    """The id itself if it matches the pattern, or else letters and digits derived from it."""
    if re.fullmatch(accepted, text):
        return text
    from base64 import b64encode
    from hashlib import sha512

    return b64encode(sha512(text.encode()).digest()).translate(None, b"+/=")[:length].decode()


def portable_name(name: str) -> str:
    """A past call's name, which the model may have made up, in the letters that every provider accepts."""
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)[:64]


def arguments(call: ToolCall, written: object) -> str:
    """The call's arguments as the model wrote them, unless an escape in them may be half a character."""
    is_sound = isinstance(written, str) and written and "\\ud" not in written.lower()
    return str(written) if is_sound else dumps(call.input or {}).decode()


def unless_blank(text: str) -> str:
    """Many servers refuse text that is only white space."""
    return "" if text.isspace() else text


def cache_key(request: CallModel) -> str | None:
    return portable_id(request.conversation, r"[ -~]{1,64}") if request.conversation else None


def with_calls(
    native: tuple[Json, ...], calls: tuple[ToolCall, ...], is_call: Callable[[Json], bool]
) -> Iterator[tuple[Json, ToolCall | None]]:
    """Each block with its call, if it is one. Void calls are left out, and a call with no block gets an empty one."""
    unmatched, number = list(calls), 0
    for block in native:
        if not is_call(block):
            yield block, None
            continue
        if unmatched and unmatched[0].index <= number:
            yield block, unmatched.pop(0)
        number += 1
    for call in unmatched:
        yield {}, call
