"""Requests of Gemini's generateContent."""

import re
from urllib.parse import quote

from agentctl_core.effects import CallModel
from agentctl_core.messages import Image, Message, Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json
from agentctl_core.wire.fields import as_objects, as_text
from agentctl_core.wire.schemas import BOUNDS, KEYWORDS, Subset, bare, is_finite
from agentctl_core.wire.writer import (
    GO_ON,
    NO_TEXT,
    BaseWriter,
    forbids_tools,
    model_id,
    object_schema,
    portable_name,
    present,
    unless_blank,
    with_calls,
)

SKIP_SIGNATURE = "skip_thought_signature_validator"  # vouches for a call that this model did not make
SUBSET = Subset(KEYWORDS | BOUNDS | {"prefixItems", "oneOf"}, whole=is_finite)

_BUDGETS = {"minimal": 512, "low": 2048, "medium": 8192}  # for models that know no levels
_HIGHEST_BUDGET = 24_576


class Writer(BaseWriter):
    CONVERSATION = "contents"

    def path(self, request: CallModel) -> tuple[str, dict[str, str]]:
        model = model_id(request)
        resource = quote(model if model.startswith(("models/", "tunedModels/")) else f"models/{model}", safe="/@")
        path = f"{self._version_path('v1beta' if model.endswith('-latest') else 'v1')}/{resource}"
        return (f"{path}:streamGenerateContent", {"alt": "sse"}) if request.stream else (f"{path}:generateContent", {})

    def models_path(self, cursor: str | None) -> tuple[str, dict[str, str]]:
        return f"{self._version_path('v1')}/models", {"pageToken": cursor} if cursor else {}

    @staticmethod
    def read_models(page: Json) -> tuple[list[str], str | None]:
        names = [as_text(model.get("name")) for model in as_objects(page["models"] if page else None)]
        return [name.removeprefix("models/") for name in names], as_text(page.get("nextPageToken")) or None

    def headers(self) -> dict[str, str]:
        return {"accept": "*/*"}

    def key_headers(self, key: str) -> dict[str, str]:
        return super().key_headers(key) if self.endpoint.on_vertex else {"x-goog-api-key": key}

    def fields(self, request: CallModel) -> Json:
        config = present(
            maxOutputTokens=request.max_output_tokens,
            temperature=request.temperature,
            thinkingConfig=_thinking(request),
            **_format(request, self.subset),
        )
        return {
            "systemInstruction": {"parts": [{"text": request.system}]} if request.system else None,
            "generationConfig": config or None,
            "toolConfig": {"functionCallingConfig": {"mode": "NONE"}} if forbids_tools(request) else None,
            "continuationToken": self._token(request.messages[-1], request.model) if request.messages else None,
        }

    def conversation(self, request: CallModel) -> tuple[Message, ...]:
        """A paused reply goes on from its token and the very request that began it."""
        end = len(request.messages)
        while end and self._token(request.messages[end - 1], request.model):
            end -= 1
        if end == len(request.messages) and end and isinstance(request.messages[-1], Reply):
            return (*request.messages, GO_ON)  # a final model turn is rejected
        return request.messages[:end]

    def tools(self, tools: tuple[ToolSpec, ...]) -> list[Json]:
        declarations = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": object_schema(tool.schema)}
            for tool in tools
        ]
        return [{"functionDeclarations": declarations}]

    def prompt(self, prompt: Prompt) -> list[Json]:
        return [{"role": "user", "parts": _images(prompt.images) + _text(prompt.text) or _text(NO_TEXT)}]

    def reply(self, reply: Reply, native: tuple[Json, ...]) -> list[Json]:
        blocks = with_calls(native or tuple(_text(reply.text)), reply.calls, lambda b: bool(b.get("functionCall")))
        parts = [_call(block, call) if call else block for block, call in blocks if _is_accepted(block)]
        return [{"role": "model", "parts": parts}] if parts else []

    def results(self, results: Results) -> list[Json]:
        """Images follow in a turn of their own, which every generation of models accepts."""
        answers = [_result(call, result) for call, result in results.pairs]
        pictures: list[Json] = []
        for call, result in results.pairs:
            if result.images:
                pictures += _text(f"From the {call.name} call:") + _images(result.images)
        return [{"role": "user", "parts": parts} for parts in (answers, pictures) if parts]

    def merged(self, last: Json, item: Json) -> Json | None:
        both = last["role"] == item["role"] == "model"
        return {"role": "model", "parts": last["parts"] + item["parts"]} if both else None

    def _token(self, message: Message, model: str) -> str | None:
        native = self.native(message, model) if isinstance(message, Reply) else ()
        return native[-1].get("continuationToken") if native else None

    def _version_path(self, default: str) -> str:
        return "" if re.search(r"/v\d+((alpha|beta)\d*)?(/|\?|$)", self.endpoint.base_url) else f"/{default}"


def _is_early(request: CallModel) -> bool:
    return "gemini-1" in request.model or "gemini-2" in request.model


def _thinking(request: CallModel) -> Json | None:
    effort = request.effort
    if not effort:
        return None
    if _is_early(request):
        budget = 0 if effort == "none" else _BUDGETS.get(effort, _HIGHEST_BUDGET)
        return {"includeThoughts": bool(budget), "thinkingBudget": budget}
    return {"includeThoughts": True, "thinkingLevel": {"none": "minimal", "max": "xhigh"}.get(effort, effort).upper()}


def _format(request: CallModel, subset: Subset) -> Json:
    schema = request.output_schema
    if schema is None or (request.tools and _is_early(request)):
        return {}
    return {"responseMimeType": "application/json", "responseJsonSchema": bare(schema)} if subset.holds(schema) else {}


def _is_accepted(part: Json) -> bool:
    is_blank = "text" in part and part.keys() <= {"text", "thought"} and not str(part["text"] or "").strip()
    return not is_blank and "continuationToken" not in part


def _text(text: str) -> list[Json]:
    return [{"text": text}] if unless_blank(text) else []


def _images(images: tuple[Image, ...]) -> list[Json]:
    return [{"inlineData": {"mimeType": image.media_type, "data": image.data}} for image in images]


def _id(call: ToolCall) -> Json:
    """A call that came with no id is matched to its result by order."""
    return {"id": call.id} if call.wire_id else {}


def _call(block: Json, call: ToolCall) -> Json:
    block = block or {"functionCall": {"name": call.name, "args": call.input or {}}, "thoughtSignature": SKIP_SIGNATURE}
    return {**block, "functionCall": block["functionCall"] | {"name": portable_name(call.name)} | _id(call)}


def _result(call: ToolCall, result: ToolResult) -> Json:
    response = {"error" if result.is_error else "output": result.output}
    return {"functionResponse": {**_id(call), "name": portable_name(call.name), "response": response}}
