"""The connection limits of the HTTP clients that OpenAPI and MCP imports create."""

import httpx2

# Each running call holds a connection, so a maximum would queue other calls and the answers to a server's questions.
# Servers close an idle connection after as little as 2 seconds, and a request sent at that moment has an unknown
# outcome, so one is reused for only 1 second.
HTTP_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=1)
