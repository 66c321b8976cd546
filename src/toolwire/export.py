"""Export a tool set as a provider's tool list and tool choice."""

import marshal
from collections import Counter
from collections.abc import Iterable, Mapping, MutableMapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, cast, get_args
from weakref import WeakKeyDictionary

from toolwire._utils.json import to_json_data
from toolwire._utils.log import log_warning
from toolwire.errors import ExportError
from toolwire.extension import ExportedTools
from toolwire.provider_options import is_allowed_caller
from toolwire.providers import Provider, get_provider
from toolwire.providers.base import ToolChoiceMode
from toolwire.schema import Declaration, Finding, ToolSpec, compile_tools
from toolwire.schema.keywords import Json, dump_json
from toolwire.schema.lowering.compiler import TOO_MANY_TOOLS
from toolwire.schema.lowering.dialects import with_overrides
from toolwire.tools.tool import Tool
from toolwire.toolset import ToolSet
lazy from toolwire.schema.lowering.examples import lower_example
lazy from toolwire.schema.numbers import require_decimal_strings
lazy from toolwire.tools.result_schema import get_result_schema

type Overrides = Mapping[str, Any] | None
type ToolChoice = ToolChoiceMode | Tool | Iterable[Tool | str]


class _Entry(NamedTuple):
    fields: Mapping[str, Any]
    sent_name: str
    data: bytes


def export_tools(
    toolset: ToolSet, provider_name: str, strict: bool, overrides: Overrides, cache: bool = False
) -> list[Any]:
    """Return a fresh copy of the provider's tool list."""
    provider = get_provider(provider_name)
    exports = toolset.cache
    key = (provider, strict, repr(overrides), cache)
    cached = exports.get(key)
    if type(cached) is bytes:
        return cast(list[Any], marshal.loads(cached))
    entries = _dump_tools(toolset, provider, strict, overrides) if cached is None else cached
    declared = provider.group_tools(list(map(marshal.loads, entries)))
    if cache and declared:
        provider.add_cache_marker(declared)
    # One byte string loads faster than one per tool, but is not worth creating for a subset that is exported once.
    exports[key] = entries if cached is None else marshal.dumps(declared)
    return declared


def _dump_tools(toolset: ToolSet, provider: Provider, strict: bool, overrides: Overrides) -> list[bytes]:
    """Return each tool's wire form as marshal data, which is immutable, and the fastest source of a deep copy."""
    tools = get_exported_tools(toolset, provider)
    # The tools of a request share the provider's limits on strict mode, so they are compiled together.
    cache = {} if strict else _get_entry_cache(provider, repr(overrides))
    entries = {tool: entry for tool, fields in tools.items() if (entry := cache.get(tool)) and entry.fields == fields}
    missing = {tool: fields for tool, fields in tools.items() if tool not in entries}
    declarations, _ = compile_declarations(missing, provider, strict, overrides)
    wire_forms = to_json_data(list(map(provider.declare_one, declarations)))
    for (tool, fields), declaration, wire_form in zip(missing.items(), declarations, wire_forms, strict=True):
        entries[tool] = cache[tool] = _Entry(fields, declaration.sent_name, marshal.dumps(wire_form))
    _check_unique_names([entry.sent_name for entry in entries.values()], provider)
    limit = with_overrides(provider.dialect, overrides).max_tools
    if limit is not None and len(tools) > limit:
        log_warning("%s", TOO_MANY_TOOLS.format(count=len(tools), provider=provider.name, limit=limit))
    return [entries[tool].data for tool in tools]


@lru_cache(maxsize=32)
def _get_entry_cache(provider: Provider, overrides_repr: str) -> MutableMapping[Tool, _Entry]:
    """Return the cache that all registries and subsets share."""
    return WeakKeyDictionary()


def check_export(toolset: ToolSet, provider_name: str, strict: bool, overrides: Overrides) -> list[Finding]:
    provider = get_provider(provider_name)
    _, findings = compile_declarations(get_exported_tools(toolset, provider), provider, strict, overrides)
    return findings


def get_exported_tools(toolset: ToolSet, provider: Provider) -> ExportedTools:
    """Return the tools to declare in a request: those not deferred, and those that extensions add."""
    tools: ExportedTools = {tool: {} for tool in toolset if not toolset.is_deferred(tool)}
    for extension in toolset.extensions:
        tools |= extension.export_tools(toolset, provider)
    return tools


def compile_declarations(
    tools: ExportedTools, provider: Provider, strict: bool = False, overrides: Overrides = None
) -> tuple[list[Declaration], list[Finding]]:
    """Compile `tools` for `provider`, adding each tool's extra fields, examples and `provider_options`."""
    specs = [_to_tool_spec(tool, provider) for tool in tools]
    compiled, findings = compile_tools(specs, provider, strict=strict, overrides=overrides)
    declarations = []
    for (tool, fields), declaration in zip(tools.items(), compiled, strict=True):
        if tool.examples:
            declaration = _with_examples(declaration, tool, provider, findings)
        options = {**declaration.options, **fields, **_get_option_fields(tool, declaration, provider)}
        declarations.append(declaration._replace(options=options))
    _check_unique_names([declaration.sent_name for declaration in declarations], provider)
    return declarations, findings


def _check_unique_names(names: list[str], provider: Provider) -> None:
    """The registry cannot reject these duplicates, because the provider fixes the names of its built-in tools."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ExportError(f"Two tools would be exported to {provider.name} as {name!r}. Rename one.")


def get_tool_choice(toolset: ToolSet, provider_name: str, choice: ToolChoice, required: bool = False) -> Any:
    provider = get_provider(provider_name)
    mode: ToolChoiceMode = "required" if required else "auto"
    tools = []
    if choice in get_args(ToolChoiceMode):
        mode = cast(ToolChoiceMode, choice)
    elif isinstance(choice, Tool):
        mode, tools = "required", _declare_chosen_tools(toolset, provider, [choice])
    elif isinstance(choice, Iterable) and not isinstance(choice, str | Mapping):
        tools = _declare_chosen_tools(toolset, provider, choice)
    else:
        raise ExportError(
            f'choice must be "auto", "none", "required", a Tool such as tools["name"], or a list; got {choice!r}.'
        )

    if not provider.tool_choices:
        raise ExportError(f"{provider.name} does not support tool choice. To restrict the tools, export a subset.")
    if tools:
        return provider.choose_tools(tools, mode)
    if mode not in provider.tool_choices:
        supported = ", ".join(map(repr, provider.tool_choices))
        raise ExportError(f"{provider.name} does not support tool choice {mode!r}. Use {supported} or one tool.")
    return to_json_data(provider.tool_choices[mode])


def _declare_chosen_tools(toolset: ToolSet, provider: Provider, entries: Iterable[Tool | str]) -> list[Declaration]:
    tools: ExportedTools = {}
    for entry in entries:
        name = entry.name if isinstance(entry, Tool) else entry
        tool = _find_builtin_function(toolset, provider, name) or toolset[name]
        if toolset.is_deferred(tool):
            raise ExportError(
                f"Tool {tool.name!r} is deferred, so it cannot be a tool choice. Set defer_loading=False."
            )
        tools[tool] = {}
    if not tools:
        raise ExportError('A tool choice needs at least one tool. To allow no call, pass "none".')
    declarations, _ = compile_declarations(tools, provider)
    return declarations


def _find_builtin_function(toolset: ToolSet, provider: Provider, name: str) -> Tool | None:
    """Return the built-in tool `name`, if any. Raise `ExportError` if it is not exported as a function."""
    tool = toolset.get_builtin(name)
    if tool is None:
        return None
    fields = get_exported_tools(toolset, provider).get(tool)
    if fields is None or "type" in fields:
        raise ExportError(f"{name} is not exported to {provider.name} as a function, so it cannot be a tool choice.")
    return tool


def _to_tool_spec(tool: Tool, provider: Provider) -> ToolSpec:
    schema = tool.input.schema
    if tool.input.has_decimals and not provider.detects_truncation:  # Its SDK parses each number as a float.
        schema = require_decimal_strings(schema, tool.input.marked_schema)
    title = None if tool.display.label == tool.name else tool.display.label
    output = None
    if tool.output and not tool.format_result:  # The schema describes the value before `format_result` changes it.
        output = tool.output.schema
    return ToolSpec(tool.name, tool.description, schema, title, output, to_json_data(tool.annotations))


def _get_option_fields(tool: Tool, declaration: Declaration, provider: Provider) -> Json:
    """Return the declaration fields for the output schema and the `provider_options` of `tool`."""
    fields: Json = {}
    options = tool.provider_options.get(provider.name, {})
    output = declaration.output_schema if tool.has_explicit_output else None
    if provider.output_schema_key and is_allowed_caller(options.get("allowed_callers") or (), is_program=True):
        with suppress(Exception):  # A program needs the type, but an annotation that has no schema is no error.
            output = get_result_schema(tool)
    # A string result is sent as plain text, not as the JSON that its schema describes.
    if output and provider.output_schema_key and output.get("type") != "string":
        fields[provider.output_schema_key] = output
    if options:
        fields |= to_json_data(options)
        fields["name"] = provider.get_fixed_name(options) or declaration.name
    return fields


def _with_examples(declaration: Declaration, tool: Tool, provider: Provider, findings: list[Finding]) -> Declaration:
    """Add the lowered examples of `tool`, under `provider.examples_key` or at the end of the description."""
    options = tool.provider_options.get(provider.name, {})
    examples: list[Any] = []
    for index, example in enumerate(to_json_data(tool.examples)):
        if provider.is_custom_tool(options):
            examples += example.values()
            continue
        lowered = lower_example(example, tool.input.schema, declaration.parameters)
        if lowered is None:
            message = f"examples[{index}] is left out, since the schema as it is sent has no way to say it"
            findings.append(Finding(tool.name, "#", "rewritten", message))
        else:
            examples.append(lowered)
    if not examples:
        return declaration
    if provider.examples_key:
        return declaration._replace(options={provider.examples_key: examples})
    lines = [declaration.description, *(f"Example input: {dump_json(example)}" for example in examples)]
    return declaration._replace(description="\n".join(lines).strip())
