"""The address of an MCP server, and the transports that connect to it."""

import os
import shlex
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from ssl import SSLContext
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.extension import advertise
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from toolwire._utils.ids import hash_parts
from toolwire.integrations.http_limits import HTTP_LIMITS
from toolwire.integrations.mcp.client.remote_call import current_call
from toolwire.integrations.mcp.client.size_limit import LINE_LIMITED_ENCODING, SizeLimitedClient
from toolwire.integrations.mcp.client.tasks import TASKS_EXTENSION
from toolwire.integrations.redaction import ConfigValue, Redactor, Values, reveal_secrets

_SSE_FALLBACK_STATUSES = (400, 404, 405)

_http_statuses: ContextVar[list[int]] = ContextVar("statuses")


@contextmanager
def record_http_statuses() -> Iterator[list[int]]:
    """Collect the status codes of the HTTP responses received in this block. The SDK's errors omit them."""
    statuses: list[int] = []
    token = _http_statuses.set(statuses)
    try:
        yield statuses
    finally:
        _http_statuses.reset(token)


async def _record_status(response: httpx2.Response) -> None:
    _http_statuses.get([]).append(response.status_code)


@dataclass(frozen=True)
class ClientSettings:
    """The settings that all servers of one import share. `server_importer` describes them."""

    connect_timeout: float = 60
    max_timeout: float | None = None
    max_response_size: int = 128 * 1024 * 1024
    max_sessions: int = 256

    @cached_property
    def ssl_context(self) -> SSLContext:
        """Shared by all sessions, because loading the certificates is slow."""
        return httpx2.create_ssl_context()


@dataclass(frozen=True, repr=False)
class ServerEndpoint:
    """The connection settings of an MCP server.

    Attributes:
        server: A URL, a command, or any other target that the SDK's `Client` accepts.
        env: Additional environment variables for a command.
        headers: HTTP headers for each request to a URL.
        uses_sse: Whether the URL is known to use the legacy SSE transport.
        secrets: Other configured values to redact.
        client_options: Keyword arguments for the SDK's `Client`.
    """

    server: Any
    env: Values = field(default_factory=dict)
    headers: Values = field(default_factory=dict)
    uses_sse: bool = False
    secrets: Sequence[ConfigValue] = ()
    client_options: Mapping[str, Any] = field(default_factory=dict)
    settings: ClientSettings = field(default_factory=ClientSettings)

    @property
    def is_http(self) -> bool:
        return isinstance(self.server, str) and self.server.lower().startswith(("http://", "https://"))

    @cached_property
    def command(self) -> StdioServerParameters | None:
        """The subprocess to start, or None for any other kind of server."""
        server = self.server
        if isinstance(server, str) and not self.is_http:
            server = shlex.split(server)
        if isinstance(server, list | tuple):
            command, *arguments = map(os.fspath, server)
            server = StdioServerParameters(command=command, args=arguments, env=reveal_secrets(self.env))
        return server if isinstance(server, StdioServerParameters) else None

    @cached_property
    def redactor(self) -> Redactor:
        redactor = Redactor()
        redactor.add_headers(self.headers)
        redactor.add_values([*self.secrets, *self.env.values()])
        if self.is_http:
            redactor.add_url(self.server)
        if self.command:
            redactor.add_values((self.command.env or {}).values())
        return redactor

    @property
    def origin(self) -> str:
        """Identifies the server across restarts. The parts that may hold a secret appear only as a digest.

        A header or a variable may select a tenant or a database, so only declared credentials are left out.
        """
        variables = (self.command.env or {}) if self.command else reveal_secrets(self.headers)
        settings = sorted(f"{name}={self.redactor.redact_result(value)}" for name, value in variables.items())
        if self.is_http:
            url = urlsplit(self.server)
            return f"{url.scheme}://{url.netloc.rpartition('@')[2]} {hash_parts(url.path, url.query, *settings)[:16]}"
        if self.command:  # The program's directory often changes with each deployment.
            return f"{os.path.basename(self.command.command)} {hash_parts(*self.command.args, *settings)[:16]}"
        return str(getattr(self.server, "name", type(self.server).__name__))

    async def open(self, stack: AsyncExitStack, hooks: Mapping[str, Any], on_disconnect: Callable[[], None]) -> Client:
        """Connect a client and register its cleanup on `stack`. Call `on_disconnect` if the server disconnects.

        `hooks` are defaults for `client_options`. The middleware of both is used.
        """
        settings = {"cache": None, "validate_tool_results": False, **hooks, **self.client_options}
        settings["middleware"] = [*hooks["middleware"], *self.client_options.get("middleware", ())]
        extensions = settings.get("extensions") or ()
        if all(extension.identifier != TASKS_EXTENSION for extension in extensions):
            settings["extensions"] = [*extensions, advertise(TASKS_EXTENSION)]
        settings.pop("auth", None)
        max_size = self.settings.max_response_size

        async def connect_client(target: Any, **defaults: Any) -> Client:
            if isinstance(target, AbstractAsyncContextManager):
                target = _watch_transport(target, on_disconnect)
            return await stack.enter_async_context(Client(target, **defaults | settings))

        async def connect_sse() -> Client:
            factory: Any = self._create_http_client
            transport = sse_client(self.server, httpx_client_factory=factory, max_sse_event_size=max_size)
            return await connect_client(transport, mode="legacy")

        if command := self.command:
            if command.encoding == "utf-8":
                command = command.model_copy(update={"encoding": LINE_LIMITED_ENCODING})
            return await connect_client(stdio_client(command))
        if not self.is_http:
            return await connect_client(self.server)
        if self.uses_sse:
            return await connect_sse()

        try:
            return await connect_client(self._open_http_transport())
        except* MCPError as error:
            statuses = _http_statuses.get([])
            if not statuses or statuses[-1] not in _SSE_FALLBACK_STATUSES:
                raise
            http_error = error

        # The specification detects the legacy SSE transport with this fallback.
        try:
            with record_http_statuses():
                return await connect_sse()
        except Exception:
            raise http_error from None

    def _create_http_client(self, **sdk_defaults: Any) -> httpx2.AsyncClient:
        return SizeLimitedClient(
            self.settings.max_response_size,
            headers=reveal_secrets(self.headers),
            verify=self.settings.ssl_context,
            auth=self.client_options.get("auth"),
            limits=HTTP_LIMITS,
            event_hooks={"request": [self._set_timeout], "response": [_record_status]},
        )

    async def _set_timeout(self, request: httpx2.Request) -> None:
        """Limit only the time to connect, because each call applies its own timeout to the response."""
        timeout = self.settings.connect_timeout
        if call := current_call.get():
            timeout = min(timeout or inf, call.progress.connect_timeout)
        request.extensions["timeout"] = httpx2.Timeout(None, connect=timeout).as_dict()

    @asynccontextmanager
    async def _open_http_transport(self) -> AsyncIterator[Any]:
        async with self._create_http_client() as http_client:
            transport = streamable_http_client(
                self.server,
                http_client=http_client,
                keep_open_on_network_error=True,
                max_sse_event_size=self.settings.max_response_size,
            )
            async with transport as streams:
                yield streams


@asynccontextmanager
async def _watch_transport(
    transport: AbstractAsyncContextManager[Any], on_disconnect: Callable[[], None]
) -> AsyncIterator[Any]:
    async with transport as (read_stream, write_stream):
        yield _WatchedStream(read_stream, on_disconnect), write_stream


@dataclass
class _WatchedStream:
    """A read stream that calls `on_disconnect` at EOF. The SDK reports a disconnect only by failing the next call."""

    read_stream: Any
    on_disconnect: Callable[[], None]

    @property
    def last_context(self) -> Any:
        """The context variables of the request on whose HTTP stream the last message arrived."""
        return getattr(self.read_stream, "last_context", None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await anext(self.read_stream)
        except StopAsyncIteration:
            self.on_disconnect()
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.read_stream.aclose()
