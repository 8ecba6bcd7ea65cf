"""Replies that look like an answer to a provider and are none: nothing at all, or a tool call written as text.

Such a call is never run, since it may be a quotation. Only a reply that ends in one counts, so prose may name one.
"""

import json
import re
from collections.abc import Collection
from itertools import islice
from typing import Literal

MAX_CANDIDATES = 8  # The places in one reply at which a call in JSON is looked for.

# The patterns are compiled on use: they take milliseconds, and most answers end in a way that needs none.
_TAGS = r"tool_calls?|tool_use|tool_code|function_calls?|function|invoke"
_CLOSING_TAG = rf"</(?:[^\s<>]*[:｜|])?({_TAGS})>\Z"
# A marker that opens a call, followed by what begins the call itself. Many notations have no closing one.
_OPENING = (
    rf"(?m)(?:<(?:{_TAGS})>|<function=[\w.-]+>|\[TOOL_(?:CALLS?|REQUEST)\]|<[|｜](?:tool[_▁]calls?\w*(?:▁begin)?|python_tag)[|｜]?>"
    r"|\bfunctools(?=\[)|\bto=functions\.[\w.-]+(?: ?(?:<\|\w+\|>|json)){0,4}|^```tool_(?:code|call)\w*|^Action Input:)"
    r"\s*(?:[{\[<]|[\w.:-]{1,80}(?:\(|\s*[{\[<]))"
)
_JSON_START = r'(?:\[\s*)?\{\s*"(?:name|tool|tool_name|function|type|id|tool_calls?|action|arguments)"'
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = {"arguments", "parameters", "input", "args", "action_input", "tool_input"}


def fault(text: str, tools: Collection[str]) -> Literal["no_answer", "call_in_text"] | None:
    if not any(char.isprintable() and not char.isspace() for char in text):
        return "no_answer"
    end, names = text.rstrip().removesuffix("```").rstrip(), {name.lower() for name in tools}
    is_call = names and (_ends_in_tags(end) or _ends_in_json(end, names) or _ends_in_code(end, names))
    return "call_in_text" if is_call else None


def _ends_in_tags(text: str) -> bool:
    if text.endswith(">") and (closing := re.search(_CLOSING_TAG, text[-80:])):
        return text.count(closing[1]) > 1
    return text.endswith(("}", "]", ">", ")")) and not text.endswith(".)") and bool(re.search(_OPENING, text))


def _ends_in_json(text: str, names: set[str]) -> bool:
    if not text.endswith(("}", "]")):
        return False
    starts = [found.start() for found in re.finditer(_JSON_START, text)]
    for start in {*islice(starts, MAX_CANDIDATES), *starts[-MAX_CANDIDATES:]}:
        try:
            if _is_call(json.loads(text[start:], strict=False), names):
                return True
        except (ValueError, RecursionError):
            continue
    return False


def _is_call(value: object, names: set[str]) -> bool:
    if isinstance(value, list):
        return bool(value) and _is_call(value[-1], names)
    if not isinstance(value, dict):
        return False
    is_named = any(str(value.get(key)).lower().removeprefix("functions.") in names for key in _NAME_KEYS)
    is_definition = "description" in value
    inner = (value.get(key) for key in ("function", "tool_call", "tool_calls"))
    if is_named and not is_definition and not _ARGUMENT_KEYS.isdisjoint(value):
        return True
    return any(_is_call(each, names) for each in inner)


def _ends_in_code(text: str, names: set[str]) -> bool:
    """`[read(path="a")]` as the last line, or `<read>…</read>` around its arguments."""
    pythonic = re.match(r"\[(\w+)\((?:\w+=|\))", text.rpartition("\n")[2]) if text.endswith(")]") else None
    tagged = re.search(r"</\w+>\s*</(\w+)>\Z", text[-200:])
    return any(found[1].lower() in names for found in (pythonic, tagged) if found)
