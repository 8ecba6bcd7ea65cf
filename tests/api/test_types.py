import subprocess
import sys
from pathlib import Path

from support.user import ROOT

# `--strict` fails an ignore that isn't needed, so each one marks a mistake that must be caught.
PROGRAM = """
from dataclasses import dataclass
from typing import Any, assert_type

from agentctl import Agent, Event, Report, Result, Session, ToolContext, replay, tool
from agentctl.testing import Call, Script

@dataclass
class Count:
    n: int

class Database:
    size = 3

@tool(effect="read")
def count(context: ToolContext[Database]) -> int:
    assert_type(context.deps, Database)
    return context.deps.size

async def main(plain: Agent) -> None:
    agent = Agent(model=Script(Call("count"), '{"n": 3}'), tools=[count], deps=Database(), output_schema=Count)
    assert_type(agent.deps, Database)
    assert_type(agent.run_sync("Go.").output, Count)
    assert_type(await agent.resume("s"), Result[Count])
    assert_type((await agent.approve("s", input={"a": 1}, by="ada")).output, Count)
    assert_type(await agent.deny("s", reason="no", resume=False), None)
    assert_type(await agent.sessions(), list[Session])
    assert_type(Agent(output_schema=list[Count]).run_sync("Go.").output, list[Count])
    assert_type(Agent(output_schema={"type": "object"}).run_sync("Go.").output, Any)
    assert_type(Agent().run_sync("Go.").output, Any)
    assert_type(replay("s"), list[Event])
    assert_type(replay("s", live=True, model=Script("ok"), repeat=3), Report)
    await main(agent)
    agent.run_sync("Go.").output.m  # type: ignore[attr-defined]
    Agent(max_turns="3")  # type: ignore[arg-type]
    replay("s", model="a/b")  # type: ignore[call-overload]
"""


def test_a_users_program_is_typed():
    Path("program.py").write_text(PROGRAM)
    places = ":".join(str(ROOT / each) for each in (".", "core", "shell"))
    Path("mypy.ini").write_text(f"[mypy]\nmypy_path = {places}\ncache_dir = {ROOT / '.mypy_cache'}")
    checked = subprocess.run([sys.executable, "-m", "mypy", "--strict", "program.py"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
