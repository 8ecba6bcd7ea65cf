"""What kind of failure a server reports, whether by HTTP status or inside a 200.

Gateways pass on each other's errors, so one set of rules serves every dialect.
"""

import re
from collections.abc import Mapping
from typing import Any

from agentctl_core.pieces import ErrorKind, Failure
from agentctl_core.util.json import Json, is_too_deep, loads, well_formed
from agentctl_core.wire.fields import dig
from agentctl_core.wire.limits import MAX_ERROR_BYTES, MAX_ERROR_CHARS

_PASSING = ("rate_limit", "server", "timeout", "protocol")
_WORD_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+/=."
_MAX_HINT_MS = 365 * 24 * 3600 * 1000

TOO_MANY_BYTES = (
    r"http 413|request_(body_)?too_large|request exceeds the maximum size|payload size exceeds|entity too large"
    r"|request_json_values_limit"
)
_OVERFLOW = (
    r"prompt (is )?too long|input is too long|context_length_exceeded|too_many_prompt_tokens"
    r"|exceed_context_size|exceed(s|ed)? (the |model'?s? |available |max |maximum )*context"
    r"|maximum (context|prompt) length|input token count.{0,40}exceeds the maximum|reduce the length of the messages"
    r"|context (length|size|window) (has been |is )?exceeded|greater than the context length|exceeded model token limit"
    r"|longer than the (model's context length|maximum model length)|model_context_window_exceeded"
    r"|exceed.{0,300}context[ _](window|length)|context[ _](window|length).{0,300}exceed"
    r"|input token count is.{0,40}only supports|range of input length should be|more than max tokens allowed"
)
_NO_MONEY = (
    r"insufficient[_ ](quota|balance|credits|funds)|credit[_ ]balance|spend_limit|usage_limit_(exceeded|reached)"
    r"|billing_(error|hard_limit|not_active|required)|specified (workspace )?api usage limits"
)
_BAD_KEY = r"api[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ](x-)?api[_ -]key"
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|millis|h|m|s)"
_UNIT_MS = {"ms": 1, "millis": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
_BAD_GENERATION = r"tool_use_failed|output_parse_failed|json_validate_failed"

# The status that an error inside a 200 stands for, by the words of its code or type.
_STATUS_BY_NAME = (
    (r"rate_?limit|resource_exhausted|slow_down|too_many_requests|throttl", 429),
    (r"authenticat|permission|unauthorized|forbidden", 401),
    (r"timeout|deadline_exceeded", 408),
    (r"server_error|overloaded|api_error|unavailable|internal", 500),
    (r"invalid|not_found|bad_?request|failed_precondition|policy|content_filter|unsupported|image|mismatch", 400),
)
_STATUS_BY_MESSAGE = ((r"rate limit|too many requests", 429), (_BAD_KEY, 401))  # if it has neither


def classify(status: int, headers: Mapping[str, str], body: bytes, now: float) -> Failure:
    """The failure that a non-2xx reply means. Header names are lower-case, and `now` is in epoch seconds."""
    text = body[:MAX_ERROR_BYTES].decode("utf-8-sig", "replace")
    try:
        error = _unwrap(loads(text))
    except ValueError:
        error = text
    kind = _kind(status, error)
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", "").lower(), kind in _PASSING)
    hint = _header_hint(headers, now)
    return Failure(
        kind,
        f"HTTP {status}: {_message(error) or excerpt(text) or 'no reason was given'}{_code(kind, error)}",
        retryable and kind not in ("quota", "context_overflow"),
        _body_hint(error) if hint is None else hint,
    )


def is_error_report(value: Json) -> bool:
    """Whether JSON that holds no part of a reply is an error, in one of the forms that servers give those."""
    return bool(
        value.get("error")
        or "error" in (value.get("type"), value.get("object"))
        or ("message" in value and "code" in value)
        or value.keys() == {"detail"}
        or dig(value, "base_resp", "status_code")
    )


def in_stream(report: object) -> Failure:
    """An error inside a 200, classified as if its own code were the status."""
    error = _unwrap(report)
    kind = _kind(_own_status(error), error)
    message = _message(error) or excerpt(_names(error)) or "the provider reported an error and gave no reason"
    return Failure(kind, message + _code(kind, error), kind in _PASSING, _body_hint(error))


def bad_generation(reason: str) -> Failure:
    """The provider gave up on this reply; another attempt may well succeed."""
    return Failure("server", f"the provider ended the reply with {excerpt(reason)}", retryable=True)


def excerpt(text: str, limit: int = MAX_ERROR_CHARS) -> str:
    """The start of a server's text, as one printable line. It ends between words: half a key would not be masked."""
    start = text if len(text) <= limit else text[:limit].rstrip(_WORD_CHARACTERS) or text[:limit]
    line = " ".join("".join(c if c.isprintable() else " " for c in well_formed(start)).split())
    return line + "…" if len(text) > limit else line


def _unwrap(report: Any) -> Any:
    if is_too_deep(report):
        return None
    if isinstance(report, list) and report:
        report = report[0]
    return next((report[key] for key in ("error", "base_resp") if isinstance(dig(report, key), dict)), report)


def _message(error: object) -> str:
    if isinstance(error, str):
        return excerpt(error)
    said = (*(dig(error, key) for key in ("message", "error", "detail", "status_msg")), dig(error, "metadata", "raw"))
    return excerpt(": ".join(each for each in said if each and isinstance(each, str)))


def _code(kind: ErrorKind, error: object) -> str:
    """A refusal's code outlasts its wording, so a repair may go by it."""
    code = dig(error, "code")
    is_telling = kind == "invalid_request" and isinstance(code, str) and "_" in code and _message(error)
    return f" ({excerpt(code, 80)})" if is_telling else ""


def _names(error: object) -> str:
    return " ".join(name for key in ("code", "type", "status") if isinstance(name := dig(error, key), str))


def _own_status(error: object) -> int:
    for key in ("status_code", "code", "status"):
        if re.fullmatch(r"[45]\d\d", code := str(dig(error, key))):
            return int(code)
    for table, text in ((_STATUS_BY_NAME, _names(error)), (_STATUS_BY_MESSAGE, _message(error))):
        for words, status in table:
            if re.search(words, text.lower()):
                return status
    return 500


def _kind(status: int, error: object) -> ErrorKind:
    words = str(error)[:MAX_ERROR_BYTES].lower()
    if status == 402 or re.search(_NO_MONEY, words):
        return "quota"
    if status == 429 and "request too large" in words:  # No wait helps a request that is over a whole minute's limit.
        return "context_overflow"
    if status == 429:
        return "quota" if re.search(r"'quotaid': '[^']{0,200}perday", words) else "rate_limit"
    if status in (401, 403) or (status < 500 and re.search(_BAD_KEY, words)):
        return "auth"
    if status == 413 or re.search(f"{_OVERFLOW}|{TOO_MANY_BYTES}", words):
        return "context_overflow"
    if status == 408:
        return "timeout"
    if status in (409, 499) or status >= 500 or re.search(_BAD_GENERATION, words):
        return "server"
    return "invalid_request"


def _header_hint(headers: Mapping[str, str], now: float) -> int | None:
    after = headers.get("retry-after", "")
    for hint in (_milliseconds(headers.get("retry-after-ms", ""), 1), _milliseconds(after, 1000)):
        if hint:
            return hint
    return _until(after, now) if after[:1].isalpha() else _milliseconds(after, 1000)


def _until(date: str, now: float) -> int | None:
    from calendar import timegm
    from email.utils import parsedate_tz

    try:
        parts = parsedate_tz(date)
        return _milliseconds(max(0, timegm(parts[:6]) - (parts[9] or 0) - now), 1000) if parts else None
    except (ValueError, OverflowError):
        return None


def _body_hint(error: object) -> int | None:
    details = dig(error, "details")
    for detail in details if isinstance(details, list) else ():
        if isinstance(delay := dig(detail, "retryDelay"), str):
            return _milliseconds(delay.removesuffix("s"), 1000)
    if named := re.search(rf"(?:try again|retry) (?:in|after) ((?:{_DURATION} ?)+)", _message(error).lower()):
        return _milliseconds(sum(float(n) * _UNIT_MS[unit] for n, unit in re.findall(_DURATION, named[1])), 1)
    return None


def _milliseconds(amount: str | float, scale: int) -> int | None:
    try:
        value = float(amount) * scale
    except ValueError:
        return None
    return round(min(value, _MAX_HINT_MS)) if value >= 0 else None
