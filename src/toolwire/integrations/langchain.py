"""LangChain adapter: `create_agent(model, tools=to_langchain(tools))`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from toolwire._registry import ToolRegistry
from toolwire.errors import MissingExtra
from toolwire.integrations.frameworks.bridge import DeclaredTool, FrameworkBridge, FrameworkCall, OwnerOption, may_wait
from toolwire.media import File, Image
from toolwire.pending.flow import Flow, arun_flow, run_flow
from toolwire.providers.finish_reasons import get_refusal_for_reason
from toolwire.tools.tool import Tool

try:
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import BaseTool, StructuredTool
    from langgraph.prebuilt import ToolRuntime
    from langgraph.runtime import get_runtime

    from toolwire.integrations.frameworks.langgraph_interrupts import GraphCall
except ImportError as error:
    raise MissingExtra("langchain") from error

_FINISH_REASON_KEYS = (
    "normalized_finish_reason",
    "native_finish_reason",
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "status",
)


def to_langchain(
    tools: ToolRegistry, *, context: Any = None, owner: OwnerOption = None, strict: bool = True
) -> list[BaseTool]:
    """Convert `tools` for an agent's `tools=` parameter.

    Args:
        tools: The registry to expose.
        context: The `Context.value` for tools. Defaults to the graph's `context`.
        owner: The owner of pending calls, or a function that returns it from the context value.
        strict: Whether to send strict schemas. LangChain may enable strict mode itself, and then rewrites a
            non-strict schema so that its maps accept only empty objects.
    """
    bridge = FrameworkBridge(tools, context, owner, strict)
    declarations = bridge.list_declared_tools(inline_refs=True)  # LangChain's inlining makes recursive types empty.
    tools_by_name = {declared.name: declared.tool for declared in declarations}
    return [_LangChainAdapter(bridge, declared, tools_by_name).to_tool() for declared in declarations]


class _RawArgumentsTool(StructuredTool):
    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Pass the arguments as one value, so that `config` or `self` cannot collide with LangChain's parameters."""
        runtime = None
        if isinstance(tool_input, dict):
            tool_input = dict(tool_input)
            runtime = tool_input.pop("toolwire_runtime", None)
        return (tool_input, tool_call_id), {"toolwire_runtime": runtime}


@dataclass
class _LangChainAdapter:
    """Handle LangChain's calls to one declared tool."""

    bridge: FrameworkBridge
    declared: DeclaredTool
    tools_by_name: Mapping[str, Tool]

    def to_tool(self) -> BaseTool:
        def run_tool(arguments: Any, call_id: str | None, toolwire_runtime: ToolRuntime) -> Any:
            return run_flow(self._handle_call(arguments, call_id, toolwire_runtime))

        async def arun_tool(arguments: Any, call_id: str | None, toolwire_runtime: ToolRuntime) -> Any:
            return await arun_flow(self._handle_call(arguments, call_id, toolwire_runtime))

        declared = self.declared
        return _RawArgumentsTool(
            name=declared.name,
            description=declared.description,
            args_schema=declared.schema,
            func=run_tool,
            coroutine=arun_tool,
        )

    def _handle_call(self, arguments: Any, call_id: str | None, runtime: ToolRuntime | None) -> Flow[Any]:
        configurable = ensure_config().get("configurable", {})
        graph_runtime = get_runtime() if "__pregel_runtime" in configurable else None  # None outside a graph.
        call = self.bridge.create_call(self.declared.tool, call_id, arguments, graph_runtime and graph_runtime.context)
        call.is_replayed = call_id is not None  # Without an id, a replay looks like an intended repetition.
        if runtime is not None:
            self._apply_response_metadata(call, _find_last_response(runtime.state))
        result = yield from GraphCall(self.bridge, call, configurable, graph_runtime).get_result()

        content: Any = result.text
        if result.media:
            content = [{"type": "text", "text": result.text}, *map(_to_media_block, result.media)]
        if call_id is None:
            return content
        status = "success" if result.status == "ok" else "error"
        return ToolMessage(content, tool_call_id=call_id, name=self.declared.name, status=status)

    def _apply_response_metadata(self, call: FrameworkCall, response: AIMessage | None) -> None:
        """Set the fields of `call` that depend on the other calls of `response`, and on its finish reason."""
        call_ids = [tool_call["id"] for tool_call in response.tool_calls] if response else []
        if response is None or call.id not in call_ids:
            return
        own_calls = [
            (tool_call["id"], self.bridge.resolve_tool(self.tools_by_name[tool_call["name"]], tool_call["args"]))
            for tool_call in response.tool_calls
            if tool_call["name"] in self.tools_by_name
        ]
        call.earlier_calls = list(takewhile(lambda own_call: own_call[0] != call.id, own_calls))
        # If any other call interrupts a task that it shares with this one, LangGraph runs both again.
        other_tools = [tool for call_id, tool in own_calls if call_id != call.id]
        call.is_replayed = len(own_calls) < len(call_ids) or any(map(may_wait, other_tools))
        # LangChain completes truncated JSON, so only the finish reason reveals a truncated call.
        for field in _FINISH_REASON_KEYS:
            reason = response.response_metadata.get(field)
            call.call.refusal = call.call.refusal or get_refusal_for_reason(reason, call.call.raw_arguments)


def _find_last_response(state: Any) -> AIMessage | None:
    """Return the last `AIMessage` in `state`, which is a dict, an object or a list of messages."""
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    if not isinstance(messages, list):
        return None
    return next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)


def _to_media_block(file: File) -> dict[str, Any]:
    block: dict[str, Any] = {"type": "file", "base64": file.base64, "mime_type": file.media_type}
    if isinstance(file, Image):
        block["type"] = "image"
    elif file.media_type.startswith("audio/"):
        block["type"] = "audio"
    if file.name:
        block["extras"] = {"filename": file.name}
    return block
