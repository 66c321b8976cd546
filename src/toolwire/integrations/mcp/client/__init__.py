"""Import the tools of MCP servers into a registry."""
