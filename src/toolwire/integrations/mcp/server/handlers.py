"""Create an MCP server from a registry."""

from collections.abc import Callable
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.subscriptions import ListenHandler

from toolwire._registry import ToolRegistry
from toolwire.integrations.mcp.server.call_handler import CallToolHandler
from toolwire.integrations.mcp.server.notifications import ListChangedServer, ToolChangeBus
from toolwire.integrations.mcp.server.served_tools import CallToolResponse, ServedTools
from toolwire.integrations.mcp.server.tasks import TASK_METHODS, TASKS_EXTENSION, TaskParams, handle_task_request


def create_server(
    tools: ToolRegistry,
    *,
    name: str = "toolwire",
    context: Any = None,
    conversation_id: Callable[[ServerRequestContext[Any]], str | None] = lambda request: None,
    **options: Any,
) -> Server[Any]:
    """Return an SDK `Server` that exposes the server and approval tools of `tools`, and tracks their changes.

    Args:
        tools: The registry to serve.
        name: The server name that is reported to clients.
        context: The `Context.value` for guards, middleware and tools.
        conversation_id: Returns the conversation of a request, which is the scope of remembered approvals. MCP does
            not identify one, so by default an approval can be remembered only within one program.
        **options: Keyword arguments for the SDK's `Server`, such as `instructions`.
    """
    served = ServedTools(tools)

    def get_served_tools() -> ServedTools:
        nonlocal served
        if served.version != tools.toolset.version:
            served = ServedTools(tools)
        return served

    def get_input_schema(tool_name: str) -> Any:
        return get_served_tools().entries.get(tool_name, {}).get("inputSchema")

    async def list_tools(request: ServerRequestContext[Any], params: object) -> dict[str, Any]:
        entries = list(get_served_tools().entries.values())
        return {"resultType": "complete", "tools": entries, "ttlMs": 0, "cacheScope": "private"}

    async def call_tool(request: ServerRequestContext[Any], params: types.CallToolRequestParams) -> CallToolResponse:
        return await CallToolHandler(get_served_tools(), context, request, params).handle(conversation_id(request))

    async def serve_task(request: ServerRequestContext[Any], params: TaskParams) -> dict[str, Any]:
        return await handle_task_request(get_served_tools(), context, request, params)

    changes = ToolChangeBus(tools.toolset)
    options.setdefault("on_subscriptions_listen", ListenHandler(changes))
    server = ListChangedServer(name, get_tool_input_schema=get_input_schema, **options)
    server.add_request_handler("tools/list", types.PaginatedRequestParams, list_tools)
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    server.extensions[TASKS_EXTENSION] = {}
    for method in TASK_METHODS:
        server.add_request_handler(method, TaskParams, serve_task)
    server.add_notification_handler("notifications/initialized", types.NotificationParams, changes.notify_session)
    return server
