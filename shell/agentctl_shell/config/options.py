"""The options of one invocation, with every layer merged."""

from pathlib import Path
from typing import Any, Literal, NoReturn

from agentctl_core.util.json import Json, dumps, loads
from agentctl_shell.config.table import NAMED_TABLES, OPTIONS, Option


class Options:
    """Immutable. A plain class, because an attrs class of this size would slow every start."""

    model: str | None
    base_url: str | None
    fallback_model: str | None
    effort: str | None
    temperature: float | None
    max_output_tokens: int | None
    context_window: int | None
    stream: bool
    retries: int
    idle_timeout: float
    cache: bool

    workspace: Path
    agent: str | None
    system: str | None
    output_schema: Json | None
    output_dir: Path | None

    tools: tuple[str, ...] | None
    max_tools: int | None
    mcp_config: tuple[Path, ...]  # already merged into mcp_servers
    tools_from: tuple[Path, ...]
    dispatch: Literal["eager", "wait", "interrupt"]
    strategy: Literal["auto", "sequential", "parallel"]
    concurrency: int
    tool_timeout: float

    allow: tuple[str, ...]
    ask: tuple[str, ...]
    deny: tuple[str, ...]
    reset_rules: bool
    plan: bool
    add_dir: tuple[Path, ...]
    sandbox: Literal["off", "workspace", "read-only"]
    sandbox_network: bool
    on_unknown: Literal["ask", "report"]
    trust: bool

    max_turns: int
    token_budget: int | None
    max_cost: float | None
    timeout: float | None
    max_repeats: int | None

    config: Path | None
    store: str | None
    ephemeral: bool
    one_turn: bool

    programs: dict[str, Json]  # each has command, description, effect and schema
    hooks: list[Json]  # each has on, command, guard, tools and timeout
    agents: dict[str, Json]  # the user's, without the shipped ones
    providers: dict[str, Json]
    prices: dict[str, Json]
    mcp_servers: dict[str, Json]  # without the disabled ones

    config_files: tuple[Path, ...]  # that the file tools must not change, or create
    secrets: tuple[str, ...]  # for the redactor
    _remembered: bytes

    def __init__(self, values: Json, *, remembered: Json, config_files: list[Path], secrets: list[str]) -> None:
        fields = vars(self)
        fields.update({name: _typed(option, values.get(name, option.default)) for name, option in OPTIONS.items()})
        fields.update({name: values.get(name, {}) for name in NAMED_TABLES})
        fields.update(
            mcp_servers={name: server for name, server in self.mcp_servers.items() if not server.get("disabled")},
            hooks=values.get("hooks", []),
            config_files=tuple(dict.fromkeys(config_files)),
            secrets=tuple(dict.fromkeys(secrets)),
            _remembered=dumps(remembered),
        )

    def remembered(self) -> Json:
        """What `load_options` needs to give these options again on resume. Holds no key."""
        return dict(loads(self._remembered))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Options are immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("Options are immutable")


def _typed(option: Option, value: Any) -> Any:
    if value is None:
        return None
    if option.kind == "path":
        return Path(value)
    if option.kind == "paths":
        return tuple(map(Path, value))
    return tuple(value) if isinstance(value, list) else value
