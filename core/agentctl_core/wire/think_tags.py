"""Reasoning that a server leaves in tags at the start of the text."""

from typing import Literal

Words = tuple[Literal["text", "reasoning"], str]

_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}
_MAX_LEAD = 256  # characters of white space before a tag


class ThinkTags:
    """Sorts a reply's text as it arrives, holding back only what may be part of a tag. Later tags are plain text."""

    def __init__(self) -> None:
        self.is_over = False  # all further text is the answer
        self._closing: str | None = None  # None before the reasoning, and "" after it
        self._held = ""

    def feed(self, text: str) -> list[Words]:
        text, self._held = self._held + text, ""
        if self._closing is None:
            return self._open(text)
        if self._closing:
            return self._think(text)
        self.is_over = bool(answer := text.lstrip())
        return [("text", answer)]

    def close(self) -> list[Words]:
        held, self._held = self._held, ""
        return [("reasoning" if self._closing else "text", held)]

    def _open(self, text: str) -> list[Words]:
        start = text[:_MAX_LEAD].lstrip() + text[_MAX_LEAD:]
        for tag, closing in _TAGS.items():
            if start.startswith(tag):
                self._closing = closing
                return self._think(start.removeprefix(tag))
        if any(tag.startswith(start) for tag in _TAGS):
            self._held = text
            return []
        self.is_over = True
        return [("text", text)]

    def _think(self, text: str) -> list[Words]:
        assert self._closing
        thought, closed, rest = text.partition(self._closing)
        if closed:
            self._closing = ""
            return [("reasoning", thought), *self.feed(rest)]
        tail = text[max(text.rfind(self._closing[0]), 0) :]
        self._held = tail if self._closing.startswith(tail) else ""
        return [("reasoning", text.removesuffix(self._held))]
