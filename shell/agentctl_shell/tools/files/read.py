"""The `read` tool."""

import asyncio
import hashlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from agentctl_core.effects import Execute
from agentctl_core.messages import ToolResult
from agentctl_core.permissions.rules import is_hidden
from agentctl_shell import images
from agentctl_shell.errors import UsageError
from agentctl_shell.ports import CallContext
from agentctl_shell.tools.files import content
from agentctl_shell.tools.files.content import Watch
from agentctl_shell.tools.files.workspace import Bounds, Refused, is_within

MAX_LINES = 2000
MAX_BYTES = 50_000
INLINE_BYTES = 64_000  # Up to here, handing the work to a thread costs more than doing it.
INSTRUCTIONS = "AGENTS.md"


async def read(bounds: Bounds, path: str, call: Execute, context: CallContext) -> ToolResult:
    watch = Watch(call, context)
    try:
        with content.open_regular(path, bounds.shown(path)) as file:
            if os.fstat(file.fileno()).st_size <= INLINE_BYTES and os.pread(file.fileno(), 5, 0) != b"%PDF-":
                return _result(bounds, path, file, call, watch)
        return await asyncio.to_thread(_read, bounds, path, call, watch)
    except UsageError as error:
        raise Refused(str(error)) from None


def _read(bounds: Bounds, path: str, call: Execute, watch: Watch) -> ToolResult:
    """A thread opens the file for itself, since it may outlast a cancelled call."""
    with content.open_regular(path, bounds.shown(path)) as file:
        return _result(bounds, path, file, call, watch)


def _result(bounds: Bounds, path: str, file: BinaryIO, call: Execute, watch: Watch) -> ToolResult:
    bounds.redactor.learn([path, os.path.join(bounds.root, call.input["path"])])  # A link has two names.
    shown, size = bounds.shown(path), os.fstat(file.fileno()).st_size
    first = content.count(call.input, "offset") or 1
    limit = min(content.count(call.input, "limit") or MAX_LINES, MAX_LINES)
    # The digest comes first, so that a change during the read makes it stale, which is the safe side.
    seen = (path, _digest(file)) if size <= content.MAX_FILE_BYTES else None
    file.seek(0)
    head = file.read(content.SNIFF_BYTES)
    if images.media_type(head):
        image = images.checked_image(head + file.read(images.MAX_IMAGE_BYTES), shown)
        return ToolResult(f"{shown} is an image ({image.media_type}, {size:,} bytes).", images=(image,), seen=seen)
    if head.startswith(b"%PDF-"):
        from agentctl_shell import pdf

        data = head + file.read(pdf.MAX_BYTES)
        if (pages := pdf.pages_of(data, shown, watch.check)) is None:
            raise Refused(f"{shown} is a PDF, which can't be read until the user runs: {pdf.INSTALL}")
        if not any(map(str.strip, pages)):
            scan = pdf.as_attachment(data, os.path.basename(shown), pages)
            return ToolResult(f"{shown} is a PDF with no text, such as a scan.", images=(scan,), seen=seen)
        lines = content.lines_of([bounds.redactor.result(pdf.as_text(pages))], MAX_BYTES + 1, watch)
    elif content.is_binary(head):
        # The agent now knows all that it can of the file, and may replace it.
        return ToolResult(
            f"{shown} is a binary file of {size:,} bytes, and can't be shown as text.", "error", seen=seen
        )
    else:
        lines = content.redacted_lines(file, head, MAX_BYTES + 1, bounds.redactor, watch)
    beside = _instructions(bounds, path, call.hidden) if first == 1 else ""
    return ToolResult(_page(lines, first, limit) + beside, seen=seen)


def _digest(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    while block := file.read(content.BLOCK_BYTES):
        digest.update(block)
    return digest.hexdigest()


def _instructions(bounds: Bounds, path: str, hidden: tuple[str, ...]) -> str:
    """Name the instructions of the file's folders. Those of the workspace's root are in the system prompt."""
    found, folder = [], os.path.dirname(path)
    while folder != bounds.root and is_within(folder, [bounds.root]):
        file = os.path.join(folder, INSTRUCTIONS)
        if file != path and os.path.isfile(file) and not is_hidden(hidden, file, bounds.root):
            found.append(bounds.shown(file))
        folder = os.path.dirname(folder)
    names = " and ".join(reversed(found))
    return f"\n[Instructions for this folder are in {names}. Read them once before you change it.]" if found else ""


def _page(lines: Iterator[tuple[str, bool]], first: int, limit: int) -> str:
    page: list[str] = []
    number = size = 0
    for number, (line, is_whole) in enumerate(lines, 1):
        if number < first:
            continue
        size += len(line.encode())
        if page and (len(page) == limit or size > MAX_BYTES or not is_whole):
            return "".join(page) + f"\n[Lines {first}-{number - 1} shown. Continue with offset={number}.]"
        if size > MAX_BYTES or not is_whole:
            onward = f" Continue with offset={number + 1}." if next(lines, None) else ""
            start = line.encode()[:MAX_BYTES].decode(errors="ignore")
            searched = f"`grep` searches its first {content.MAX_SEARCHED_LINE:,} characters"
            return f"{start}\n\n[Line {number} is cut at {MAX_BYTES // 1000} KB; {searched}.{onward}]"
        page.append(line)
    if number and not page:
        raise Refused(f"offset={first} is past the end: the last line is {number}.")
    return "".join(page) or "[The file is empty.]"
