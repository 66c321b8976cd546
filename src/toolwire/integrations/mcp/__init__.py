"""Model Context Protocol integration: serve a registry, or import the tools of MCP servers into one."""

from toolwire.errors import MissingExtra

try:
    from toolwire.integrations.mcp.client.error_mapping import ServerUnavailable
    from toolwire.integrations.mcp.client.server_importer import (
        aimport_servers,
        aimport_tools,
        import_servers,
        import_tools,
    )
    from toolwire.integrations.mcp.server.handlers import create_server
    from toolwire.integrations.mcp.server.transports import serve_http, serve_stdio
    from toolwire.integrations.source import ImportedTools
except ImportError as error:
    raise MissingExtra("mcp") from error

__all__ = [
    "ImportedTools",
    "ServerUnavailable",
    "aimport_servers",
    "aimport_tools",
    "create_server",
    "import_servers",
    "import_tools",
    "serve_http",
    "serve_stdio",
]
