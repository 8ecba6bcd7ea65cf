"""How wide text is on a terminal, for the views that do without rich."""

import unicodedata


def _width_of(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def cells(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_width_of, text))


def fitting(text: str, room: int) -> str:
    """The longest beginning that fits."""
    if text.isascii():
        return text[:room]
    for at, character in enumerate(text):
        if (room := room - _width_of(character)) < 0:
            return text[:at]
    return text


def clipped(text: str, room: int) -> str:
    return text if cells(text) <= room else fitting(text, room - 1) + "…"


def padded(text: str, room: int) -> str:
    return text + " " * (room - cells(text))
