"""What an editor sends, in agentctl's terms: the blocks of a prompt, and its MCP servers."""

import base64
from collections.abc import Sequence
from pathlib import PurePath
from urllib.parse import unquote

from acp import schema
from agentctl_core.messages import Image
from agentctl_core.util.json import Json, dumps, well_formed
from agentctl_shell.errors import UsageError
from agentctl_shell.images import MAX_IMAGES, checked_file, checked_image
from agentctl_shell.sessions.request import UserMessage, check_text, file_section
from agentctl_shell.tools.mcp.servers import MAX_SERVER_NAME

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
Server = schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer


def message(blocks: Sequence[Block]) -> UserMessage:
    parts = [_part(block) for block in blocks]
    images = tuple(each for each in parts if isinstance(each, Image))
    if len(images) > MAX_IMAGES:
        raise UsageError(f"One message takes up to {MAX_IMAGES} images.")
    text = "\n".join(each if isinstance(each, str) else f"[{each.name or 'image'}]" for each in parts)
    return UserMessage(check_text(well_formed(text)), images=images)


def _part(block: Block) -> str | Image:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ImageContentBlock():
            return checked_image(_decoded(block.data), "The attachment")
        case schema.ResourceContentBlock():  # It is only named, so that the model reads it under the session's rules.
            return f"<link to={dumps(_name(block.uri)).decode()}/>"
        case schema.EmbeddedResourceContentBlock(resource=resource):
            name = _name(resource.uri)
            if isinstance(resource, schema.TextResourceContents):
                return file_section(name, resource.text)
            file = checked_file(_decoded(resource.blob), PurePath(name))
            return file_section(name, file) if isinstance(file, str) else file
    raise UsageError("agentctl takes no audio. Send text, an image or a file.")


def _name(uri: str) -> str:
    """The file tools take paths. A fragment, such as the lines of a selection, stays."""
    return well_formed(unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri)


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise UsageError("An attachment is not valid base64. Attach it again.") from None


def server_tables(servers: Sequence[Server]) -> Json:
    """As config would give them. They are optional: an editor sends all that it has, whatever the task."""
    return {server.name[:MAX_SERVER_NAME]: _table(server) | {"optional": True} for server in servers}


def _table(server: Server) -> Json:
    if isinstance(server, schema.McpServerStdio):
        return {"command": server.command, "args": server.args, "env": {each.name: each.value for each in server.env}}
    if isinstance(server, schema.AcpMcpServer):
        raise UsageError(f"The MCP server {server.name!r} needs a command or a URL. Give it one in the editor.")
    headers = {each.name: each.value for each in server.headers}
    return {"type": server.type, "url": server.url} | ({"headers": headers} if headers else {})
