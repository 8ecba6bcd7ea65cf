"""What a session is told to do. Journalled whenever it changes, so it never holds a key."""

from typing import Literal

from attrs import frozen

from agentctl_core.policy import Policy
from agentctl_core.util.json import Json

ToolEffect = Literal["read", "idempotent", "write"]
HookPoint = Literal["before_run", "before_model", "after_model", "before_tool", "after_tool", "after_run"]

# Tools that the core carries out itself.
DELEGATE = "delegate"
SUBMIT_PLAN = "submit_plan"
ASK_USER = "ask_user"
ARTIFACT_TOOLS = (
    *("create_artifact", "append_artifact", "append_artifact_data"),
    *("replace_artifact_part", "complete_artifact", "list_artifacts"),
)


@frozen
class ToolSpec:
    name: str
    description: str
    schema: Json
    effect: ToolEffect = "write"
    category: str = ""
    subject: Literal["path", "command", "host", "agent"] | None = None  # what the PATTERN of a rule is matched against
    prepares: bool = False  # a decision needs `Prepare` first
    preapproved: bool = False  # runs without asking when no rule matches
    batched: bool = False  # never starts early, so that its ready calls start together
    timeout: float | None = None  # seconds; replaces the session's tool timeout
    breaker: str | None = None  # tools that name the same breaker fail together; None has no breaker
    rate_limit: int | None = None  # starts a minute
    cache_seconds: float | None = None  # read tools only
    searches: bool = False  # it opens files on its way, so the patterns of `read` bind it too


@frozen
class Rules:
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


@frozen
class Profile:
    """A sub-agent that `delegate` may start."""

    name: str
    description: str = ""
    system: str = ""  # whole, with the workspace's instructions
    tools: tuple[str, ...] = ()  # names; it gets those that its parent has too
    model: str | None = None
    rules: Rules = Rules()  # only ask and deny count: a child can't widen
    max_turns: int | None = None
    url: str | None = None  # a remote agent: the shell's `delegate` tool reaches it


@frozen
class Hook:
    name: str  # unique in the session; the shell finds the program or callable by it
    on: HookPoint
    guard: bool = True  # blocks if it crashes or times out
    tools: tuple[str, ...] = ()  # globs of tool names, for the two tool points; empty is all
    timeout: float = 30.0


@frozen
class Settings:
    model: str  # PROVIDER/MODEL
    workspace: str = "/"  # resolved
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    rules: Rules = Rules()
    agents: tuple[Profile, ...] = ()
    hooks: tuple[Hook, ...] = ()

    dispatch: Literal["eager", "wait", "interrupt"] = "eager"
    strategy: Literal["auto", "sequential", "parallel"] = "auto"
    concurrency: int = 8
    tool_timeout: float = 120.0
    on_unknown: Literal["ask", "report"] = "ask"
    on_ask: Literal["pause", "deny"] = "pause"
    plan: bool = False

    stream: bool = True
    retries: int = 4
    idle_timeout: float = 300.0
    fallback_model: str | None = None
    cache: bool = False
    max_output_tokens: int | None = None
    temperature: float | None = None
    effort: str | None = None
    output_schema: Json | None = None

    validates_answer: bool = False  # the caller has a type for the answer, which may ask more than its schema
    until: str | None = None  # a command that must pass before an answer counts
    critic: str | None = None  # the profile, among `agents`, that must pass it
    until_tries: int = 3
    saves_artifacts: bool = False
    snapshot: bool = False  # of the workspace, around the calls that may change it

    max_turns: int = 100
    token_budget: int | None = None
    max_cost: float | None = None
    timeout: float | None = None
    deadline: float | None = None  # seconds, for each run
    max_repeats: int | None = None  # None follows max_turns
    context_window: int | None = None  # tokens; None uses what the price list or an overflow shows

    policy: Policy = Policy()
    options: Json | None = None  # the shell's own, to rebuild its ports on resume; the core never reads it
