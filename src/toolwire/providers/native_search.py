"""Support for providers that load deferred tools natively."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from toolwire.calls import ToolCall, ToolResult
from toolwire.providers.payload import Fields, view, views

CLIENT_SEARCH = frozendict({"type": "tool_search", "execution": "client"})
DEFERRED = frozendict({"defer_loading": True})


class NativeSearch(NamedTuple):
    """How a provider declares a client-side search tool and the deferred tools that it finds."""

    search_fields: Mapping[str, Any] = frozendict()
    """Added to the declaration of the search tool."""
    deferred_fields: Mapping[str, Any] = frozendict()
    """Added to the declaration of each deferred tool."""
    declares_deferred_tools: bool = False
    """Whether every request declares the deferred tools. If not, a search result holds their declarations."""
    max_deferred_tools: int | None = None


def mark_native_search(call: ToolCall) -> None:
    """Record that the result of `call` loads tools. `provider_metadata` is persisted with the call."""
    call.provider_metadata = {**(call.provider_metadata or {}), "loads_tools": True}


def is_native_search(call: ToolCall) -> bool:
    return call.provider_metadata is not None and "loads_tools" in call.provider_metadata


def get_loaded_tools(result: ToolResult) -> list[Fields]:
    """Return the declarations in the `result` of a native search, or an empty list for any other result."""
    if result.status != "ok" or not is_native_search(result.call):
        return []
    return views(view(result.data).get("tools"))
