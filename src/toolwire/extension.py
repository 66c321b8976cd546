"""The interface for features that add built-in tools, resolve calls or process results."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolwire.calls import ToolCall, ToolResult
    from toolwire.dispatch.turn_runner import TurnRunner
    from toolwire.providers import Provider
    from toolwire.tools.tool import Tool
    from toolwire.toolset import ToolSet

type ExportedTools = dict[Tool, Mapping[str, Any]]
"""The tools of a request, each with the extra fields for its declaration."""

type ResolvedCall = tuple[Tool, ToolCall]
"""The tool to execute, and the call to validate against it."""


class Extension:
    """Base class for the members of `ToolSet.extensions`. Every method is optional.

    A toolset shares its extensions with its subsets, so methods receive the `toolset` that they apply to.
    """

    reserved_names: frozenset[str] = frozenset()
    """Wire names that `ToolSet.add` rejects."""

    def create_subset(self, runner: TurnRunner) -> Extension:
        """Return the extension for the subset that `runner` dispatches for. The default is to share this one."""
        return self

    def list_tools(self, toolset: ToolSet) -> list[Tool]:
        """Return the built-in tools to add to `toolset`. A call to one is resolved by its name."""
        return []

    def export_tools(self, toolset: ToolSet, provider: Provider) -> ExportedTools:
        """Return the tools to add to a request to `provider`. The default is `list_tools`."""
        return {tool: {} for tool in self.list_tools(toolset)}

    def parse_call(self, toolset: ToolSet, provider: Provider, block: Any) -> ToolCall | None:
        """Convert a `block` that is not a function call into a call to a built-in tool, or return None."""
        return None

    def resolve_call(self, toolset: ToolSet, call: ToolCall, provider: Provider) -> ResolvedCall | None:
        """Resolve a `call` whose name is not registered, or return None to try the next extension."""
        return None

    def get_unknown_tool_hint(self, toolset: ToolSet) -> str:
        """Return a sentence to append to the `UnknownTool` message that the model reads."""
        return ""

    def format_loaded_tools(self, toolset: ToolSet, provider: Provider, tools: list[Tool]) -> Any:
        """Return the value of a search result that loads `tools` for `provider`, or None if this is no search."""
        return None

    def describe_tool(self, toolset: ToolSet, tool: Tool) -> str:
        """Return text to append to the description of a deferred `tool` when a search finds it."""
        return ""

    def process_result(self, result: ToolResult, owner: str | None) -> None:
        """Modify a truncated `result` before it is published. May block, and must not raise."""
