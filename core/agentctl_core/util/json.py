"""JSON in and out. Whatever `loads` returns, `dumps` can write."""

import re
from contextlib import suppress
from typing import Any

import orjson

Json = dict[str, Any]

MAX_DEPTH = 64
_SURROGATE = re.compile("[\ud800-\udfff]")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 19  # the shortest that may not fit 64 bits


def well_formed(text: str) -> str:
    """The text with surrogate pairs joined and each lone surrogate as U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def dumps(value: object, *, sort_keys: bool = False) -> bytes:
    """Compact UTF-8 JSON on one line."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError:  # a lone surrogate, or an integer beyond 64 bits
        import json

        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys, default=_unpacked)
        return well_formed(text).encode()


def _unpacked(fragment: object) -> Any:
    """What an `orjson.Fragment` holds. Raises TypeError for what is no JSON at all."""
    if not isinstance(fragment, orjson.Fragment):
        raise TypeError(f"a {type(fragment).__name__} is not JSON")
    return strict_loads(orjson.dumps(fragment))


def strict_loads(data: bytes) -> Any:
    """Raises ValueError. Integers stay whole: orjson alone would round those beyond 64 bits, such as long ids."""
    value = orjson.loads(data)
    if _LONG_NUMBER in data.translate(_DIGITS_AS_ZEROS):
        import json

        with suppress(RecursionError):
            return json.loads(data)
    return value


def loads(text: str | bytes) -> Any:
    """Parse strict JSON, forgiving only lone surrogates and bad UTF-8. Raises ValueError."""
    try:
        return strict_loads(text.encode() if isinstance(text, str) else text)
    except ValueError:
        import json

        source = text.decode(errors="replace") if isinstance(text, bytes) else text
        try:
            return strict_loads(well_formed(json.dumps(json.loads(source), ensure_ascii=False)).encode())
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


def is_too_deep(value: object, allowed: int = MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return allowed == 0 or any(is_too_deep(child, allowed - 1) for child in children)
