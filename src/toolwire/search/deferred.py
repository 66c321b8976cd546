"""The built-in tools `search_tools` and `call_tool`, through which a model finds and calls deferred tools."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from toolwire._utils.json import to_json_data
from toolwire._utils.json_parser import get_member_text
from toolwire.argument_text import parse_argument_text
from toolwire.calls import CALL_TOOL, SEARCH_TOOLS, ToolCall
from toolwire.dispatch.arguments import parse_arguments
from toolwire.errors import InvalidArguments
from toolwire.export import compile_declarations
from toolwire.extension import ExportedTools, Extension, ResolvedCall
from toolwire.limits import Limits
from toolwire.providers import Provider, view
from toolwire.providers.native_search import NativeSearch
from toolwire.schema.keywords import Json, dump_json
from toolwire.search.index import Matches, Scope, SearchIndex
from toolwire.search.topics import summarize_topics
from toolwire.tools.input_sources import create_input_adapter
from toolwire.tools.tool import Tool
from toolwire.toolset import ToolSet

_MAX_RESULTS = 5
_MAX_DEFINITIONS_SIZE = 12_000
_SUMMARY_LENGTH = 200
# A truncated definition would be unusable, so `Limits.max_result_size` does not truncate search results.
_UNLIMITED = 1_000_000_000

# Constant, because a change to a loaded tool invalidates the prompt cache and Anthropic's later thinking blocks.
_SEARCH_DESCRIPTION = "Find a tool for a task. Use this first whenever you have no tool for what is asked."
_QUERY_DESCRIPTION = "The task in a few general words, such as 'send an email', or a tool's name."
_NO_MATCH_MESSAGE = "No tool fits. Try synonyms or more general words for the task, without the values to pass."
_SEARCH_SCHEMA = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": _QUERY_DESCRIPTION}},
    "required": ["query"],
    "additionalProperties": False,
}
_CALL_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The tool's name, exactly as the search gave it."},
        "arguments": {"type": "object", "description": "The values to pass to that tool."},
    },
    "required": ["name"],
    "additionalProperties": False,
}
# The target tool validates `arguments`, so that errors refer to its schema. In strict mode they are a JSON string.
_ENVELOPE_SCHEMA = _CALL_SCHEMA | {"properties": {"name": {"type": "string"}, "arguments": {}}}
_SEARCH_ANNOTATIONS = {"readOnlyHint": True, "openWorldHint": False}


class DeferredTools(Extension):
    """The search extension for one version of a toolset that has deferred tools."""

    def __init__(self, toolset: ToolSet, index: SearchIndex, limits: Limits, *, repair: bool, native: bool) -> None:
        self._scope = Scope(toolset.deferred)
        self.toolset = toolset
        self._index = index
        self._limits = limits
        self._repair = repair
        self._native = native
        self._max_size = min(_MAX_DEFINITIONS_SIZE, limits.max_result_size)
        self._search_name = _make_unique_name(SEARCH_TOOLS, toolset)
        self._call_name = _make_unique_name(CALL_TOOL, toolset)
        self._native_search_tools: dict[Provider, Tool] = {}

    @cached_property
    def search_tool(self) -> Tool:
        """The portable search tool, which returns definitions as JSON."""
        return self._make_search_tool(None)

    @cached_property
    def call_tool(self) -> Tool:
        description = f"Call a tool that {self._search_name} has found. Search first."
        return Tool(name=self._call_name, label="Call a tool", description=description, input_schema=_CALL_SCHEMA)

    def list_tools(self, toolset: ToolSet) -> list[Tool]:
        return [self.search_tool, self.call_tool]

    def get_unknown_tool_hint(self, toolset: ToolSet) -> str:
        return f"Use {self._search_name} to find a tool."

    def export_tools(self, toolset: ToolSet, provider: Provider) -> ExportedTools:
        native = self._get_native_search(provider)
        if native is None:
            return super().export_tools(toolset, provider)
        tools: ExportedTools = {self.search_tool: native.search_fields}
        if native.declares_deferred_tools:
            tools |= self._get_deferred_fields(self._scope.tools, native)
        return tools

    def parse_call(self, toolset: ToolSet, provider: Provider, block: Any) -> ToolCall | None:
        call = provider.to_search_call(view(block))
        if call is None or not self._get_native_search(provider):
            return None
        call.name = self._search_name
        return call

    def resolve_call(self, toolset: ToolSet, call: ToolCall, provider: Provider) -> ResolvedCall | None:
        """Resolve `call_tool` to its target tool, and the search tool to the native variant for `provider`."""
        if call.name == self._call_name:
            return self._unwrap_call(toolset, call)
        if call.name != self._search_name or not self._get_native_search(provider) or not provider.accept_search(call):
            return None
        if provider not in self._native_search_tools:
            self._native_search_tools[provider] = self._make_search_tool(provider)
        return self._native_search_tools[provider], call

    def format_loaded_tools(self, toolset: ToolSet, provider: Provider, tools: list[Tool]) -> Any:
        return self._format_matches(Matches(tools, len(tools)), provider if self._get_native_search(provider) else None)

    def _get_native_search(self, provider: Provider) -> NativeSearch | None:
        """Return the native search settings of `provider`, or None if the portable tools must be used."""
        native = provider.native_search
        if native is None or not self._native:
            return None
        if native.max_deferred_tools and len(self._scope.tools) > native.max_deferred_tools:
            return None
        return native

    def _describe_tool(self, tool: Tool) -> str:
        notes = [extension.describe_tool(self.toolset, tool) for extension in self.toolset.extensions]
        return "\n".join(filter(None, [tool.description, *notes]))

    def _get_deferred_fields(self, tools: Iterable[Tool], native: NativeSearch) -> ExportedTools:
        fields: ExportedTools = dict.fromkeys(tools, native.deferred_fields)
        for tool in fields:
            if (description := self._describe_tool(tool)) != tool.description:
                fields[tool] = {**native.deferred_fields, "description": description}
        return fields

    def _unwrap_call(self, toolset: ToolSet, call: ToolCall) -> ResolvedCall | None:
        try:
            envelope, _, repairs = parse_arguments(self._envelope_adapter, call, self._limits, self._repair)
        except InvalidArguments:
            return None  # The call then resolves to `call_tool` itself, whose schema also rejects it.
        name = envelope["name"]
        arguments = _extract_raw_arguments(envelope.get("arguments"), call.raw_arguments)
        tool = toolset.find(name) or toolset.get_builtin(name)
        if tool is None or tool is self.call_tool:
            raise toolset.create_unknown_tool_error(name)
        return tool, replace(call, name=tool.name, raw_arguments=arguments, repairs=call.repairs + repairs)

    @cached_property
    def _envelope_adapter(self) -> Any:
        return create_input_adapter(_ENVELOPE_SCHEMA, self._limits)

    def _make_search_tool(self, provider: Provider | None) -> Tool:
        def search_tools(arguments: Json) -> Json | str:
            matches = self._index.search(self._scope, arguments["query"], _MAX_RESULTS, fallback=True)
            return self._format_matches(matches, provider)

        async def asearch_tools(arguments: Json) -> Json | str:
            matches = await self._index.asearch(self._scope, arguments["query"], _MAX_RESULTS, fallback=True)
            return self._format_matches(matches, provider)

        return Tool(
            name=self._search_name,
            label="Search tools",
            description=_SEARCH_DESCRIPTION,
            input_schema=_SEARCH_SCHEMA,
            execute=asearch_tools if self._index.is_async else search_tools,
            annotations=_SEARCH_ANNOTATIONS,
            max_result_size=_UNLIMITED,
        )

    def _format_matches(self, matches: Matches, provider: Provider | None) -> Json | str:
        if not matches.tools:
            topics = summarize_topics(self._scope.tools)
            return f"{_NO_MATCH_MESSAGE} Topics include: {topics}." if topics else _NO_MATCH_MESSAGE
        if provider and provider.native_search:
            return {"tools": self._build_declarations(matches, provider, provider.native_search)}
        return {"tools": self._build_definitions(matches)}

    def _build_declarations(self, matches: Matches, provider: Provider, native: NativeSearch) -> list[Json]:
        """Return the declarations of the named tools or the best match, and of each other one within the size limit."""
        compiled, _ = compile_declarations(self._get_deferred_fields(matches.tools, native), provider)
        remaining_size = self._max_size
        declarations: list[Json] = []
        for declaration in to_json_data(list(map(provider.declare_one, compiled))):
            size = len(dump_json(declaration))
            if size <= remaining_size or len(declarations) < max(matches.named_count, 1):
                declarations.append(declaration)
                remaining_size -= size
        return declarations

    def _build_definitions(self, matches: Matches) -> list[Json]:
        """Return the definitions, summarizing any past the size limit, except the named tools or the best match."""
        remaining_size = self._max_size
        definitions: list[Json] = []
        for index, tool in enumerate(matches.tools):
            description = self._describe_tool(tool)
            definition = {"name": tool.name, "description": description, "input_schema": tool.input_schema}
            if tool.examples:
                definition["examples"] = to_json_data(tool.examples)
            if index >= max(matches.named_count, 1) and len(dump_json(definition)) > remaining_size:
                summary = tool.description[:_SUMMARY_LENGTH]
                definition = {"name": tool.name, "description": summary, "note": "Search this name for its schema."}
            remaining_size -= len(dump_json(definition))
            definitions.append(definition)
        return definitions


def _make_unique_name(name: str, toolset: ToolSet) -> str:
    """Append underscores to `name` until no tool in `toolset` has it."""
    while toolset.find(name):
        name += "_"
    return name


def _extract_raw_arguments(arguments: Any, envelope: Any) -> Any:
    """Return the source text of `arguments` within `envelope`, because parsing rounds high-precision numbers."""
    if arguments is None:
        return "{}"
    if isinstance(arguments, str):
        return arguments.strip() or "{}"
    if not isinstance(envelope, str):
        return arguments
    return get_member_text(parse_argument_text(envelope)[2], "arguments")
