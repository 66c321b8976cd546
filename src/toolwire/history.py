"""The public history functions, and the translation of calls between the exports of two providers."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

from toolwire.calls import CALL_TOOL, SEARCH_TOOLS, ToolCall
from toolwire.errors import ProviderError, ToolwireError
from toolwire.export import compile_declarations, get_exported_tools
from toolwire.limits import DEFAULT_LIMITS
from toolwire.provider_options import get_text_parameter
from toolwire.providers import Provider, get_provider, view
from toolwire.providers.history.base import HistoryFormat
from toolwire.providers.history.compact import SaveResults, compact
from toolwire.providers.history.convert import (
    ConvertedHistory,
    HistoryWriter,
    add_dropped_fields,
    list_removed_parts,
    parse_history,
)
from toolwire.providers.history.formats import get_history_format
from toolwire.providers.history.neutral import CallExchange, Message, Opaque, format_json, parse_loaded_tools
from toolwire.providers.history.repair import check_format, repair
from toolwire.providers.payload import as_string
from toolwire.results.encode import encode_result
from toolwire.schema import Declaration, to_wire_name
from toolwire.schema.lowering.examples import lower_example
from toolwire.schema.patterns import limit_pattern_time
from toolwire.schema.restore import Restorer
from toolwire.tools.options import check_positive_int
from toolwire.tools.tool import Tool
from toolwire.toolset import ToolSet

_LATEST_MODEL = "latest"
"""Selects the rules of each provider's current models, such as Gemini's signatures."""


class Registry(Protocol):
    """The part of `ToolRegistry` that these functions use."""

    toolset: ToolSet


def repair_history(
    provider: str,
    messages: Iterable[Any],
    *,
    model: str | None = None,
    tools: Registry | None = None,
    edited_from: int | None = None,
) -> list[Any]:
    """Return a new list that the provider accepts, in which every call has a valid ID and one result.

    A valid history is returned equal. `messages` is not mutated, and unchanged messages are shared with it.

    Args:
        provider: The provider whose format `messages` is in.
        messages: The complete history, as wire dicts or SDK objects.
        model: The model of the next request. It selects rules such as Gemini 3's signatures and Mistral's IDs.
        tools: The registry of the next request. References to tools that it lacks are removed.
        edited_from: The index of the first message that you have replaced or removed. Claude's thinking is bound to
            everything before it, so it is removed from there on. Pass 0 after a change of the system text or the tools.
    """
    history_format = _get_format(provider, model or "", tools)
    return repair(history_format, _to_history(history_format, messages), edited_from=edited_from)


def convert_history(
    messages: Iterable[Any],
    *,
    source: str,
    target: str,
    tools: Registry | None = None,
    system: Any = None,
    model: str | None = None,
    partial: bool = False,
) -> ConvertedHistory:
    """Convert a history to the format of another provider, and repair it. `messages` is not mutated.

    Args:
        messages: The history, as wire dicts or SDK objects.
        source: The provider whose format `messages` is in.
        target: The provider of the next request.
        tools: The registry. With it, names, arguments and loaded definitions take the form of the target's export.
        system: The system text or its blocks, if the source takes it outside its messages.
        model: The target's model, as for `repair_history`.
        partial: Whether `messages` continues a history, as `turn.messages` does, and so needs no user message first.
    """
    source_format = _get_format(source, "", None)
    target_format = _get_format(target, model or ("" if source == target else _LATEST_MODEL), tools)
    history = _to_history(source_format, messages)
    system = view(system).get("parts", system)  # Gemini also takes a `Content`.
    preamble = [Message("system", [(0, part) for part in source_format.parse_content(system)])]
    is_same_format = type(source_format) is type(target_format)
    neutral = [] if is_same_format else parse_history(source_format, history)
    exchanges = [exchange for message in neutral for exchange in message.exchanges]
    for exchange in exchanges:
        _truncate_program_result(exchange)
    if tools is not None and exchanges:
        translator = _CallTranslator(tools.toolset, source_format.provider, target_format.provider)
        for exchange in exchanges:
            translator.translate_exchange(exchange)
    converted = HistoryWriter(target_format).write_history(preamble + neutral)
    sources = [(0, {"content": system})]
    if is_same_format:  # Reasoning and server-side calls are kept.
        converted.messages += repair(target_format, history, partial=partial)
        converted.omitted += list_removed_parts(target_format, history, converted.messages)
    else:
        converted.messages = repair(target_format, converted.messages, partial=partial, merge_roles=True)
        sources += enumerate(history)
    converted.omitted = add_dropped_fields(converted.omitted, sources, target_format)
    return converted


def compact_history(provider: str, messages: Iterable[Any], max_size: int, save: SaveResults | None) -> list[Any]:
    check_positive_int(max_size, "max_size")
    history_format = _get_format(provider, "", None)
    return compact(history_format, _to_history(history_format, messages), max_size, save)


def _get_format(provider_name: str, model: str, tools: Registry | None) -> HistoryFormat:
    provider = get_provider(provider_name)
    if tools is None:
        return get_history_format(provider, model)
    names = {to_wire_name(tool.name) for tool in tools.toolset}
    names |= {provider.get_fixed_name(tool.provider_options.get(provider.name, {})) or "" for tool in tools.toolset}
    return get_history_format(provider, model, names | {tool.name for tool in tools.toolset})


def _to_history(history_format: HistoryFormat, messages: Iterable[Any]) -> list[Any]:
    if isinstance(messages, (str, bytes, Mapping)) or not isinstance(messages, Iterable):
        raise ProviderError(f"messages must be a list of messages, got {type(messages).__name__}.")
    history = list(messages)
    check_format(history_format, history)
    return history


def _truncate_program_result(exchange: CallExchange) -> None:
    """The result for a provider's program has no size limit, but after a conversion the model reads it."""
    if exchange.call.is_from_program:
        text = "\n".join(part for part in exchange.result if isinstance(part, str))
        if len(text) > DEFAULT_LIMITS.max_result_size:
            others = [part for part in exchange.result if not isinstance(part, str)]
            exchange.result = [encode_result(text, DEFAULT_LIMITS.max_result_size)[0], Opaque(text), *others]


class _CallTranslator:
    """Rewrites calls to the tools that were exported to `source` as calls to those that are exported to `target`."""

    def __init__(self, toolset: ToolSet, source: Provider, target: Provider) -> None:
        self._toolset = toolset
        self._source = source
        self._target = target
        builtins = set(toolset.builtins) & get_exported_tools(toolset, target).keys()
        self._indirect_name = next((tool.name for tool in builtins if tool.name.rstrip("_") == CALL_TOOL), None)
        """The name of `call_tool`, or None if the target calls deferred tools directly."""
        self._get_declaration = cache(self._compile_declaration)

    def translate_exchange(self, exchange: CallExchange) -> None:
        try:
            tool, call = self._toolset.resolve_call(replace(exchange.call), self._source)
        except ToolwireError:  # The tool is gone, or the model made up its name.
            return
        arguments = call.arguments
        if tool.name not in self._toolset:
            exchange.call.name, exchange.call.raw_arguments = tool.name, call.raw_arguments
            if tool.name.rstrip("_") == SEARCH_TOOLS:
                self._translate_search(exchange)
            return
        if arguments is None:
            return
        if self._source.is_custom_tool(tool.provider_options.get(self._source.name, {})) and "input" in arguments:
            arguments = {get_text_parameter(tool): arguments["input"]}
        with limit_pattern_time():
            arguments, _ = Restorer(tool.input.marked_schema, repair=False, exact=False).restore(arguments)
            is_valid = tool.input.schema.root.accepts(arguments)

        declaration = self._get_declaration(tool)
        name = declaration.sent_name
        if self._indirect_name and self._toolset.is_deferred(tool):
            name, arguments = self._indirect_name, {"name": tool.name, "arguments": arguments}
        elif is_valid and self._target.is_custom_tool(declaration.options):
            exchange.kind, arguments = "custom", {"input": arguments.get(get_text_parameter(tool), "")}
        elif is_valid:
            arguments = lower_example(arguments, tool.input.schema, declaration.parameters) or arguments
        # Unchanged arguments keep their text, in which numbers are not rounded.
        exchange.call = ToolCall(call.id, name, call.raw_arguments if arguments == call.arguments else arguments)

    def _compile_declaration(self, tool: Tool) -> Declaration:
        return compile_declarations({tool: {}}, self._target)[0][0]

    def _translate_search(self, exchange: CallExchange) -> None:
        definitions = parse_loaded_tools(exchange.result)
        found = [self._toolset.find(as_string(definition.get("name"))) for definition in definitions]
        matches = [tool for tool in found if tool is not None]
        if self._indirect_name is None:
            exchange.kind = "search"
        for extension in self._toolset.extensions if definitions else ():
            if (loaded := extension.format_loaded_tools(self._toolset, self._target, matches)) is not None:
                exchange.result[0] = format_json(loaded)
