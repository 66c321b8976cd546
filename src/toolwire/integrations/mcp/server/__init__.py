"""Serve a registry as an MCP server."""
