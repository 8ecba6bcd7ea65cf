"""What a model is told of the rules when its call is refused, so that its next one can be allowed."""

from agentctl_core.permissions.rules import permission_for, uncovered_parts
from agentctl_core.policy import Policy
from agentctl_core.settings import Rules, ToolSpec
from agentctl_core.util.json import Json
from agentctl_core.util.text import clip

MAX_LISTED = 20
MAX_PART_CHARS = 200


def explanation(rules: Rules, spec: ToolSpec, input: Json, path: str | None, workspace: str, policy: Policy) -> str:
    def catches(rule: str, input: Json) -> bool:
        return permission_for(Rules(deny=(rule,)), spec, input, path, workspace, policy) == "deny"

    is_command = spec.subject == "command" and isinstance(input.get("command"), str)
    guard = next((rule for rule in (*rules.deny, *rules.ask) if catches(rule, input)), None)
    parts = uncovered_parts(Rules() if guard else rules, spec, input, path, workspace, policy) if is_command else []
    if guard:
        caught = next((part for part in parts if catches(guard, {"command": part})), None)
        kind = "deny" if guard in rules.deny else "ask"
        cause = f"{_quoted(caught) if caught else 'It'} matches the {kind} rule `{guard}`."
    elif parts:
        cause = f"No allow rule covers {', '.join(map(_quoted, parts[:MAX_LISTED]))}."
    else:
        cause = "No allow rule covers it."
    allowed = ", ".join(f"`{rule}`" for rule in rules.allow[:MAX_LISTED])
    return f"{cause} Allowed without asking: {'reading, and otherwise ' + allowed if allowed else 'only reading'}."


def _quoted(part: str) -> str:
    return f"`{clip(part, MAX_PART_CHARS)}`"
