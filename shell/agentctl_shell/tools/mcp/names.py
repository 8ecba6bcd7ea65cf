"""Names that every provider accepts, for tools whose servers allow more."""

import re
from collections import Counter
from collections.abc import Sequence

from agentctl_core.util.text import derive
from agentctl_shell.errors import UsageError

MAX_NAME = 64
MARK_LENGTH = 8
MAX_SERVER_NAME = MAX_NAME - len("mcp____") - len("_") - MARK_LENGTH


def check_server_name(server: str) -> None:
    """A rule such as mcp__SERVER__* must match every tool of its server, so that part is never cut."""
    if len(server) > MAX_SERVER_NAME:
        raise UsageError(f"The MCP server `{server}` needs a shorter name: up to {MAX_SERVER_NAME} characters.")


def tool_names(tools: Sequence[tuple[str, str]]) -> list[str]:
    """For distinct (server, tool) pairs, whatever their order. In a clash, one that needed no change keeps its name."""
    exact = [f"mcp__{server}__{tool}" for server, tool in tools]
    portable = [re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in exact]
    exact_count, portable_count = Counter(exact), Counter(portable)

    def choose(pair: tuple[str, str], given: str, name: str) -> str:
        is_alone = portable_count[name] == 1 or (name == given and exact_count[name] == 1)
        if is_alone and len(name) <= MAX_NAME:
            return name
        return f"{name[: MAX_NAME - MARK_LENGTH - 1]}_{derive(*pair)[:MARK_LENGTH]}"

    return [choose(*each) for each in zip(tools, exact, portable, strict=True)]
