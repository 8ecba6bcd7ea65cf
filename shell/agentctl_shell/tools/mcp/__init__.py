"""The tools of MCP servers. Only `opening.open_servers` loads the SDK, which takes a second."""
