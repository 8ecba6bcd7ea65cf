import asyncio

import pytest

from agentctl import Agent, ToolContext, UsageError, tool
from agentctl.testing import Call, Script
from support.programs import in_a_loop


@in_a_loop
async def test_a_session_is_read_while_it_runs():
    @tool(effect="read")
    async def look(context: ToolContext) -> str:
        return (await context.deps.session(context.session)).status

    agent = Agent(model=Script(Call("look"), "done"), tools=[look], deps=Agent())
    result = await agent.run("Go.")
    session = await agent.session(result.session)
    assert (session.id, session.status, session.usage) == (result.session, "completed", result.usage)
    assert session.events == [each for each in result.events if not each.type.endswith("_delta")]
    said = [(each.role, each.text) for each in session.messages]
    assert said == [("user", "Go."), ("assistant", ""), ("tool", "running"), ("assistant", "done")]
    assert session.messages[1].calls[0].call_id == session.messages[2].call_id


@in_a_loop
async def test_sessions_come_newest_first_and_damage_spares_the_others(user):
    agent = Agent(model=Script(Call("bash", {"command": "true"})))
    for name in ("damaged", "interrupted", "paused"):
        await agent.run("Go.", id=name)
        await asyncio.sleep(0.002)  # They are sorted by the millisecond.
    damaged, cut = (user.state / "sessions" / name / "journal.jsonl" for name in ("damaged", "interrupted"))
    damaged.write_bytes(damaged.read_bytes().replace(b"\n", b"\nnonsense\n", 2))
    cut.write_bytes(b"".join(cut.read_bytes().splitlines(keepends=True)[:-1]))
    found = await agent.sessions()
    assert [each.id for each in found] == [each.status for each in found] == ["paused", "interrupted", "damaged"]
    assert [each.waiting[0].name for each in await agent.sessions(limit=1)] == ["bash"]
    with pytest.raises(UsageError, match="no session"):
        await agent.session("other")


@in_a_loop
async def test_an_ephemeral_agent_lists_only_its_own_sessions():
    await Agent(model=Script("kept")).run("Go.")
    agent = Agent(model=Script("ok"), ephemeral=True)
    assert await agent.sessions() == []
    await agent.run("Go.", id="own")
    assert [each.id for each in await agent.sessions()] == ["own"]
