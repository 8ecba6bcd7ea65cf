"""The tools and resources of MCP servers, through the official SDK.

It may import `config`, `http` and what lies below them. Read `servers` first, then `connection` and `tool`.
The SDK takes a second to load, so only `servers` and `variables` can be imported without it.
"""
