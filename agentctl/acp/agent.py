"""The methods that an editor calls, and the process that serves them."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES
from attrs import evolve

import acp
from acp import RequestError, schema
from agentctl._version import __version__
from agentctl.acp import content
from agentctl.acp.editor import Editor
from agentctl.acp.prompt import STILL_WAITING, OpenSession, Prompt, open_question
from agentctl.acp.updates import Updates, note, question_in_chat
from agentctl_core.events.envelope import timestamp
from agentctl_core.state import State
from agentctl_core.util.json import is_too_deep, loads
from agentctl_shell.errors import AgentctlError, RemovedSession, UnknownSession, UsageError
from agentctl_shell.sessions.request import ResumeRequest, new_session_id
from agentctl_shell.sessions.service import Sessions

CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
    session_capabilities=schema.SessionCapabilities(list=schema.SessionListCapabilities()),
)


class EditorAgent:
    """The SDK calls these methods by name, each request in a task of its own."""

    def __init__(self, sessions: Sessions, options: Mapping[str, Any], render: Callable[[str], str]) -> None:
        """`render` completes a hint, so that the command in it finds the store."""
        self._sessions, self._options, self._render = sessions, options, render
        self._open: dict[str, OpenSession] = {}
        self._prompts: dict[str, Prompt] = {}
        self._has_forms = False

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        elicitation = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = bool(elicitation and elicitation.form)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=CAPABILITIES,
            agent_info=schema.Implementation(name="agentctl", version=__version__),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[content.Server] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        """Nothing is stored until the first prompt, but a missing key is told before the person writes one."""
        with self._as_request_error():
            session = self._session(new_session_id(), cwd, mcp_servers)
            request = ResumeRequest(session.id, options=session.options)
            await session.sessions.check_model(session.sessions.options(request, State()))
            self._open[session.id] = session
            return schema.NewSessionResponse(session_id=session.id)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[content.Server] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        """It only reads. What a kill left unfinished goes on with the next prompt."""
        with self._as_request_error():
            self._check_idle(session_id)
            session, state = self._session(session_id, cwd, mcp_servers), await self._sessions.state(session_id)
            if state.seq or session_id not in self._open:
                async for event in self._sessions.events(session_id):
                    await session.editor.send(session.updates.of_stored(event))
            if question := open_question(state):
                await session.editor.send([question_in_chat(question.input)])
            elif state.reviews():
                await session.editor.send([note(STILL_WAITING)])
            self._open[session_id] = session
            return schema.LoadSessionResponse()

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        with self._as_request_error():
            wanted = cwd and os.path.realpath(cwd)
            found = [
                schema.SessionInfo(
                    session_id=each["session"],
                    cwd=cwd or each["workspace"],
                    title=each["prompt"],
                    updated_at=timestamp(each["updated"]),
                )
                for each in await self._sessions.summaries()
                if each.get("workspace") and wanted in (None, each["workspace"])
            ]
            return schema.ListSessionsResponse(sessions=found)

    async def prompt(self, session_id: str, prompt: Sequence[content.Block], **_: Any) -> schema.PromptResponse:
        with self._as_request_error():
            if session_id not in self._open:
                raise UsageError(f"Session {session_id!r} is not open here. Load it first.")
            self._check_idle(session_id)
            self._prompts[session_id] = Prompt(self._open[session_id], self._render)
            try:
                return schema.PromptResponse(stop_reason=await self._prompts[session_id].answer(prompt))
            finally:
                del self._prompts[session_id]

    async def cancel(self, session_id: str, **_: Any) -> None:
        if prompt := self._prompts.get(session_id):
            prompt.cancel()

    def _session(self, id: str, cwd: str, servers: Sequence[content.Server] | None) -> OpenSession:
        if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
            raise UsageError(f"The workspace {cwd!r} is not the absolute path of a folder. Open one in the editor.")
        sessions = Sessions(evolve(self._sessions.environment, mcp_servers=content.server_tables(servers or ())))
        editor = Editor(self._client, id, has_forms=self._has_forms)
        return OpenSession(id, sessions, {**self._options, "workspace": cwd}, editor, Updates(cwd))

    def _check_idle(self, session: str) -> None:
        if session in self._prompts:
            raise UsageError(f"Session {session!r} is still at work on a prompt. Wait for it, or cancel it.")

    @contextmanager
    def _as_request_error(self) -> Iterator[None]:
        """The SDK would send the text of any other exception as it is, and that may hold a key."""
        try:
            yield
        except AgentctlError as error:
            if isinstance(error, UnknownSession | RemovedSession):
                kind = RequestError.resource_not_found()
            else:
                kind = RequestError.invalid_params() if isinstance(error, UsageError) else RequestError.internal_error()
            raise RequestError(kind.code, self._render(error.notice)) from None
        except Exception as error:
            if self._sessions.environment.env.get("AGENTCTL_DEBUG"):
                raise
            said = f"A bug in agentctl stopped this request: {type(error).__name__}. AGENTCTL_DEBUG=1 shows where."
            raise RequestError(RequestError.internal_error().code, said) from None


class _Messages(asyncio.StreamReader):
    """The editor's lines, for the SDK. It would gather one of any length, and die of one that is nested too deeply."""

    def __init__(self, source: asyncio.StreamReader) -> None:
        super().__init__()
        self._source, self.was_too_long = source, False

    async def readuntil(self, separator: Any = b"\n") -> bytes:
        try:
            line = await self._source.readuntil(separator)
        except asyncio.LimitOverrunError:
            self.was_too_long = True
            raise asyncio.IncompleteReadError(b"", None) from None
        with suppress(ValueError):
            if line.isspace() or not is_too_deep(loads(line)):
                return line
        return b"no JSON\n"  # The SDK answers this with a parse error.


async def serve(agent: EditorAgent, stop: asyncio.Event) -> None:
    """Until stdin closes or `stop` is set. The SDK then cancels each open request, and waits for it."""
    reader, writer = await acp.stdio_streams(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    # The SDK has its own copies of both streams. No Python tool, nor a child of one, may read or write the protocol.
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    serving = asyncio.create_task(acp.run_agent(cast(acp.Agent, agent), writer, messages := _Messages(reader)))
    stopping = asyncio.create_task(stop.wait())
    stopping.add_done_callback(lambda _: serving.cancel())
    try:
        await serving
    finally:
        stopping.cancel()
    if messages.was_too_long:
        most = DEFAULT_STDIO_BUFFER_LIMIT_BYTES >> 20
        raise UsageError(f"A message from the editor has over {most} MiB. Name a large file instead of attaching it.")
