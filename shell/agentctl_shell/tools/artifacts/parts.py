"""Parts: small ones inline, large ones as blobs in the store."""

import asyncio
from base64 import b64decode, b64encode
from pathlib import PurePath

from agentctl_core.effects import Execute
from agentctl_core.messages import ToolResult
from agentctl_core.permissions.rules import is_hidden
from agentctl_core.util.json import Json, dumps, well_formed
from agentctl_shell.ports import Store
from agentctl_shell.redaction.redactor import blocks_of
from agentctl_shell.tools.files.content import open_regular
from agentctl_shell.tools.files.workspace import Bounds, Refused, Workspace

INLINE_BELOW_BYTES = 1_000_000
MAX_FILE_BYTES = 256 * 2**20


async def make_part(store: Store, session: str, workspace: Workspace, call: Execute) -> ToolResult:
    """A result whose `data` is the part."""
    part: Json
    if "path" in call.input:
        try:
            part, content = await asyncio.to_thread(_file_part, Bounds(workspace), call)
        except Refused as refused:
            return refused.result
    elif "text" in call.input:
        part, content = {"kind": "text"}, call.input["text"].encode()
    else:
        part, content = {"kind": "data"}, dumps(call.input["data"])
    part["size"] = len(content)
    if len(content) >= INLINE_BELOW_BYTES:
        part["blob"] = await store.put_blob(session, content)
    elif part["kind"] == "file":
        part["base64"] = b64encode(content).decode()
    else:
        part[part["kind"]] = call.input[part["kind"]]
    return ToolResult("", data=part)


def _file_part(bounds: Bounds, call: Execute) -> tuple[Json, bytes]:
    import mimetypes

    path = bounds.resolve(call.input["path"], "search")
    shown = bounds.shown(path)
    if is_hidden(call.hidden, path, bounds.root):
        raise Refused(f"Only a file that may be read without asking can be attached, and {shown} may not.", "denied")
    try:
        with open_regular(path, shown) as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Refused(f"Can't read {shown}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise Refused(f"{shown} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit of one part.")
    bounds.redactor.learn([path])
    media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
    part = {"kind": "file", "filename": well_formed(PurePath(path).name), "media_type": media_type}
    return part, b"".join(bounds.redactor.stream_bytes(blocks_of(content)))


async def part_content(store: Store, session: str, part: Json) -> bytes:
    if "blob" in part:
        return await store.get_blob(session, part["blob"])
    if part["kind"] == "file":
        return b64decode(part["base64"])
    return str(part["text"]).encode() if part["kind"] == "text" else dumps(part["data"])
