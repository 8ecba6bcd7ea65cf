"""Small provider streams of our own, and the means to decode them and send the result back."""

import json
from typing import NamedTuple

from agentctl_core.effects import CallModel
from agentctl_core.messages import Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.pieces import CallClosed, CallOpened, Delta, Failure, Metered, NativeBlock, Stopped
from agentctl_core.wire.decoder import Decoder
from agentctl_core.wire.encoder import Encoder
from agentctl_core.wire.endpoint import Endpoint

MODEL = "vendor/model"
DONE = b"data: [DONE]\n\n"


def sse(*events):
    """A body from JSON events, named after their `type` if they have one. Bytes pass as they are."""
    return b"".join(event if isinstance(event, bytes) else _framed(event) for event in events)


def _framed(event):
    name = f"event: {event['type']}\n" if isinstance(event.get("type"), str) and event["type"].isascii() else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(index=None, id=None, name=None, arguments=None, **more):
    function = _given(name=name, arguments=arguments)
    return chunk(tool_calls=[_given(index=index, id=id, function=function, **more)])


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def text_block(index, *texts):
    return block(index, {"type": "text", "text": ""}, *({"type": "text_delta", "text": text} for text in texts))


def tool_block(index, id, name, *fragments, type="tool_use"):
    deltas = ({"type": "input_json_delta", "partial_json": each} for each in fragments)
    return block(index, {"type": type, "id": id, "name": name, "input": {}}, *deltas)


def message(*blocks, stop="end_turn"):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 3, "output_tokens": 1}
    return [
        {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}},
        *(event for each in blocks for event in each),
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 9, "input_tokens": None}},
        {"type": "message_stop"},
    ]


def event(kind, index=None, **fields):
    return _given(type=f"response.{kind}", output_index=index, **fields)


def said_item(text, id="msg_1", **more):
    content = [{"type": "output_text", "text": text, "annotations": []}] if text else []
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content, **more}


def call_item(arguments, call_id="c1", name="ls", **more):
    item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id}
    return {**item, "name": name, "arguments": arguments, **more}


def thought_item(**more):
    return {"type": "reasoning", "id": "rs_1", "summary": [], **more}


def completed(*output, kind="completed", **more):
    return event(kind, response={"status": kind, "output": list(output), **more})


def parts(*each, finish=None, **more):
    return {"candidates": [_given(content={"role": "model", "parts": list(each)}, finishReason=finish, **more)]}


def _given(**fields):
    return {name: value for name, value in fields.items() if value is not None}


# In each dialect: signed reasoning "Hm.", the text "Rain 🌧 in Tromsø", and two calls.
_ONE, _TWO = '{"path": "é"}', '{"path": "b"}'
TURNS = {
    "openai-chat": [
        chunk(role="assistant", reasoning_content="Hm."),
        chunk(content="Rain \ud83c"),
        chunk(content="\udf27 in Tromsø"),
        fragment(0, "c1", "ls", _ONE[:5]),
        fragment(0, arguments=_ONE[5:]),
        fragment(1, "c2", "ls", _TWO),
        chunk("tool_calls"),
        {"choices": [], "usage": {"prompt_tokens": 28, "completion_tokens": 9}},
        DONE,
    ],
    "anthropic": message(
        block(
            0,
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": "Hm."},
            {"type": "signature_delta", "signature": "c2ln"},
        ),
        text_block(1, "Rain \ud83c", "\udf27 in Tromsø"),
        tool_block(2, "c1", "ls", _ONE[:5], _ONE[5:]),
        tool_block(3, "c2", "ls", _TWO),
        stop="tool_use",
    ),
    "openai-responses": [
        event("output_item.added", 0, item=thought_item(encrypted_content="c2")),
        event("reasoning_summary_text.delta", 0, delta="Hm."),
        event("output_item.done", 0, item=thought_item(encrypted_content="c2ln")),
        event("output_item.added", 1, item=said_item("")),
        event("output_text.delta", 1, delta="Rain \ud83c"),
        event("output_text.delta", 1, delta="\udf27 in Tromsø"),
        event("output_item.done", 1, item=said_item("Rain 🌧 in Tromsø", phase="commentary")),
        event("output_item.added", 2, item=call_item("")),
        event("function_call_arguments.delta", 2, delta=_ONE[:5]),
        event("function_call_arguments.delta", 2, delta=_ONE[5:]),
        event("output_item.done", 2, item=call_item(_ONE)),
        event("output_item.done", 3, item=call_item(_TWO, "c2")),
        completed(call_item(_ONE), call_item(_TWO, "c2"), usage={"input_tokens": 28, "output_tokens": 9}),
    ],
    "gemini": [
        parts({"text": "Hm.", "thought": True}),
        parts({"text": "Rain \ud83c"}),
        parts({"text": "\udf27 in Tromsø"}),
        parts({"functionCall": {"id": "c1", "name": "ls", "args": {"path": "é"}}, "thoughtSignature": "c2ln"}),
        parts({"functionCall": {"id": "c2", "name": "ls", "args": {"path": "b"}}}),
        parts({"text": ""}, finish="STOP")
        | {"usageMetadata": {"promptTokenCount": 28, "candidatesTokenCount": 4, "thoughtsTokenCount": 5}},
    ],
}


class Decoded(NamedTuple):
    pieces: list

    def of(self, kind):
        return [piece for piece in self.pieces if isinstance(piece, kind)]

    def deltas(self, kind):
        return [delta.text for delta in self.of(Delta) if delta.kind == kind]

    @property
    def text(self):
        return "".join(self.deltas("text"))

    @property
    def reasoning(self):
        return "".join(self.deltas("reasoning"))

    @property
    def calls(self):
        """(id, name, input) of each closed call."""
        opened = {call.index: call for call in self.of(CallOpened)}
        return [(opened[call.index].wire_id, opened[call.index].name, call.input) for call in self.of(CallClosed)]

    @property
    def usage(self):
        return self.of(Metered)[-1].usage

    @property
    def end(self):
        """The stop's reason, or the failure's kind."""
        last = self.pieces[-1]
        return last.reason if isinstance(last, Stopped) else last.kind

    def reply(self, model=MODEL):
        """The reply as the reducer keeps it, with a new id for a call whose own is missing or taken."""
        calls = []
        for index, (wire_id, name, input) in enumerate(self.calls):
            is_new = wire_id and all(call.id != wire_id for call in calls)
            calls.append(ToolCall(wire_id if is_new else f"minted_{index}", name, input, index, wire_id))
        native = tuple(each.block for each in self.of(NativeBlock))
        return Reply(model, self.text, self.reasoning, tuple(calls), native)


def decode_reads(dialect, reads):
    decoder = Decoder(dialect)
    decoded = Decoded([piece for read in reads for piece in decoder.feed(read)] + decoder.close())
    assert decoder.done
    assert decoded.of(Stopped | Failure) == decoded.pieces[-1:]
    return decoded


def decode(dialect, *events):
    """Decode a body whole and byte by byte, which must agree."""
    body = sse(*events)
    whole = decode_reads(dialect, [body])
    assert whole == decode_reads(dialect, [body[at : at + 1] for at in range(len(body))])
    return whole


def answered(reply):
    """A conversation that holds the reply and goes on."""
    results = Results(tuple((call, ToolResult("ok")) for call in reply.calls))
    return Prompt("Go."), reply, results if reply.calls else Prompt("More.")


def request(*messages, model=MODEL, system="", **options):
    return CallModel("ticket", model, system, messages, **options)


def sent(dialect, *messages, quirks=(), **options):
    """The parsed body of a request."""
    endpoint = Endpoint(dialect, "http://127.0.0.1/v1", quirks=frozenset(quirks))
    return json.loads(Encoder(endpoint).encode(request(*messages, **options)).body)
