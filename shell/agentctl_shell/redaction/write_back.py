"""Tells when a call would put a mask where a secret stood.

It goes by the call and the files as they are now, never by what the model was shown, so it holds across a resume.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator

from agentctl_shell.redaction import patterns, secret_files
from agentctl_shell.redaction.patterns import MASK, REACH
from agentctl_shell.redaction.redactor import BLOCK, Redactor

EXPLANATION = f"{MASK} only stands for a secret that you can't see."
REMEDY = "To change the rest of a file, use `edit` on text without the secret, or append to it."

_ANY_MASK = f"(?i){re.escape(MASK)}"
_LABEL = r"""(?:([\w-]++)\\?["']? *+[=:]|(--[\w-]++) |login \S++\s++(password) ) *+\\?["']?\Z"""
_OTHER_PLACE = r"(?:://[^\s/]*+|(?:[Bb]earer|Basic|: basic) |PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n)*+)\Z"


def stands_for_secret(text: str) -> bool:
    """Whether the text has a mask in a secret's place, as in `TOKEN=[redacted]`, and not as a word in a sentence."""
    for mask in re.finditer(_ANY_MASK, text):
        before = text[max(mask.start() - 120, 0) : mask.start()]
        label = re.search(_LABEL, before)
        if re.search(_OTHER_PLACE, before) or (label and patterns.is_secret_name(label[label.lastindex or 0])):
            return True
    return False


def objection(input: object, redactor: Redactor) -> str | None:
    """Why a tool whose effect can't be foreseen must not get this input, if it must not."""
    arguments = list(strings(input))
    masked = [(name, text) for name, text in arguments if re.search(_ANY_MASK, text)]
    if not masked:
        return None
    if any(text.strip().lower() == MASK or stands_for_secret(f"{name}={text}") for name, text in masked):
        return (
            f"Nothing was done: this call has {MASK} in a secret's place. {EXPLANATION} {REMEDY} "
            "In a command, use the variable, as in $NAME. For text that is meant to show the mask, use `write`."
        )
    mention = "\n".join(text for _, text in arguments)
    for path in secret_files.named_in(mention, redactor.workspace, redactor.home, only_secret=False):
        redactor.learn([path])
        if redactor.spans(secret_files.text_of(path)):
            name = os.path.basename(path)
            return f"Nothing was done: this call could put {MASK} over a secret in {name}. {EXPLANATION} {REMEDY}"
    return None


def strings(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a call's input, with the name of its argument."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from strings(child, key)
    elif isinstance(value, list):
        for child in value:
            yield from strings(child, name)


def replaces_secret(before: bytes, after: bytes, redactor: Redactor) -> bool:
    """Whether a change of a file takes a secret away and brings a new mask."""
    return bool(_masks(after) - _masks(before)) and drops_secret(before, after, redactor)


def drops_secret(before: bytes, after: bytes, redactor: Redactor) -> bool:
    return bool(_secrets(before, redactor) - _secrets(after, redactor))


def _masks(data: bytes) -> Counter[bytes]:
    """Each mask, with what precedes it on its line."""
    starts = (found.start() for found in re.finditer(_ANY_MASK.encode(), data)) if b"[" in data else ()
    return Counter(data[max(at - 40, 0) : at].rpartition(b"\n")[2] for at in starts)


def _secrets(data: bytes, redactor: Redactor) -> Counter[str]:
    found: Counter[str] = Counter()
    for at in range(0, len(data), BLOCK):
        parts = data[max(at - REACH, 0) : at], data[at : at + BLOCK], data[at + BLOCK : at + BLOCK + REACH]
        before, block, after = (part.decode(errors="surrogateescape") for part in parts)
        text = before + block + after
        found.update(text[start:end] for start, end in redactor.spans(text) if 0 <= start - len(before) < len(block))
    return found
