"""Remote sub-agents: the `delegate` tool as an A2A client."""

# An extension on an agent's card: sending a message again, with the same messageId, starts no second task.
REPEATABLE = "urn:agentctl:a2a:repeatable-messages:v1"
