"""Each user's own credentials, the session pool, and redaction."""

import asyncio
import logging
import threading
from collections import defaultdict
from contextlib import contextmanager

import pytest
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, SecretStr
from starlette.responses import Response

from tests.integrations.mcp.processes import serve_app, wait_until
from tests.payloads import make_call_block
from toolwire import Answer, Approve, DefinitionError, ToolRegistry, tool_channel
from toolwire.integrations.mcp import create_server, import_servers, import_tools


def get_headers(ctx):
    return {"Authorization": f"Bearer token-of-{ctx.owner}"}


class Confirmation(BaseModel):
    is_confirmed: bool


class RecordingServer:
    """A server of the official SDK that records the Authorization headers of each session."""

    def __init__(self):
        self.tokens_by_session = defaultdict(set)
        self.closed_sessions = set()
        self.barrier = None
        self.loop = None
        server = MCPServer("users", log_level="CRITICAL")

        @server.tool()
        async def get_user(ctx: Context) -> str:
            if self.barrier:
                await self.barrier.wait()
            return ctx.request_context.request.headers["authorization"].rpartition("-")[2]

        @server.tool()
        async def echo_request(ctx: Context, fail: bool) -> str:
            request = ctx.request_context.request
            text = f"{request.headers['authorization']} {request.headers['x-plan']} {request.url}"
            if fail:
                raise ToolError(text)
            return text

        @server.tool()
        async def confirm_request(ctx: Context) -> str:
            await ctx.elicit("Continue?", Confirmation)
            return ctx.request_context.request.headers["authorization"]

        self._app = server.streamable_http_app()

    async def __call__(self, scope, receive, send):
        self.loop = asyncio.get_running_loop()
        headers = {name.decode(): value.decode() for name, value in scope.get("headers", ())}
        if "mcp-session-id" in headers:
            self.tokens_by_session[headers["mcp-session-id"]].add(headers.get("authorization"))
            if scope["method"] == "DELETE":
                self.closed_sessions.add(headers["mcp-session-id"])
        app = Response(status_code=401) if headers.get("authorization", "").endswith("revoked") else self._app
        await app(scope, receive, send)


@contextmanager
def import_recording_server(query="", **options):
    server, tools = RecordingServer(), ToolRegistry()
    with serve_app(server) as address, import_tools(tools, f"{address}/mcp{query}", **options):
        yield server, tools


def dispatch_as(tools, owners):
    async def dispatch_concurrently():
        calls = [tools.adispatch("openai", make_call_block("get_user", {}), owner=owner) for owner in owners]
        return await asyncio.gather(*calls), threading.active_count()

    return asyncio.run(dispatch_concurrently())


def dispatch_with_barrier(owners, headers):
    """Hold every call in the server until all have arrived. Return the result texts and the number of new threads."""
    failures = []

    def abort_on_failure(event):
        if event.result.status != "ok":
            failures.append(event.result.text)
            asyncio.run_coroutine_threadsafe(server.barrier.abort(), server.loop)

    with import_recording_server(headers=headers, timeout=300, connect_timeout=300) as (server, tools):
        server.barrier = asyncio.Barrier(len(owners))
        tools.bus.subscribe(tool_channel("get_user", "result"), abort_on_failure)
        initial_thread_count = threading.active_count()
        results, thread_count = dispatch_as(tools, owners)
    assert not failures, failures[0]
    return [result.text for result in results], thread_count - initial_thread_count


def test_headers_function_200_concurrent_users_each_send_their_own_token():
    owners = [f"user{index}" for index in range(200)]
    texts, new_thread_count = dispatch_with_barrier(owners, get_headers)
    assert texts == owners
    assert new_thread_count <= 64


def test_shared_session_sends_more_than_100_concurrent_calls():
    texts, _ = dispatch_with_barrier(["ana"] * 101, {"Authorization": "Bearer token-of-ana"})
    assert texts == ["ana"] * 101


def test_session_pool_is_bounded_and_never_shares_a_session():
    options = {"discovery_headers": {"Authorization": "Bearer lister"}, "client_options": {"mode": "legacy"}}
    owners = [f"user{index % 6}" for index in range(12)]
    with import_recording_server(headers=get_headers, max_sessions=3, **options) as (server, tools):
        assert [result.text for result in dispatch_as(tools, owners)[0]] == owners
        wait_until(lambda: len(server.tokens_by_session) - len(server.closed_sessions) == 3 + 1)
        session_count = len(server.tokens_by_session)
        dispatch_as(tools, owners[-1:])
        assert len(server.tokens_by_session) == session_count
    assert {len(tokens) for tokens in server.tokens_by_session.values()} == {1}
    assert next(iter(server.tokens_by_session.values())) == {"Bearer lister"}
    assert server.closed_sessions == set(server.tokens_by_session)


def test_headers_function_rejected_token_does_not_affect_other_users():
    async def fetch_headers(ctx):
        return get_headers(ctx)

    with import_recording_server(headers=fetch_headers) as (_, tools):
        (revoked, other), _ = dispatch_as(tools, ["revoked", "ana"])
    assert revoked.text == "The server rejected the credentials (HTTP 401). The call did not run."
    assert other.text == "ana"


def test_headers_function_approved_call_sends_owner_token():
    with import_recording_server(headers=get_headers, approval=True) as (_, tools):
        (result,), _ = dispatch_as(tools, ["ana"])
        assert tools.settle(result.pending.id, Approve(), owner="ana").results[0].text == "ana"


def test_discovery_headers_are_not_sent_with_calls():
    options = {
        "headers": {"Authorization": "Bearer a-caller"},
        "discovery_headers": {"authorization": "Bearer a-lister"},
    }
    with import_recording_server(**options) as (_, tools):
        assert tools.call("get_user", {}) == "caller"


def test_import_servers_headers_are_given_by_server_name():
    tools = ToolRegistry()
    with serve_app(RecordingServer()) as address:
        config = {"wiki": {"url": f"{address}/mcp"}}
        for headers in (get_headers, {"Authorization": "Bearer a-caller"}):
            with pytest.raises(DefinitionError, match="server names"):
                import_servers(tools, config, headers=headers)
        with import_servers(tools, config, headers={"wiki": get_headers}):
            assert tools.dispatch("openai", make_call_block("wiki_get_user", {}), owner="ana").text == "ana"


@pytest.mark.parametrize("is_per_user", [False, True])
def test_configured_secrets_are_redacted_from_results_errors_and_logs(caplog, is_per_user):
    caplog.set_level(logging.DEBUG)
    headers = {"Authorization": "Bearer example-token", "X-Plan": "economy"}
    options = {"headers": (lambda ctx: headers) if is_per_user else headers}
    with import_recording_server("?key=example-key", **options) as (_, tools):
        success, failure = (
            tools.dispatch("openai", make_call_block("echo_request", {"fail": fail})).text for fail in (False, True)
        )
        assert "example" not in tools["get_user"].origin
    assert "economy" in success
    assert "economy" not in failure
    assert all("[redacted]" in text and "example-" not in text for text in (success, failure))
    client_log = [record.getMessage() for record in caplog.records if not record.name.startswith(("mcp.server", "sse"))]
    assert [message for message in client_log if "example-" in message] == []


def test_bound_secret_is_redacted_from_result():
    remote, tools = ToolRegistry(), ToolRegistry()
    remote.register(lambda key: f"Got {key}", name="echo")
    options = {"bound_arguments": {"key": SecretStr("example-key")}}
    with import_tools(tools, create_server(remote), tool_options=lambda tool: options):
        assert tools.call("echo", {}) == "Got [redacted]"


def test_token_of_open_request_is_redacted_after_rotation():
    headers = {"Authorization": "Bearer first-token"}
    with import_recording_server(headers=lambda ctx: dict(headers), client_options={"mode": "legacy"}) as (_, tools):
        question = tools.dispatch("openai", make_call_block("confirm_request", {})).pending
        headers["Authorization"] = "Bearer second-token"
        assert tools.settle(question.id, Answer({"is_confirmed": True})).results[0].text == "[redacted]"


def test_origin_depends_on_headers_but_not_on_credentials():
    def get_origin(tenant, token):
        headers = {"X-Tenant": tenant, "Authorization": f"Bearer {token}"}
        options = {"headers": headers, "discovery_headers": {"X-Lister": token}}
        with import_tools(ToolRegistry(), f"{address}/mcp", **options) as imported:
            return imported.tools[0].origin

    with serve_app(RecordingServer()) as address:
        assert get_origin("north", "first") == get_origin("north", "second") != get_origin("south", "first")
