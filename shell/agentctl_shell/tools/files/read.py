"""The `read` tool."""

import asyncio
import os
from collections.abc import Iterator

from agentctl_core.effects import Execute
from agentctl_core.messages import ToolResult
from agentctl_core.util.json import Json
from agentctl_shell import images
from agentctl_shell.ports import CallContext
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.files.content import SNIFF_BYTES, Watch, is_binary, lines_of, masked, open_regular
from agentctl_shell.tools.files.workspace import Bounds, Refused

MAX_LINES = 2000
MAX_BYTES = 50_000
INLINE_BYTES = 64_000  # up to here, handing the work to a thread costs more than doing it


async def read(bounds: Bounds, path: str, call: Execute, context: CallContext) -> ToolResult:
    watch = Watch(call, context)
    if os.lstat(path).st_size <= INLINE_BYTES:
        return _read(bounds, path, call.input, watch)
    return await asyncio.to_thread(_read, bounds, path, call.input, watch)


def _read(bounds: Bounds, path: str, input: Json, watch: Watch) -> ToolResult:
    shown = bounds.shown(path)
    first, limit = _count(input, "offset") or 1, min(_count(input, "limit") or MAX_LINES, MAX_LINES)
    with open_regular(path, shown) as file:
        head = file.read(SNIFF_BYTES)
        if kind := images.media_type(head):
            data = head + file.read(images.MAX_IMAGE_BYTES)
            if len(data) > images.MAX_IMAGE_BYTES:
                raise Refused(f"{shown} {images.TOO_LARGE}")
            return ToolResult(
                f"{shown} is an image ({kind}, {len(data):,} bytes).", images=(images.as_image(kind, data),)
            )
        if is_binary(head):
            size = os.fstat(file.fileno()).st_size
            raise Refused(f"{shown} is a binary file of {size:,} bytes, and can't be shown as text.")
        return ToolResult(_page(lines_of(file, head, MAX_BYTES + 1, watch), first, limit, bounds.redactor()))


def _count(input: Json, key: str) -> int:
    """Zero means the default, as models often send it for that."""
    value = input.get(key) or 0
    if not isinstance(value, int | float) or value < 0:
        raise Refused(f"`{key}` must be a number from 1 up.")
    return int(value)


def _page(lines: Iterator[tuple[str, bool]], first: int, limit: int, redactor: Redactor) -> str:
    page: list[str] = []
    number = size = 0
    for number, (raw, is_whole) in enumerate(lines, 1):
        if number < first:
            continue
        line = masked(raw, is_whole, redactor)
        size += len(line.encode())
        if page and (len(page) == limit or size > MAX_BYTES or not is_whole):
            return "".join(page) + f"\n[Lines {first}-{number - 1} shown. Continue with offset={number}.]"
        if size > MAX_BYTES or not is_whole:
            onward = f" Continue with offset={number + 1}." if next(lines, None) else ""
            start = line.encode()[:MAX_BYTES].decode(errors="ignore")
            return f"{start}\n\n[Line {number} is cut at {MAX_BYTES // 1000} KB; `grep` can search the rest.{onward}]"
        page.append(line)
    if number and not page:
        raise Refused(f"offset={first} is past the end: the last line is {number}.")
    return "".join(page) or "[The file is empty.]"
