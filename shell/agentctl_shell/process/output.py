"""Turns what a supervisor left into a result, and its raw output into a redacted copy.

The result is made from the marks and the copy alone, so collecting again gives the same one.
"""

import os
import re
import signal
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentctl_core.messages import Outcome, ToolResult
from agentctl_shell.process import markers
from agentctl_shell.redaction import MASK, Redactor

TAIL_BYTES = 50_000
STDERR_TAIL_BYTES = 10_000  # a failed program's stderr, within TAIL_BYTES
BLOCK_BYTES = 256 * 1024

_START_DROPPED = b"[The start of this output was too long to keep.]\n"


def collect(folder: Path, redactor: Redactor) -> ToolResult:
    """Call this only under the call's lock."""
    stdout, stderr = (_keep_redacted(folder, stream, redactor) for stream in ("stdout", "stderr"))
    (folder / markers.INPUT).unlink(missing_ok=True)
    outcome, remark = _ending(folder)
    complaint = "" if outcome == "ok" else _tail(stderr, STDERR_TAIL_BYTES)
    text = _tail(stdout, TAIL_BYTES - len(complaint.encode()))
    lost = "[Some output could not be stored. Is the disk full?]" if (folder / markers.INCOMPLETE).exists() else ""
    for part in filter(None, (complaint, lost, remark)):
        text += part if not text or text.endswith("\n") else f"\n{part}"
    return ToolResult(text, outcome)


def _ending(folder: Path) -> tuple[Outcome, str]:
    ended = folder / markers.ENDED
    match ended.read_text(errors="replace").split() if ended.exists() else []:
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


def _keep_redacted(folder: Path, stream: str, redactor: Redactor) -> Path:
    """Replace a stream's raw segments by one redacted file. A stream that stayed silent has neither."""
    copy = folder / f"{stream}.txt"
    numbers = sorted(int(path.name.split(".")[1]) for path in folder.glob(f"{stream}.*.raw"))
    segments = [folder / markers.segment(stream, number) for number in numbers]
    if segments and not copy.exists():
        secrets = [secret.encode(errors="replace") for secret in redactor.secrets]
        blocks = redact(_blocks(segments), secrets)
        _replace(copy, _without_start(blocks, max(map(len, secrets), default=0)) if numbers[0] else blocks)
    for segment in segments:
        segment.unlink()
    return copy


def _blocks(paths: list[Path]) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                yield block


def redact(blocks: Iterable[bytes], secrets: list[bytes]) -> Iterator[bytes]:
    """Mask the secrets, wherever the blocks cut them."""
    if not secrets:
        yield from blocks
        return
    pattern = re.compile(b"|".join(map(re.escape, sorted(secrets, key=len, reverse=True))))
    longest, held = max(map(len, secrets)), b""
    for block in blocks:
        held += block
        cut = max(len(held) - longest, 0)  # a secret that starts before this is here in full
        if any(secret in held for secret in secrets):
            cut = max([cut, *(found.end() for found in pattern.finditer(held) if found.start() < cut)])
            yield pattern.sub(MASK.encode(), held[:cut])
        else:
            yield held[:cut]
        held = held[cut:]
    yield pattern.sub(MASK.encode(), held)


def _without_start(blocks: Iterable[bytes], count: int) -> Iterator[bytes]:
    """Where the cap cut the output, the first bytes may be the end of a secret."""
    yield _START_DROPPED
    for block in blocks:
        yield block[count:]
        count = max(count - len(block), 0)


def _replace(path: Path, blocks: Iterable[bytes]) -> None:
    draft = f"{path}.new"
    with os.fdopen(markers.create(draft), "wb") as file:
        file.writelines(blocks)
        file.flush()
        os.fsync(file)
    os.replace(draft, path)
    markers.sync_folder(str(path.parent))


def _tail(path: Path, limit: int) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        is_whole = file.read(len(_START_DROPPED)) != _START_DROPPED
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - limit - 3, 0))  # room for a character that the cut would split
        # A byte that isn't UTF-8 grows to three, so the limit is applied after the repair.
        repaired = file.read().decode(errors="replace").encode()
    if len(repaired) <= limit:
        return repaired.decode()
    where = "The whole output is" if is_whole else f"The last {size:,} bytes are"
    return f"[Only the end is shown. {where} in {path}]\n{repaired[-limit:].decode(errors='ignore')}"
