"""The refusals that a changed request mends, one row each.

History and tools are sent again with every request, so one refusal would otherwise end a session for good. A row
knows the provider's words and the change. The core keeps the row's name, as NAME or NAME:ARGUMENT, for every later
request to that model. Those names are in journals, so a row is never renamed.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat

from attrs import evolve, frozen

from agentctl_core.effects import CallModel
from agentctl_core.messages import Image, Message, Reply
from agentctl_core.util.json import Json, dumps
from agentctl_core.util.text import derive
from agentctl_core.wire import attachments, tool_schemas
from agentctl_core.wire.attachments import is_pdf
from agentctl_core.wire.errors import TOO_MANY_BYTES

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@frozen(eq=False, repr=False)
class Repair:
    """A row with no change of its own turns on the quirk of its name."""

    words: str  # a pattern for the refusal's message, in lower case
    arguments: Callable[[CallModel, str], Iterable[str]] = lambda request, message: ("",)  # to try, best first
    request: Callable[[CallModel, str], CallModel] | None = None
    message: Callable[[Message, str], Message] | None = None
    schema: Callable[[Json], Json] | None = None  # of each tool


def _newest(is_suspect: Callable[[Image], bool]) -> Callable[[CallModel, str], Iterator[str]]:
    """The provider took what came earlier, so the last message with such an attachment is blamed first."""

    def arguments(request: CallModel, refusal: str) -> Iterator[str]:
        for message in reversed(request.messages):
            if digests := [digest for digest, image in attachments.attached(message).items() if is_suspect(image)]:
                yield ",".join(digests)

    return arguments


def _older_half(request: CallModel, refusal: str) -> Iterator[str]:
    digests = [digest for message in request.messages for digest in attachments.attached(message)]
    if digests and "per min" not in refusal:  # Groq gives a limit of tokens the status of too many bytes.
        yield ",".join(digests[: (len(digests) + 1) // 2])


def _without_listed(message: Message, digests: str) -> Message:
    return attachments.without(message, lambda digest, image: digest in digests)


def signed(messages: Iterable[Message]) -> str:
    """The argument of `drop_reasoning` for these messages."""
    return ",".join(_digest(each) for each in messages if isinstance(each, Reply) and each.native and not each.unsigned)


def _digest(reply: Reply) -> str:
    return derive(dumps(reply.native).decode())[:8]


def _unsigned(message: Message, digests: str) -> Message:
    is_listed = isinstance(message, Reply) and message.native and _digest(message) in digests
    return evolve(message, unsigned=True) if is_listed and isinstance(message, Reply) else message


def _efforts(request: CallModel, refusal: str) -> Iterator[str]:
    """ASKED=GIVEN: the nearest level that the refusal lists, or else the next towards the middle, or else none."""
    if request.effort not in EFFORTS:
        return
    asked, middle = EFFORTS.index(request.effort), EFFORTS.index("medium")
    complaint, *listed = re.split(r"(?:supported|valid) (?:values|levels)|must be one of", refusal, maxsplit=1)
    levels = [at for at, level in enumerate(EFFORTS) if listed and re.search(rf"\b{level}\b", listed[0])]
    if not levels and re.search(rf"\b{request.effort}\b|thinking.level|disabled|budget", complaint):
        levels = list(range(min(asked, middle), max(asked, middle) + 1))
    for at in sorted(levels, key=lambda at: (abs(at - asked), abs(at - middle))):
        yield f"{request.effort}={EFFORTS[at]}"
    yield f"{request.effort}="


def _with_effort(request: CallModel, argument: str) -> CallModel:
    asked, _, given = argument.partition("=")
    return evolve(request, effort=given or None) if request.effort == asked else request


_CAP = (
    r"max_(?:completion_|output_)?tokens\b.{0,80}?"
    r"(?:\d > |supports at most |less than or equal to `?|is \[1, ?)([1-9]\d{2,8})\b"
)


def _capped(request: CallModel, cap: str) -> CallModel:
    return evolve(request, max_output_tokens=min(request.max_output_tokens or int(cap), int(cap)))


def _unknown(field: str) -> str:
    """The ways in which servers say that they don't take a field."""
    refused = (
        "unknown|unrecognized|unsupported|unexpected|not (supported|permitted|allowed)|extra.forbidden|not support"
    )
    return rf"({field}).{{0,60}}({refused})|({refused}).{{0,60}}({field})"


# The first row whose words match, and which changes the request, is taken.
REPAIRS = {
    "flat_schemas": Repair(r"(oneof|anyof|allof).{0,60}top level", schema=tool_schemas.flattened),
    "array_items": Repair(r"array schema missing items|\.items: missing field", schema=tool_schemas.with_items),
    "property_names": Repair(r"property keys should match pattern", schema=tool_schemas.renamed),
    "shed_attachments": Repair(TOO_MANY_BYTES, _older_half, message=_without_listed),
    "drop_images": Repair(
        r"(could not|unable to|failed to) (process|decode|load) (input |the )?image|not represent a valid image"
        r"|invalid image|image (data )?is not valid|image (dimensions )?exceeds?|too many images"
        r"|uploaded an unsupported image|image does not match the provided media type"
        r"|invalid_(base64_)?image|image_(file_)?too_|image_parse_error|unsupported_image_media|empty_image",
        _newest(lambda image: not is_pdf(image)),
        message=_without_listed,
    ),
    "no_images": Repair(
        _unknown(r"image|\bvision") + r"|support image input|not a multimodal model|image_url is only supported",
        message=lambda message, _: attachments.without(message, lambda _, image: not is_pdf(image)),
    ),
    "no_pdfs": Repair(
        _unknown(r"\b(input_)?file\b|document|pdf") + r"|content.{0,30}type|invalid value: 'file'|support file input",
        message=lambda message, _: attachments.without(message, lambda _, image: is_pdf(image)),
    ),
    "pdf_as_text": Repair(r"pdf|\bdocument|\bfile", _newest(is_pdf), message=_without_listed),
    "drop_reasoning": Repair(
        r"invalid `?signature|bound to a different conversation|encrypted.content|thought.signature"
        r"|thinking.{0,60}cannot be modified|item.{0,60}'rs_|required '?reasoning'? item",
        lambda request, _: (signed(request.messages),),
        message=_unsigned,
    ),
    "nearest_effort": Repair(
        _unknown(r"effort|thinking|reasoning\b")
        + r"|supported values.{0,80}'high'|effort.{0,30}must be one of|budget 0 is invalid",
        _efforts,
        request=_with_effort,
    ),
    "output_limit": Repair(_CAP, lambda _, refusal: re.findall(_CAP, refusal), request=_capped),
    "no_output_schema": Repair(
        _unknown(r"response_format|json_schema|output_config\.format")
        + r"|too many (optional parameters|parameters with union)|grammar is too large|schema is too complex"
        r"|invalid schema for response_format|response_format type is unavailable|too many states",
        request=lambda request, _: evolve(request, output_schema=None),
    ),
    "no_temperature": Repair(_unknown("temperature"), request=lambda request, _: evolve(request, temperature=None)),
    "max_tokens": Repair(_unknown("max_completion_tokens")),
    "no_stream_options": Repair(_unknown("stream_options")),
    "no_cache_control": Repair(_unknown("cache_control")),
    "no_cache_key": Repair(_unknown("prompt_cache_key")),
    "no_reasoning_echo": Repair(_unknown(r"reasoning(_content|_details)?\b")),
}


def candidates(request: CallModel, refusal: str) -> Iterator[str]:
    """The repairs that may mend the refusal of this request, which has those in force applied."""
    refusal = refusal.lower()
    for name, row in REPAIRS.items():
        if re.search(row.words, refusal):
            yield from (f"{name}:{argument}" if argument else name for argument in row.arguments(request, refusal))


class InForce:
    """Applies a model's repairs in the order in which they were made. One that this release lacks does nothing."""

    def __init__(self, repairs: Iterable[str]) -> None:
        steps = [step.partition(":") for repair in repairs for step in repair.split()]
        self.names = frozenset(name for name, _, _ in steps)
        self._steps = [(REPAIRS[name], argument) for name, _, argument in steps if name in REPAIRS]
        self._changed: list[tuple[Message, Message]] = []  # as given and as sent, in the last request

    def request(self, request: CallModel) -> CallModel:
        """A changed message stays the same object from turn to turn, so that its encoding can be kept."""
        for row, argument in self._steps:
            request = row.request(request, argument) if row.request else request
        if not any(row.message for row, _ in self._steps):
            return request
        known = zip(request.messages, chain(self._changed, repeat(None)), strict=False)
        self._changed = [pair if pair and pair[0] is each else (each, self._message(each)) for each, pair in known]
        return evolve(request, messages=tuple(sent for _, sent in self._changed))

    def _message(self, message: Message) -> Message:
        for row, argument in self._steps:
            message = row.message(message, argument) if row.message else message
        return message

    def schema(self, schema: Json) -> Json:
        """These changes come in the order of the table, so that a flattened property can be renamed."""
        for name, row in REPAIRS.items():
            schema = row.schema(schema) if row.schema and name in self.names else schema
        return schema

    def original_names(self, schema: Json) -> dict[str, str]:
        """What the renamed properties of a tool are really called."""
        if "property_names" not in self.names:
            return {}
        flat = tool_schemas.flattened(schema) if "flat_schemas" in self.names else schema
        return {sent: name for name, sent in tool_schemas.portable_properties(flat).items()}
