"""Replies of Gemini's generateContent.

The native blocks are the candidate's parts and, after a pause, an object with its `continuationToken`.
"""

from agentctl_core.pieces import Failure, StopReason, Usage
from agentctl_core.util.json import Json
from agentctl_core.wire.errors import bad_generation, excerpt, in_stream
from agentctl_core.wire.fields import as_list, as_object, as_text, dig, tokens
from agentctl_core.wire.reader import CUT_SHORT, BaseReader, Call, argument_text

_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION", "MODEL_ARMOR")
_STOPS: dict[str, StopReason] = {
    "STOP": "end_turn",
    "MAX_TOKENS": "max_tokens",
    "CONTINUATION": "pause_turn",
    **dict.fromkeys(_REFUSALS, "refusal"),
}
_TEXT_FIELDS = {"text", "thought"}
_FINAL_ERRORS = ("MISSING_THOUGHT_SIGNATURE", "PUP_LIMITED_DISABLED")


class Reader(BaseReader):
    FIELDS = ("candidates", "promptFeedback", "usageMetadata")
    ID_FIELDS = ("responseId", "modelVersion")

    def __init__(self) -> None:
        super().__init__()
        self._run: list[str] = []  # unsigned text, which becomes one part
        self._run_is_thought = False
        self._token = ""
        self._counts: Json = {}

    def read_event(self, event: Json, name: bytes) -> None:
        if isinstance(usage := event.get("usageMetadata"), dict) and usage != self._counts:
            self._counts = usage
            self.meter(_usage(usage))
        if event.get("error"):
            self.finish(in_stream(event))
        elif candidates := as_list(event.get("candidates")):
            self._read_candidate(as_object(candidates[0]))
        elif dig(event, "promptFeedback", "blockReason"):
            self.reason = "refusal"

    def read_end(self) -> None:
        """There is no sentinel, and some models say STOP in every chunk, so only the end of the body ends a reply."""
        if self.reason is None:
            self.finish(CUT_SHORT)
            return
        self._end_run()
        if self.reason == "pause_turn" and self._token:
            self.emit_block({"continuationToken": self._token})
        self.stop(self.reason)

    def sealed(self, call: Call, input: Json | None) -> Json:
        function = call.block["functionCall"]
        return {**call.block, "functionCall": {**function, "args": input or {}}} if "args" in function else call.block

    def _read_candidate(self, candidate: Json) -> None:
        for part in as_list(as_object(candidate.get("content")).get("parts")):
            self._read_part(as_object(part))
        if "finishReason" in candidate or "continuationToken" in candidate:
            self._read_finish(candidate)

    def _read_finish(self, candidate: Json) -> None:
        self._token = as_text(candidate.get("continuationToken")) or self._token
        finish = as_text(candidate.get("finishReason"))
        if finish in _STOPS or finish.startswith("IMAGE_"):
            if self.reason in (None, "end_turn"):
                self.reason = _STOPS.get(finish, "refusal")
        elif finish and not finish.endswith("UNSPECIFIED"):
            said = f"{finish} {as_text(candidate.get('finishMessage'))}"
            final = Failure("invalid_request", f"the provider ended the reply with {excerpt(said)}")
            self.finish(final if finish in _FINAL_ERRORS else bad_generation(said))

    def _read_part(self, part: Json) -> None:
        text, is_thought = as_text(part.get("text")), bool(part.get("thought"))
        self.say("reasoning" if is_thought else "text", text)
        if part.keys() <= _TEXT_FIELDS:
            if text and is_thought != self._run_is_thought:
                self._end_run()
                self._run_is_thought = is_thought
            self._run += [text] if text else []
            return
        self._end_run()
        if function := as_object(part.get("functionCall")):
            self.begin(call := Call(part, as_text(function.get("name")), as_text(function.get("id"))))
            self.add_arguments(call, argument_text(function.get("args")))
            self.release(everything=True)
        else:
            self.count_block()
            self.emit_block(part)

    def _end_run(self) -> None:
        if self._run:
            self.count_block()
            self.emit_block({"text": "".join(self._run), **({"thought": True} if self._run_is_thought else {})})
            self._run = []


def _usage(usage: Json) -> Usage:
    thoughts = tokens(usage, "thoughtsTokenCount")
    return Usage(
        input_tokens=tokens(usage, "promptTokenCount") + tokens(usage, "toolUsePromptTokenCount"),
        output_tokens=tokens(usage, "candidatesTokenCount") + thoughts,
        cached_tokens=tokens(usage, "cachedContentTokenCount"),
        reasoning_tokens=thoughts,
    )
