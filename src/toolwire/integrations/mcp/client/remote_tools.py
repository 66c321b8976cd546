"""Proxy `Tool`s for the tools of one MCP server."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mcp import types
from mcp.shared.inbound import find_invalid_x_mcp_header

from toolwire._registry import ToolRegistry
from toolwire._utils.log import log_warning
from toolwire.calls import Resumption, SuspensionPolicy
from toolwire.errors import DefinitionError, OutcomeUnknown, ToolError
from toolwire.integrations.mcp.client.config import ServerConfig
from toolwire.integrations.mcp.client.connection import ServerConnection, SessionPool
from toolwire.integrations.mcp.client.credentials import ServerCredentials
from toolwire.integrations.mcp.client.elicitation import Continuation, InputRequired
from toolwire.integrations.mcp.client.error_mapping import RequestNotSent
from toolwire.integrations.mcp.client.remote_call import ProgressTracker, RemoteCall
from toolwire.integrations.mcp.client.result_parser import is_wrapper_schema, parse_tool_result
from toolwire.integrations.mcp.client.tool_listing import ToolListing
from toolwire.integrations.tool_lists import ToolEntry, iter_tools
from toolwire.providers.payload import view
from toolwire.providers.tool_list_parser import SkippedEntry
from toolwire.tools.context import Context
from toolwire.tools.tool import Tool

# Only the application may set the other fields, such as a tool's kind and approval options.
_SERVER_DEFINED_FIELDS = ("name", "description", "display", "input_schema", "annotations")
_TASK_UNREACHABLE_MESSAGE = "The task started, but the answer could not be sent. It may or may not have taken effect."


class ServerSnapshot(NamedTuple):
    tools: list[Tool]
    skipped: list[SkippedEntry]
    instructions: str


class RemoteTools:
    """Connect to a server and keep `snapshot` synchronized with it.

    `name` is the server's name in a config file, which prefixes its tools. `on_change` is called on the connection's
    thread after each update. `listing` is None until the server first lists its tools.
    """

    def __init__(
        self,
        name: str | None,
        credentials: ServerCredentials,
        config: ServerConfig,
        registry: ToolRegistry,
        on_change: Callable[[], None],
    ) -> None:
        self.snapshot = ServerSnapshot([], [], "")
        self.listing: ToolListing | None = None
        self._credentials = credentials
        self._endpoint = credentials.discovery
        self._prefix = "" if name is None else f"{name}_"
        self._origin = credentials.origin if name is None else f"{name}: {credentials.origin}"
        self._can_suspend = "elicitation_callback" not in self._endpoint.client_options
        self._config = config
        self._limits = registry.limits
        self._bus = registry.bus
        self._on_change = on_change
        self._definitions: dict[str, ToolEntry] = {}
        self.connection = ServerConnection(self._endpoint, self._update_tools)

    def _update_tools(self, listing: ToolListing) -> None:
        if listing == self.listing:
            return
        entries, instructions = self._endpoint.redactor.redact_result([listing.entries, listing.instructions])
        skipped = list(listing.skipped)
        definitions: dict[str, ToolEntry] = {}

        def validate_entry(entry: ToolEntry) -> ToolEntry:
            if self._endpoint.is_http and (header_error := find_invalid_x_mcp_header(entry["input_schema"])):
                raise DefinitionError(header_error)
            definitions[entry["name"]] = entry
            return {key: entry[key] for key in _SERVER_DEFINED_FIELDS if key in entry}

        tools = []
        for tool in iter_tools(entries, self._limits, skipped, validate_entry):
            if not _is_for_model(definitions[tool.name]):
                skipped.append(SkippedEntry(tool.name, "the server hides it from models", is_error=False))
            elif self._config.allows(tool.name):
                tools.append(self._create_proxy_tool(tool, definitions[tool.name]))
        skipped = [entry._replace(name=self._prefix + entry.name) for entry in skipped]

        if self.listing is not None:
            self._log_changes(definitions, instructions)
        self.snapshot = ServerSnapshot(tools, skipped, instructions)
        self._definitions = definitions
        self.listing = listing
        self._on_change()

    def _log_changes(self, definitions: dict[str, ToolEntry], instructions: str) -> None:
        for name in self._definitions | definitions:
            old, new = self._definitions.get(name), definitions.get(name)
            if old is None or new is None:
                log_warning("MCP server %r %s the tool %r", self._origin, "removed" if old else "added", name)
            elif fields := [key for key in old | new if old.get(key) != new.get(key)]:
                log_warning("MCP server %r changed the fields %r of the tool %r", self._origin, fields, name)
        if instructions != self.snapshot.instructions:
            log_warning("MCP server %r changed its instructions", self._origin)

    def _create_proxy_tool(self, tool: Tool, entry: ToolEntry) -> Tool:
        requires_task = view(entry.get("execution")).get("taskSupport") == "required"
        # With `Context[None]`, a call can be approved without a context.
        context_type: Any = Context[Any] if self._credentials.is_per_user else Context[None]

        async def call_server(arguments: dict[str, Any], ctx: context_type) -> Any:
            return await self._call_tool(tool.name, arguments, ctx, Continuation(), requires_task)

        async def resume_call(resumption: Resumption[dict[str, Any]], ctx: context_type) -> Any:
            continuation = Continuation.model_validate(resumption.state)
            continuation.add_answer(resumption.answer)
            if continuation.get_unanswered_keys():
                return continuation.suspend(ctx)
            # A server may reject a retry whose arguments differ, and `resumption.input` has the schema's defaults.
            arguments = ctx._prepared.adapter.get_function_input(ctx._prepared.input, resumption.input)
            return await self._call_tool(tool.name, arguments, ctx, continuation, requires_task)

        options: dict[str, Any] = {"input_schema": tool.input, "timeout": self._config.timeout, "origin": self._origin}
        if isinstance(output_schema := entry.get("output_schema"), dict):
            options["get_result_schema"] = lambda: (
                output_schema | {"$ref": "#/properties/result"} if is_wrapper_schema(output_schema) else output_schema
            )
        if self._can_suspend:  # Most calls never ask a question, so a call is stored only when it does.
            options |= {"on_resume": resume_call, "suspendable": SuspensionPolicy(is_stored_first=False)}
        return tool.replace(name=self._prefix + tool.name, execute=call_server, **options)

    async def _call_tool(
        self, name: str, arguments: dict[str, Any], ctx: Context[Any], continuation: Continuation, requires_task: bool
    ) -> Any:
        progress = ProgressTracker(ctx, self._endpoint.settings.max_timeout)
        user = await self._credentials.resolve_user_endpoint(ctx)
        redactor = (user.endpoint if user else self._endpoint).redactor.with_bound_secrets(ctx)
        call = RemoteCall(
            name,
            arguments,
            continuation,
            progress,
            redactor,
            requires_task,
            self._can_suspend,
            self._bus,
            ctx.idempotency_key,
        )

        async def send_call(pool: SessionPool) -> types.CallToolResult:
            if continuation.is_open_request:
                return await call.resume_open_request(pool.suspended_calls)
            request = pool.call(user, lambda session: session.call(call), progress.connect_timeout)
            return await call.start(request, pool.suspended_calls)

        try:
            result = await self.connection.run(send_call)
            is_from_program = ctx._prepared is not None and ctx._prepared.call.is_from_program
            schema = self._definitions.get(name, {}).get("output_schema") if is_from_program else None
            return parse_tool_result(result, call.redactor, schema)
        except InputRequired as request:
            request.continuation.redact_questions(call.redactor)
            return request.continuation.suspend(ctx)
        except (ToolError, OutcomeUnknown) as error:
            if continuation.task_id and isinstance(error, RequestNotSent):
                raise OutcomeUnknown(_TASK_UNREACHABLE_MESSAGE) from None
            raise type(error)(call.redactor.redact_error(str(error))) from None


def _is_for_model(entry: ToolEntry) -> bool:
    """False for a tool that only a server's user interface may call, in MCP Apps or OpenAI's Apps SDK."""
    meta = view(entry.get("_meta"))
    visibility = view(meta.get("ui")).get("visibility")
    if isinstance(visibility, list):
        return "model" in visibility
    return meta.get("openai/visibility") != "private"
