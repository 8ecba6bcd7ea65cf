"""An MCP server on the official SDK: `mcp_server.py` for stdio, `mcp_server.py TRANSPORT PORT` for HTTP."""

import asyncio
import os
import runpy
import sys
from pathlib import Path
from typing import Annotated

from mcp import types
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Image, MCPServer, Resolve
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

PAGE = 3
server = MCPServer("shop")


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="env.get")
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def pid() -> int:
    print("\x1b]0;noise\x07", file=sys.stderr, flush=True)
    return os.getpid()


@server.tool()
def picture() -> Image:
    return Image(data=runpy.run_path(str(Path(__file__).with_name("programs.py")))["PNG"], format="png")


@server.tool()
def stock() -> types.CallToolResult:
    return types.CallToolResult(content=[], structured_content={"left": 3})


@server.tool()
def fail(code: int = 0) -> str:
    if code:
        raise MCPError(code, "out of stock")
    raise RuntimeError("out of stock")


@server.tool()
async def wait(mark: str, context: Context) -> str:
    try:
        await context.report_progress(1, 2, "waiting")
        await asyncio.sleep(600)
    finally:
        Path(mark).write_text("cancelled")
    return "woke"


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "unset")


class Amount(BaseModel):
    boxes: int = 2


def how_many() -> Elicit[Amount]:
    return Elicit("How many?", Amount)


@server.tool()
def order(amount: Annotated[ElicitationResult[Amount], Resolve(how_many)]) -> str:
    return f"{amount.data.boxes} boxes" if amount.action == "accept" else "no order"


@server.tool()
def receipt() -> types.ResourceLink:
    return types.ResourceLink(name="receipt", uri="shop://receipts/7")


@server.resource("shop://hours", description="When we are open")
def hours() -> str:
    return "9 to 5"


@server.resource("shop://receipts/{number}")
def receipts(number: str) -> str:
    return f"Receipt {number}, paid with {os.environ.get('LOGIN')}"


async def list_in_pages(context, params):
    tools, start = await server.list_tools(), int((params and params.cursor) or 0)
    more = str(start + PAGE) if start + PAGE < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=more)


server._lowlevel_server.add_request_handler("tools/list", types.PaginatedRequestParams, list_in_pages)

if sys.argv[1:]:
    server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
