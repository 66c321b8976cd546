"""Run a server over stdio or streamable HTTP."""

import asyncio
import socket
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from ipaddress import ip_address
from typing import IO, Any

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
lazy import uvicorn

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")


def serve_stdio(server: Server[Any], *, stdout: IO[str] | None = None) -> None:
    """Serve over stdin and stdout until the client disconnects. Other output is redirected to stderr.

    `stdout` is the stream for protocol messages, if the caller has already redirected stdout.
    """

    async def run_server() -> None:
        output = anyio.wrap_file(stdout) if stdout else None
        async with stdio_server(stdout=output) as (read_stream, write_stream):
            sys.stdout.flush()  # The SDK redirects the file descriptor but does not flush Python's buffer.
            with redirect_stdout(sys.stderr):
                await server.run(read_stream, write_stream, server.create_initialization_options())
            sys.stdout.flush()

    asyncio.run(run_server())


def serve_http(
    server: Server[Any], *, host: str = "127.0.0.1", port: int = 8000, allowed_hosts: Iterable[str] = ()
) -> None:
    """Serve streamable HTTP at /mcp, without authentication, until the process is stopped.

    `port` is 0 for an ephemeral port. `allowed_hosts` are accepted `Host` header values, in addition to the loopback
    names and `host`.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    host_in_url = f"[{host}]" if ":" in host else host
    app = server.streamable_http_app(
        transport_security=_build_security_settings([*_LOOPBACK_HOSTS, host_in_url, *allowed_hosts])
    )
    with socket.create_server((host, port), family=family) as listener:
        # Disable Nagle's algorithm, which makes each response wait for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound_address, bound_port = listener.getsockname()[:2]
        print(f"Serving MCP at http://{host_in_url}:{bound_port}/mcp", file=sys.stderr, flush=True)
        if not ip_address(bound_address).is_loopback:
            print("Anyone who can reach this port can call, and approve, every tool.", file=sys.stderr)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


def _build_security_settings(host_names: list[str]) -> TransportSecuritySettings:
    """Restrict the `Host` and `Origin` headers to `host_names`, to prevent DNS rebinding."""
    hosts = [*host_names, *(f"{name}:*" for name in host_names)]
    origins = [f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")]
    return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
