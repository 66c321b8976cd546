"""Interpret the `provider_options` that declare a tool as a built-in or custom tool, or that restrict its callers."""

from collections.abc import Iterable

from toolwire.calls import ToolCall
from toolwire.errors import DefinitionError, ProviderError, ToolError
from toolwire.providers import Provider, get_provider
from toolwire.tools.tool import Tool


def find_by_fixed_name(tools: Iterable[Tool], name: str, provider: Provider) -> Tool | None:
    """Return the tool whose `provider_options` give it the wire name `name`, if any."""
    for tool in tools:
        options = tool.provider_options.get(provider.name)
        if options and provider.get_fixed_name(options) == name:
            return tool
    return None


def is_allowed_caller(allowed_callers: Iterable[str], *, is_program: bool) -> bool:
    """Return whether `allowed_callers` includes the model or, with `is_program`, any of the provider's programs."""
    return any((caller != "direct") == is_program for caller in allowed_callers)


def check_caller(tool: Tool, call: ToolCall, provider: Provider) -> None:
    """Raise `ToolError` if `tool` has `allowed_callers` for `provider`, and `call` came from another caller."""
    allowed_callers = tool.provider_options.get(provider.name, {}).get("allowed_callers")
    if allowed_callers is not None and not is_allowed_caller(allowed_callers, is_program=call.is_from_program):
        caller = "from a program" if call.is_from_program else "directly"
        raise ToolError(f"This call did not run: the tool cannot be called {caller}.")


def get_text_parameter(tool: Tool) -> str:
    """Return the name of the parameter for a custom call's text. Raise `DefinitionError` if `tool` has none."""
    properties = tool.input.schema.json.get("properties", {})
    types = [schema.get("type") for schema in properties.values() if isinstance(schema, dict)]
    if len(properties) != 1 or types != ["string"]:
        raise DefinitionError(f"Tool {tool.name!r}: a custom tool takes free text, so it needs one str parameter.")
    return str(next(iter(properties)))


def check_provider_options(tool: Tool) -> None:
    """Raise `DefinitionError` for an unknown provider, or for a custom tool without exactly one `str` parameter."""
    for provider_name, options in tool.provider_options.items():
        try:
            provider = get_provider(provider_name)
        except ProviderError as error:
            raise DefinitionError(f"Tool {tool.name!r}, in provider_options: {error}") from None
        if provider.is_custom_tool(options):
            get_text_parameter(tool)
