"""Select the HTTP headers for listing a server's tools, and those for each call."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from toolwire.errors import DefinitionError
from toolwire.integrations.mcp.client.connection import UserEndpoint
from toolwire.integrations.mcp.client.endpoint import ServerEndpoint
from toolwire.integrations.redaction import ValueProvider, Values, reveal_secrets
from toolwire.tools.context import Context


class ServerCredentials:
    """Add the `headers` and `discovery_headers` options to `endpoint`.

    Attributes:
        discovery: The endpoint for listing the tools.
        origin: That of the endpoint for calls, without any user's headers.
        is_per_user: Whether `headers` is a function.
    """

    def __init__(self, endpoint: ServerEndpoint, headers: ValueProvider, discovery_headers: Values) -> None:
        if not (isinstance(discovery_headers, Mapping) and (callable(headers) or isinstance(headers, Mapping))):
            raise DefinitionError("headers= must be a dict or a function, and discovery_headers= must be a dict.")
        self.is_per_user = callable(headers)
        if (self.is_per_user or discovery_headers) and not endpoint.is_http:
            raise DefinitionError("A headers= function and discovery_headers= need a server with an HTTP URL.")
        self._headers = headers
        self._endpoint = endpoint if callable(headers) else _add_headers(endpoint, headers)
        self.origin = self._endpoint.origin
        self.discovery = _add_headers(self._endpoint, discovery_headers) if discovery_headers else self._endpoint

    async def resolve_user_endpoint(self, ctx: Context[Any]) -> UserEndpoint | None:
        """Return the endpoint for the call of `ctx`, or None if that is `discovery`."""
        if not callable(self._headers):
            return None if self._endpoint is self.discovery else UserEndpoint(None, self._endpoint)
        result = await asyncio.to_thread(self._headers, ctx)  # A sync function may block, to refresh a token.
        headers = await result if isawaitable(result) else result
        # `auth` would replace each user's Authorization header with the application's.
        endpoint = replace(self._endpoint, client_options={**self._endpoint.client_options, "auth": None})
        return UserEndpoint((ctx.owner, frozendict(reveal_secrets(headers))), _add_headers(endpoint, headers))


def _add_headers(endpoint: ServerEndpoint, headers: Values) -> ServerEndpoint:
    merged = {name.lower(): value for name, value in [*endpoint.headers.items(), *headers.items()]}
    return replace(endpoint, headers=merged)
