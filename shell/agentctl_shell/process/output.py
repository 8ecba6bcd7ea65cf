"""Turns what a supervisor left into a result, and its raw output into a redacted copy.

The result is made from the markers and the copy alone, so collecting again gives the same one. The outcome is the
command's own, whatever becomes of its output. Most output is short and holds no secret, and is then its own copy.
"""

import os
import re
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from agentctl_core.messages import Outcome, ToolResult
from agentctl_shell import disk
from agentctl_shell.process import markers
from agentctl_shell.redaction import Redactor
from agentctl_shell.redaction.patterns import REACH

TAIL_BYTES = 50_000
STDERR_TAIL_BYTES = 10_000  # a failed program's stderr, within TAIL_BYTES
SO_FAR_BYTES = 10_000
BLOCK_BYTES = 256 * 1024

_COPIES = {markers.segment(stream, 0): f"{stream}.txt" for stream in ("stdout", "stderr")}
_START_DROPPED = b"[The start of this output was too long to keep.]\n"
_NOT_KEPT = "[Only the end is shown. The rest could not be stored. Is the disk full?]\n"
_STYLES = rb"\x1b\[[0-9;]{0,30}[mK]"
_OVERWRITTEN = rb"(?m)^[^\n]*\r(?=[^\r\n])"


def collect(folder: Path, redactor: Redactor) -> ToolResult:
    """Call this only under the call's lock."""
    redactor.refresh()
    return _result(folder, os.listdir(folder), lambda stream, limit: _end_of(folder, stream, redactor, limit))


def collect_at_once(folder: Path, redactor: Redactor) -> ToolResult | None:
    """The same without waiting for the disk, or None if the output is long or needs redacting."""
    redactor.refresh()
    names, copies = os.listdir(folder), {}
    try:
        for name in names:
            if name in _COPIES and _COPIES[name] not in names:
                with open(f"{folder}/{name}", "rb") as file:
                    data = file.read(TAIL_BYTES + 1)
                if len(data) > TAIL_BYTES or redactor.spans(data.decode(errors="surrogateescape")):
                    return None
                copies[_COPIES[name]] = data
            elif name.endswith((".raw", ".txt")):
                return None
        for raw, copy in _COPIES.items():
            if copy in copies:  # The supervisor has synced it, and either name will do after a loss of power.
                os.rename(f"{folder}/{raw}", f"{folder}/{copy}")
    except OSError:
        return None

    def end_of(stream: str, limit: int) -> str:
        return _shown(copies.get(f"{stream}.txt", b""), limit, f"The whole output is in {folder}/{stream}.txt")

    return _result(folder, names, end_of)


def so_far(folder: Path, redactor: Redactor) -> str:
    """The end of what a command that still runs has printed. This changes no file, and needs no lock."""
    redactor.refresh()
    raw = b""
    for segment in _segments(folder, "stdout"):
        with suppress(OSError), segment.open("rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - BLOCK_BYTES, 0))
            raw = (raw + file.read(BLOCK_BYTES))[-BLOCK_BYTES:]
    text = raw.decode(errors="replace")
    redacted = redactor.result(text, REACH if len(raw) == BLOCK_BYTES else 0, redactor.settled_length(text))
    shown, is_cut = _last(_as_on_terminal(redacted.encode()), SO_FAR_BYTES)
    return "[Only the end is shown.]\n" * is_cut + shown


def _result(folder: Path, names: list[str], end_of: Callable[[str, int], str]) -> ToolResult:
    outcome, remark = _ending(markers.read(f"{folder}/{markers.ENDED}") if markers.ENDED in names else "")
    complaint = end_of("stderr", STDERR_TAIL_BYTES)
    complaint = "" if outcome == "ok" else complaint
    text = end_of("stdout", TAIL_BYTES - len(complaint.encode()))
    if markers.INPUT in names:
        with suppress(OSError):
            (folder / markers.INPUT).unlink()
    lost = "[Some output could not be stored. Is the disk full?]" if markers.INCOMPLETE in names else ""
    for part in filter(None, (complaint, lost, remark)):
        text += part if not text or text.endswith("\n") else f"\n{part}"
    return ToolResult(text, outcome)


def _ending(marker: str) -> tuple[Outcome, str]:
    match marker.split():
        case ["exit", "0"]:
            return "ok", ""
        case ["exit", code]:
            return "error", f"[Exit code {code}]"
        case ["signal", number]:
            name = next((each.name for each in signal.Signals if str(each.value) == number), f"signal {number}")
            return "error", f"[Killed by {name}]"
        case ["timeout", seconds]:
            return "timeout", f"[Stopped after {seconds} s]"
        case ["cancelled"]:
            return "cancelled", ""
    return "unknown", "[The command's supervisor died, so the outcome is unknown.]"


def _end_of(folder: Path, stream: str, redactor: Redactor, limit: int) -> str:
    """Replace a stream's raw segments by one redacted copy, and give its end. A silent stream has neither."""
    copy, segments = folder / f"{stream}.txt", _segments(folder, stream)
    try:
        if segments and not copy.exists():
            try:
                disk.replace(copy, _redacted(segments, redactor))
            except OSError:
                text, is_cut = _last(_as_on_terminal(b"".join(_redacted(segments, redactor))), limit)
                _remove(segments)  # They hold secrets, and their space is needed.
                with suppress(OSError):
                    disk.replace(copy, [text.encode()] if not is_cut else [_START_DROPPED, text.encode()])
                return _NOT_KEPT * is_cut + text
            with suppress(OSError):
                disk.sync(folder)
        _remove(segments)
        return _tail(copy, limit) if copy.exists() else ""
    except OSError as error:
        return f"[The command's {stream} can't be read: {error.strerror}.]"


def _segments(folder: Path, stream: str) -> list[Path]:
    return sorted(folder.glob(f"{stream}.*.raw"), key=_number)


def _number(segment: Path) -> int:
    return int(segment.name.split(".")[1])


def _remove(segments: list[Path]) -> None:
    for segment in segments:
        with suppress(OSError):
            segment.unlink()


def _redacted(segments: list[Path], redactor: Redactor) -> Iterator[bytes]:
    blocks = redactor.stream_bytes(_blocks(segments))
    return _without_start(blocks) if _number(segments[0]) else blocks


def _blocks(paths: list[Path]) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                yield block


def _without_start(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Where the cap cut the output, the first bytes may be the end of a secret."""
    yield _START_DROPPED
    count = REACH
    for block in blocks:
        yield block[count:]
        count = max(count - len(block), 0)


def _tail(path: Path, limit: int) -> str:
    with path.open("rb") as file:
        is_whole, size = file.read(len(_START_DROPPED)) != _START_DROPPED, file.seek(0, os.SEEK_END)
        wanted, data = limit + 4, b""
        while len(data) < size and len(_as_on_terminal(data)) < limit + 4:
            file.seek(max(size - wanted, 0))
            data, wanted = file.read(), wanted * 8
            size = file.tell()
    where = "The whole output is" if is_whole else f"The last {size:,} bytes are"
    return _shown(data, limit, f"{where} in {path}")


def _shown(data: bytes, limit: int, where: str) -> str:
    text, is_cut = _last(_as_on_terminal(data), limit)
    if is_cut:
        return f"[Only the end is shown. {where}]\n{text}"
    # A file whose lines end in CR looks the same as progress, so the model must hear of what it doesn't see.
    is_overwritten = b"\r" in data and re.search(rb"[^\r\n]\r++[^\n]", data)
    return f"[Overwritten text is left out. {where}]\n{text}" if is_overwritten else text


def _as_on_terminal(data: bytes) -> bytes:
    """Without colours, and with only the last of the frames that were drawn over each other."""
    data = re.sub(_STYLES, b"", data) if b"\x1b" in data else data
    return re.sub(_OVERWRITTEN, b"", data) if data.count(b"\r") > data.count(b"\r\n") else data


def _last(data: bytes, limit: int) -> tuple[str, bool]:
    """The end as text, and whether there was more."""
    # A byte that isn't UTF-8 grows to three, so the limit is applied after the repair. The cut may split a character.
    repaired = data[-limit - 3 :].decode(errors="replace").encode()
    return repaired[-limit:].decode(errors="ignore"), len(repaired) > limit
