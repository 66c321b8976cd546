"""Calls to registry tools that are not function calls on the wire: OpenAI's custom calls and client tool search.

A block that matches no declared tool is left for the application to handle.
"""

from typing import Any

from toolwire.calls import ToolCall
from toolwire.provider_options import find_by_fixed_name, get_text_parameter
from toolwire.providers import ParsedResponse, Provider, view
from toolwire.toolset import ToolSet


def add_other_calls(toolset: ToolSet, provider: Provider, response: ParsedResponse) -> None:
    """Insert these calls into `response.calls`, preserving the order of the response's blocks."""
    blocks = provider.get_blocks(response.content)
    other_calls = [read_other_call(toolset, provider, block) for block in blocks]
    if response.finish_reason != "tools" or not any(other_calls):
        return
    response.replayed_calls = response.calls
    function_calls = iter(response.calls)
    response.calls = []
    for block, other_call in zip(blocks, other_calls, strict=True):
        if other_call:
            response.calls.append(other_call)
        elif provider.is_call(block):
            response.calls.append(next(function_calls))


def read_other_call(toolset: ToolSet, provider: Provider, block: Any) -> ToolCall | None:
    """Convert `block` to a `ToolCall`, or return None if it matches no declared tool."""
    for extension in toolset.extensions:
        call = extension.parse_call(toolset, provider, block)
        if call is not None:
            return call

    call = provider.to_custom_call(view(block))
    if call is None:
        return None
    tool = toolset.find(call.name) or find_by_fixed_name(toolset, call.name, provider)
    if tool is None or not provider.is_custom_tool(tool.provider_options.get(provider.name, {})):
        return None
    call.raw_arguments = {get_text_parameter(tool): call.raw_arguments}
    return call
