"""What a client's message says: a prompt, a decision or an answer. Messages here are in the protocol's JSON."""

import json
import re
from base64 import b64decode
from collections.abc import Mapping

from attrs import evolve

from agentctl_core.messages import Image
from agentctl_core.util.json import Json
from agentctl_shell import images
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.request import DecideRequest, check_text, file_section
from agentctl_shell.tools.a2a.protocol import data_text

_HOW_TO_DECIDE = (
    'The task awaits a decision. Send the text "approve [CALL_ID...]" or "deny [CALL_ID...][: REASON]", '
    'or the data {"decision": "approve" or "deny", "call_ids": [...], "reason": "..."}.'
)


class UnsupportedPart(UsageError):
    pass


def prompt(message: Json) -> tuple[str, tuple[Image, ...]]:
    texts, pictures = [], []
    for part in message["parts"]:
        if "url" in part:
            raise UnsupportedPart("This server fetches no file by URL. Send its bytes in `raw`.")
        if "raw" in part:
            data, name = b64decode(part["raw"]), part.get("filename") or "A file"
            if not data:  # which is also what protobuf makes of text that has no base64 in it
                raise UsageError(f"{name} is empty. Send its bytes in `raw`, as base64.")
            if images.media_type(data):
                pictures.append(images.checked_image(data, name))
            else:
                texts.append(file_section(name, _decoded(data, name)))
        else:
            texts.append(data_text(part["data"]) if "data" in part else part.get("text", ""))
    if len(pictures) > images.MAX_IMAGES:
        raise UsageError(f"One message takes up to {images.MAX_IMAGES} images.")
    return check_text("\n\n".join(texts)), tuple(pictures)


def _decoded(data: bytes, name: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
        if "\0" not in text:
            return text
    except UnicodeError:
        pass
    raise UnsupportedPart(f"{name} is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image. Convert it to one.")


def reply(session: str, message: Json, waiting: Mapping[str, str], receipt: str) -> DecideRequest:
    """`waiting` has the reason of each open review, by call. While a question is open, any text is its answer."""
    questions = [call for call, reason in waiting.items() if reason == "question"]
    if questions and not any(
        isinstance(data := part.get("data"), dict) and "decision" in data for part in message["parts"]
    ):
        answer, pictures = prompt(message)
        if pictures:
            raise UnsupportedPart("An answer is text or data. Send it without the image.")
        return DecideRequest(session, True, questions[:1], answer=answer, by=receipt)  # The model gets only the answer.
    request = decision(session, message)
    if questions and request.approved:
        calls = request.call_ids or [
            call for call, why in waiting.items() if why not in ("question", "unknown_outcome")
        ]
        if not calls or set(calls) & set(questions):
            raise UsageError("A question can't be approved. Send its answer as text.")
        request = evolve(request, call_ids=calls, every=False)
    return evolve(request, reason=f"{request.reason} {receipt}".strip())


def decision(session: str, message: Json) -> DecideRequest:
    """With no call ids it is about every waiting call, as with `--all`. Whatever is unclear decides nothing."""
    if data := [part["data"] for part in message["parts"] if "data" in part]:
        return _from_data(session, data[0] if len(data) == 1 else None)
    words, _, reason = " ".join(part.get("text", "") for part in message["parts"]).partition(": ")
    if not (found := re.fullmatch(r"(?is)\s*(approve|deny)(?:[.!]|\s+(.*))?\s*", words)):
        raise UsageError(_HOW_TO_DECIDE)
    calls = (found[2] or "").split()
    return DecideRequest(session, found[1].lower() == "approve", calls, not calls, reason.strip())


def _from_data(session: str, data: object) -> DecideRequest:
    if isinstance(data, dict) and data.keys() <= {"decision", "call_ids", "reason"}:
        calls, reason = data.get("call_ids", []), data.get("reason", "")
        names_calls = isinstance(calls, list) and all(isinstance(each, str) for each in calls)
        is_clear = names_calls and (calls or "call_ids" not in data) and isinstance(reason, str)
        if is_clear and data.get("decision") in ("approve", "deny"):
            return DecideRequest(session, data["decision"] == "approve", calls, not calls, reason)
    raise UsageError(_HOW_TO_DECIDE)
