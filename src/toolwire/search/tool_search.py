"""The search extension. The rest of this package is imported on first use."""

from threading import Lock
from typing import Any

from toolwire.calls import ToolCall
from toolwire.extension import ExportedTools, Extension, ResolvedCall
from toolwire.limits import Limits
from toolwire.providers import Provider
from toolwire.tools.tool import Tool
from toolwire.toolset import ToolSet
lazy from toolwire.search.deferred import DeferredTools
lazy from toolwire.search.index import Embed, Scope, SearchIndex

_NO_DEFERRED_TOOLS = Extension()


class ToolSearch(Extension):
    """Searches a toolset and its subsets, and adds `search_tools` and `call_tool` to any that has a deferred tool.

    `embed`, `limits`, `repair` and `native` (`native_search`) are the arguments of `ToolRegistry`.
    """

    def __init__(self, toolset: ToolSet, embed: Embed | None, limits: Limits, *, repair: bool, native: bool) -> None:
        self._toolset = toolset
        self._limits = limits
        self._repair = repair
        self._native = native
        self._shared_index: SearchIndex | None = None
        self._lock = Lock()
        if embed is not None:
            self.set_embed(embed)

    def set_embed(self, embed: Embed) -> None:
        """Replace the index. A model is loaded immediately, so that an error is raised here and not in a search."""
        self._shared_index = SearchIndex(self._toolset, embed)

    def search(self, toolset: ToolSet, query: str, limit: int) -> list[Tool]:
        _check_query(query, limit)
        return self._index.search(self._get_snapshot(toolset)[0], query, limit).tools[:limit]

    async def asearch(self, toolset: ToolSet, query: str, limit: int) -> list[Tool]:
        _check_query(query, limit)
        return (await self._index.asearch(self._get_snapshot(toolset)[0], query, limit)).tools[:limit]

    def list_tools(self, toolset: ToolSet) -> list[Tool]:
        return self._get_deferred(toolset).list_tools(toolset)

    def export_tools(self, toolset: ToolSet, provider: Provider) -> ExportedTools:
        return self._get_deferred(toolset).export_tools(toolset, provider)

    def parse_call(self, toolset: ToolSet, provider: Provider, block: Any) -> ToolCall | None:
        return self._get_deferred(toolset).parse_call(toolset, provider, block)

    def resolve_call(self, toolset: ToolSet, call: ToolCall, provider: Provider) -> ResolvedCall | None:
        return self._get_deferred(toolset).resolve_call(toolset, call, provider)

    def format_loaded_tools(self, toolset: ToolSet, provider: Provider, tools: list[Tool]) -> Any:
        return self._get_deferred(toolset).format_loaded_tools(toolset, provider, tools)

    def get_unknown_tool_hint(self, toolset: ToolSet) -> str:
        return self._get_deferred(toolset).get_unknown_tool_hint(toolset)

    @property
    def _index(self) -> SearchIndex:
        with self._lock:
            if self._shared_index is None:
                self._shared_index = SearchIndex(self._toolset, None)
            return self._shared_index

    def _get_deferred(self, toolset: ToolSet) -> Extension:
        return self._get_snapshot(toolset)[1] if toolset.deferred else _NO_DEFERRED_TOOLS

    def _get_snapshot(self, toolset: ToolSet) -> tuple[Scope, Extension]:
        """Return all the tools of `toolset` and its `DeferredTools`, cached until `toolset` changes."""
        cache = toolset.cache  # Read first, so that a concurrent change discards the new snapshot.
        index = self._index
        # Equal subsets share `cache`, and the one that created the snapshot may have changed since.
        if index not in cache or cache[index][1].toolset.cache is not cache:
            deferred = DeferredTools(toolset, index, self._limits, repair=self._repair, native=self._native)
            cache[index] = Scope(toolset), deferred
        snapshot: tuple[Scope, Extension] = cache[index]
        return snapshot


def _check_query(query: object, limit: object) -> None:
    if not isinstance(query, str):
        raise TypeError(f"query must be str, got {type(query).__name__}.")
    if not isinstance(limit, int) or limit < 0:
        raise ValueError(f"limit must be a non-negative int, got {limit!r}.")
