"""An MCP server over stdio that breaks the rules. With an argument it dies unless `initialize` comes first."""

import json
import os
import sys

NAMES = ("echo", "noise", "nonsense", "hang")
TOOLS = [
    *({"name": name, "inputSchema": {"type": "object"}, "outputSchema": 7} for name in NAMES),
    {"name": "bare"},
    {"name": "listy", "inputSchema": {"type": "array"}},
    "no tool",
]
GREETING = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": {"name": "", "version": ""}}

for request in map(json.loads, sys.stdin):
    match request["method"], request.get("params", {}).get("name"):
        case "server/discover", _ if sys.argv[1:]:
            sys.exit("unknown request")
        case "initialize", _:
            reply = {"result": GREETING}
        case "tools/list", _:
            reply = {"result": {"tools": TOOLS}}
        case "tools/call", "hang":
            continue
        case "tools/call", "nonsense":
            reply = {"result": {"content": 7}}
        case "tools/call", name:
            os.write(1, b"\xff\xfe not JSON\n[1, 2]\n" if name == "noise" else b"")
            reply = {"result": {"content": [{"type": "text", "text": json.dumps(request["params"])}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "unknown method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
