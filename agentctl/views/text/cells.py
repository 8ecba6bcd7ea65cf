"""How wide text is on a terminal, for the views that do without rich."""


def cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import width

    return width(text, control_codes="ignore")


def fitting(text: str, room: int) -> str:
    """The longest beginning that fits."""
    if text.isascii():
        return text[:room]
    from wcwidth import iter_graphemes

    end = 0
    for grapheme in iter_graphemes(text):
        if (room := room - cells(grapheme)) < 0:
            break
        end += len(grapheme)
    return text[:end]


def clipped(text: str, room: int) -> str:
    return text if cells(text) <= room else fitting(text, room - 1) + "…"


def padded(text: str, room: int) -> str:
    return text + " " * (room - cells(text))
