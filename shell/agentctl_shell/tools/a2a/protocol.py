"""What agentctl's A2A client and server have in common."""

from agentctl_core.util.json import dumps

# An extension on an agent's card: sending a message again, with the same messageId, starts no second task.
REPEATABLE = "urn:agentctl:a2a:repeatable-messages:v1"


def data_text(value: object) -> str:
    """A data part, as a model should read it."""
    return dumps(_whole(value)).decode()


def _whole(value: object) -> object:
    """Protobuf makes every number a float, and the model should see order 17 and not 17.0."""
    if isinstance(value, dict):
        return {name: _whole(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_whole(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value
