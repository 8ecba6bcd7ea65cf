"""Models that need no network: each reply is a function of the request, so it is the same in any process."""

from collections.abc import Callable

from agentctl_core.decide.model import non_answers
from agentctl_core.effects import CallModel
from agentctl_core.messages import Prompt, Results
from agentctl_core.pieces import CallClosed, CallOpened, Delta, Failure, Metered, Piece, Stopped, Usage
from agentctl_core.util.json import Json, dumps, loads
from agentctl_core.util.text import clip

CALL = "call"
SCRIPT = "script"
MAX_ERROR_CHARS = 2000

BuiltIn = Callable[[CallModel], tuple[Piece, ...]]

_FREE = Metered(Usage(), 0.0)


def call_prompt(name: str, input: Json) -> str:
    """The prompt that has the model `call` make this call."""
    return dumps({"name": name, "input": input}).decode()


def _make_call(request: CallModel) -> tuple[Piece, ...]:
    """Make the call that the prompt holds, and answer with its result. A message after a failed call repeats it."""
    first, last = request.messages[0], request.messages[-1]
    results = (each.pairs[0][1] for each in reversed(request.messages) if isinstance(each, Results))
    if (result := next(results, None)) and not result.is_error:
        is_sayable = not non_answers.fault(result.output, [spec.name for spec in request.tools])
        return Delta("text", result.output if is_sayable else "Done."), _FREE, Stopped("end_turn")
    if result and not isinstance(last, Prompt):
        return (Failure("output", f"The call ended with `{result.outcome}`. {clip(result.output, MAX_ERROR_CHARS)}"),)
    match _parsed(first.text if isinstance(first, Prompt) else ""):
        case {"name": str(name), "input": dict(input)}:
            arguments = Delta("input", dumps(input).decode())
            return CallOpened(0, name), arguments, CallClosed(0, input), _FREE, Stopped("tool_use")
    return (Failure("invalid_request", 'The model `call` takes a prompt such as {"name": "read", "input": {…}}.'),)


def _parsed(text: str) -> object:
    try:
        return loads(text)
    except ValueError:
        return None


def _follow_script(request: CallModel) -> tuple[Piece, ...]:
    from agentctl_shell.models import script

    return script.from_file(request)


_BY_PROVIDER: dict[str, BuiltIn] = {CALL: _make_call, SCRIPT: _follow_script}


def built_in(model: str) -> BuiltIn | None:
    return _BY_PROVIDER.get(model.partition("/")[0])


def check_built_in(model: str) -> None:
    """Raises UsageError if the model is a script whose file is missing or wrong."""
    if model.startswith(f"{SCRIPT}/"):
        from agentctl_shell.models import script

        script.read(model)
