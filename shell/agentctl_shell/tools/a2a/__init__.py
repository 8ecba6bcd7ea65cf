"""Remote sub-agents: the `delegate` tool as an A2A client.

It may import `config`, `http` and what lies below them. Read `tool` first, then `delegation`.
The SDK takes a second to load, so `tool`, `marker` and `protocol` can be imported without it.
"""
