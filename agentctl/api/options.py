"""The keywords of `Agent` and of its methods, for editors and type checkers."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from agentctl.api.events import Event, Result
from agentctl_shell.models.script import Script

FilePath = str | os.PathLike[str]
Tables = Mapping[str, Mapping[str, Any]]


# `make docs` writes the next three classes from the rows in agentctl_shell/config/options.py.
class ReplayOptions(TypedDict, total=False):
    """The options that `replay` takes too."""

    context_window: int | None
    retries: int
    until_tries: int
    dispatch: Literal["eager", "wait", "interrupt"]
    strategy: Literal["auto", "sequential", "parallel"]
    concurrency: int
    allow: Sequence[str]
    ask: Sequence[str]
    deny: Sequence[str]
    reset_rules: bool
    on_ask: Literal["pause", "deny"]
    on_unknown: Literal["ask", "report"]
    max_turns: int
    token_budget: int | None
    max_cost: float | None
    timeout: float | None
    max_repeats: int | None


class LiveOptions(ReplayOptions, total=False):
    """And those that it takes with `live=True`."""

    model: str | Script | None
    base_url: str | None
    system: str | None
    note: Sequence[str]
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None
    temperature: float | None
    max_output_tokens: int | None


class AgentOptions(LiveOptions, total=False):
    """The options of `agentctl run`. docs/configuration.md describes each."""

    fallback_model: str | None
    stream: bool
    idle_timeout: float
    cache: bool
    workspace: FilePath | None
    agent: str | None
    until: str | None
    critic: str | None
    output_dir: FilePath | None
    max_tools: int | None
    memory: str | None
    embedder: str | None
    mcp_config: FilePath | Sequence[FilePath]
    tools_from: FilePath | Sequence[FilePath]
    tool_timeout: float
    plan: bool
    add_dir: FilePath | Sequence[FilePath]
    sandbox: Literal["off", "workspace", "read-only"]
    sandbox_network: bool
    secret: Sequence[str]
    trust: bool
    deadline: float | None
    config: FilePath | None
    store: FilePath | None
    ephemeral: bool
    snapshot: bool | None
    label: Mapping[str, str] | Sequence[str]
    one_turn: bool
    programs: Tables
    agents: Tables
    providers: Tables
    prices: Tables
    mcp_servers: Tables


class RunOptions(TypedDict, total=False):
    """What every method that returns a Result takes."""

    record: FilePath | None
    one_turn: bool
    on_event: Callable[[Event], object] | None
    on_text: Callable[[str], object] | None
    on_finish: Callable[[Result], object] | None


class AnswerOptions(RunOptions, total=False):
    by: str | None  # Who decides. By default it is this process's user.


class DenyOptions(AnswerOptions, total=False):
    all: bool
    reason: str


class ApproveOptions(DenyOptions, total=False):
    input: Mapping[str, Any] | None
