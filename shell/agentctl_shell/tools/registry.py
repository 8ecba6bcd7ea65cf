"""Every tool and hook that exists for a run. Which tools are offered is up to `sessions/settings.py`."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, TypeVar

from attrs import frozen

from agentctl_core.effects import CallModel
from agentctl_core.inputs import Verdict
from agentctl_core.pieces import Piece
from agentctl_core.settings import Hook, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell import paths
from agentctl_shell.config.options import Options
from agentctl_shell.errors import UsageError
from agentctl_shell.pool import Pool
from agentctl_shell.ports import Gate, HookRunner, Store, Tool
from agentctl_shell.process.launch import Launch
from agentctl_shell.prompt.skills import skill_folders
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools import selection
from agentctl_shell.tools.artifacts.tools import artifact_tools
from agentctl_shell.tools.bash import shell_tools
from agentctl_shell.tools.files import Workspace, file_tools
from agentctl_shell.tools.programs import ProgramTool
from agentctl_shell.tools.python.plugins import gather, has_plugins

if TYPE_CHECKING:
    from agentctl_shell.process.sandbox import Sandbox
    from agentctl_shell.tools.python.decorators import PythonHook, PythonTool

Made = TypeVar("Made")

# People had tools of these names before agentctl did, so theirs take the place of ours.
_YIELDING = ("process", *(name for names in selection.ON_REQUEST.values() for name in names))


@frozen(eq=False, repr=False)
class ToolSetup:
    """What the tools and the models of one run are made from."""

    options: Options
    redactor: Redactor
    env: Mapping[str, str]
    store: Store
    notify: Callable[[str], None]
    session: str = ""  # There is none when the tools are only being listed.
    scratch: Path | None = None
    functions: "Sequence[PythonTool | PythonHook]" = ()
    deps: object = None
    divert_stdout: Callable[[], None] | None = None  # It is called before a user's Python, which may print, is loaded.
    pool: Pool | None = None
    gate: Gate | None = None
    script: Callable[[CallModel], tuple[Piece, ...]] | None = None
    memo: dict[Hashable, Any] | None = None


@frozen(eq=False, repr=False)
class Toolbox:
    tools: list[Tool]
    hooks: dict[str, HookRunner]  # by name
    python_hooks: list[Hook]  # No config file declares these.


def once(memo: dict[Hashable, Any] | None, name: str, made_from: object, make: Callable[[], Made]) -> Made:
    """With an `Environment.memo`, what was last made under that name, if it was made from the same."""
    if memo is None:
        return make()
    if name not in memo or memo[name][0] != made_from:
        memo[name] = made_from, make()
    made: Made = memo[name][1]
    return made


def local_tools(setup: ToolSetup) -> list[Tool]:
    """The tools that start nothing until they are called."""
    launch = _launch(setup, _sandbox(setup))
    return _joined(_built_in_tools(setup, launch), _program_tools(setup, launch))


def _built_in_tools(setup: ToolSetup, launch: Launch) -> list[Tool]:
    options = setup.options
    skills = once(setup.memo, "skills", (options,), lambda: skill_folders(options))
    readable = (*skills, *([setup.scratch] if setup.scratch else ()))
    protected = (*_own_folders(setup), *options.config_files)
    workspace = Workspace(options.workspace, options.add_dir, protected, readable, setup.redactor)
    return [
        *file_tools(workspace),
        *shell_tools(launch),
        *artifact_tools(setup.store, setup.session, workspace),
        *(_web_tools(setup) if selection.requests(options.tools, "web") else ()),
        *(_memory_tools(setup) if selection.requests(options.tools, "memory") else ()),
    ]


def _web_tools(setup: ToolSetup) -> list[Tool]:
    try:
        from agentctl_shell.tools.fetch import FetchTool

        return [FetchTool(setup.env, setup.redactor)]
    except UsageError:
        if {"web", "fetch"}.isdisjoint(selection.words(setup.options.tools)):
            return []  # `--tools '*'` asks for what there is, so a missing extra is no mistake.
        raise


def _memory_tools(setup: ToolSetup) -> list[Tool]:
    from agentctl_shell.memory.service import Memory
    from agentctl_shell.tools.memory import memory_tools

    return memory_tools(Memory(setup.store, setup.options, setup.env, setup.redactor, setup.notify), setup.session)


def _program_tools(setup: ToolSetup, launch: Launch) -> list[Tool]:
    programs = setup.options.programs
    return [ProgramTool(_program_spec(name, each), each["command"], launch) for name, each in programs.items()]


def _joined(built_in: list[Tool], of_user: list[Tool]) -> list[Tool]:
    taken = {tool.spec.name for tool in of_user}.intersection(_YIELDING)
    return [*(tool for tool in built_in if tool.spec.name not in taken), *of_user]


def remote_tools(setup: ToolSetup) -> list[Tool]:
    if not any("url" in agent for agent in setup.options.agents.values()):
        return []
    from agentctl_shell.tools.a2a.tool import DelegateTool

    return [DelegateTool(setup.options, setup.env)]


async def open_toolbox(setup: ToolSetup, mcp_tools: Callable[[], Awaitable[list[Tool]]]) -> Toolbox:
    """MCP servers may outlast the run, so the caller starts them."""
    launch = _launch(setup, _sandbox(setup))
    python_tools, python_hooks = _from_python(setup)
    of_user = [*_program_tools(setup, launch), *python_tools, *await mcp_tools(), *remote_tools(setup)]
    hooks = {hook.name: run for hook, run in python_hooks} | program_hooks(setup)
    return Toolbox(_joined(_built_in_tools(setup, launch), of_user), hooks, [hook for hook, _ in python_hooks])


def _from_python(setup: ToolSetup) -> tuple[list[Tool], list[tuple[Hook, HookRunner]]]:
    options = setup.options
    if not (setup.functions or options.tools_from or has_plugins()):
        return [], []
    if setup.divert_stdout:
        setup.divert_stdout()
    try:
        return gather(setup.functions, options.tools_from, setup.session, options.workspace, setup.deps)
    except UsageError as error:  # It may quote what the user's code raised.
        raise UsageError(setup.redactor.text(str(error))) from None


def configured_hooks(options: Options) -> list[Hook]:
    return [
        Hook(
            f"{PurePath(each['command'][0]).name}#{n}", each["on"], each["guard"], tuple(each["tools"]), each["timeout"]
        )
        for n, each in enumerate(options.hooks, 1)
    ]


def program_hooks(setup: ToolSetup) -> dict[str, HookRunner]:
    declared = zip(configured_hooks(setup.options), setup.options.hooks, strict=True)
    return {hook.name: partial(_run_hook, setup, each["command"]) for hook, each in declared}


async def _run_hook(setup: ToolSetup, command: list[str], payload: Json, timeout: float) -> Verdict:
    from agentctl_shell.tools.hooks import run_program_hook

    return await run_program_hook(command, payload, timeout, _launch(setup, None))


def _program_spec(name: str, table: Json) -> ToolSpec:
    return ToolSpec(
        name,
        table["description"],
        table["schema"],
        table["effect"],
        table.get("category", "programs"),
        timeout=table.get("timeout"),
        breaker=name,
        rate_limit=table.get("rate_limit"),
        cache_seconds=table.get("cache_seconds"),
    )


def _launch(setup: ToolSetup, sandbox: "Sandbox | None") -> Launch:
    return Launch(setup.options.workspace, setup.redactor.environment(setup.env), setup.redactor, sandbox)


def _own_folders(setup: ToolSetup) -> tuple[Path, ...]:
    finders = (paths.state_dir, paths.config_dir, paths.cache_dir)
    found = once(setup.memo, "own folders", (setup.env,), lambda: [find(setup.env) for find in finders])
    return *found, *setup.store.own_folders


def _sandbox(setup: ToolSetup) -> "Sandbox | None":
    options = setup.options
    if options.sandbox == "off":
        return None
    from agentctl_shell.process.sandbox import make_sandbox

    sandbox = make_sandbox(
        options.sandbox,
        writable=(options.workspace, *options.add_dir),
        hidden=(*_own_folders(setup), *([setup.scratch] if setup.scratch else ())),
        protected=options.config_files,
        network=options.sandbox_network,
        env=setup.env,
    )
    if sandbox.notice:
        setup.notify(sandbox.notice)
    return sandbox
