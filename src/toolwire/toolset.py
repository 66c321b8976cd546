"""A registry's tools, indexed by name and by wire name (the name that is sent to providers)."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from threading import Lock
from typing import Any

from toolwire.bus import Bus
from toolwire.calls import ToolCall
from toolwire.errors import DefinitionError, UnknownTool
from toolwire.extension import Extension, ResolvedCall
from toolwire.provider_options import check_provider_options, find_by_fixed_name
from toolwire.providers import Provider
from toolwire.schema import find_closest_match, to_wire_name
from toolwire.tools.options import normalize_tags
from toolwire.tools.tool import Tool

_MAX_LISTED_NAMES = 12
_MAX_DISPLAYED_NAME_LENGTH = 80
_MAX_CACHED_SUBSETS = 32

type Selection = Iterable[str | Tool] | Callable[[Tool], object]
type _Index = dict[str, Tool]


class ToolSet:
    """Tools by name, in registration order. Thread-safe."""

    def __init__(self, *, defer_loading: bool = False) -> None:
        self.version = 0
        """Incremented on each change."""
        self.cache: dict[object, Any] = {}
        """Values derived from the tools, such as exports. Shared by equal subsets, and replaced on each change."""
        self.extensions: list[Extension] = []
        self._tools: dict[str, Tool] = {}
        self._by_wire_name: dict[str, Tool] = {}
        self._unbound_methods: dict[object, list[Tool]] = {}
        self._defer_loading = defer_loading
        self._changes = Bus()
        self._lock = Lock()

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __len__(self) -> int:
        return len(self._tools)

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.copy().values())

    def __getitem__(self, name: str) -> Tool:
        tool = self._tools.get(name)
        if tool is None:
            raise self.create_unknown_tool_error(name)
        return tool

    def get(self, name: str) -> Tool | None:
        return self._tools.get(name)

    def find(self, name: str) -> Tool | None:
        """Return the tool whose name or wire name is `name`, or None."""
        return self._tools.get(name) or self._by_wire_name.get(name)

    @property
    def defer_loading(self) -> bool:
        """The default for tools whose `defer_loading` is None."""
        return self._defer_loading

    @defer_loading.setter
    def defer_loading(self, value: bool) -> None:
        with self._lock:
            self._defer_loading = value
            self._invalidate_caches()
        self._changes.publish("changed", None)

    def is_deferred(self, tool: Tool) -> bool:
        """Return whether a model discovers `tool` only through search."""
        if tool.defer_loading is None:
            return self.defer_loading and tool.name in self._tools
        return tool.defer_loading

    @property
    def deferred(self) -> tuple[Tool, ...]:
        cache = self.cache
        if "deferred" not in cache:
            cache["deferred"] = tuple(filter(self.is_deferred, self))
        deferred: tuple[Tool, ...] = cache["deferred"]
        return deferred

    @property
    def builtins(self) -> list[Tool]:
        """The tools that extensions add. They are exported and dispatched, but excluded from iteration and `len`."""
        return [tool for extension in self.extensions for tool in extension.list_tools(self)]

    def get_builtin(self, name: str) -> Tool | None:
        return next((tool for tool in self.builtins if tool.name == name), None)

    def resolve_call(self, call: ToolCall, provider: Provider) -> ResolvedCall:
        """Return the tool that `call` refers to, and the call to validate. Raises `UnknownTool`."""
        tool = self._tools.get(call.name) or self._by_wire_name.get(call.name)
        if tool is not None:
            return tool, call
        for extension in self.extensions:
            resolved = extension.resolve_call(self, call, provider)
            if resolved is not None:
                return resolved
        tool = self.get_builtin(call.name) or find_by_fixed_name(self, call.name, provider)
        if tool is None:
            raise self.create_unknown_tool_error(call.name)
        return tool, call

    def create_unknown_tool_error(self, name: str) -> UnknownTool:
        """Return the error for an unregistered `name`, with hints for the model."""
        name = str(name)
        wire_names = self._by_wire_name.copy()
        message = f"There is no tool named {name[:_MAX_DISPLAYED_NAME_LENGTH]!r}."
        suggestion = find_closest_match(name, wire_names)
        if suggestion:
            message += f" Did you mean {suggestion!r}?"
        elif 0 < len(wire_names) <= _MAX_LISTED_NAMES:
            message += f" The tools are: {', '.join(wire_names)}."
        hints = [extension.get_unknown_tool_hint(self) for extension in self.extensions]
        return UnknownTool(" ".join(filter(None, [message, *hints])))

    def add(self, tool: Tool, *, replace: bool) -> Tool:
        check_provider_options(tool)
        wire_name = to_wire_name(tool.name)
        if any(wire_name in extension.reserved_names for extension in self.extensions):
            raise DefinitionError(f"The name {wire_name!r} is reserved for a built-in tool of this registry.")
        with self._lock:
            self._remove_unbound_method(tool)
            if tool.name in self._tools and not replace:
                raise DefinitionError(
                    f"A tool named {tool.name!r} is already registered. Pass replace=True to replace it."
                )
            other = self._by_wire_name.get(wire_name, tool)
            if other.name != tool.name:
                raise DefinitionError(
                    f"Tools {tool.name!r} and {other.name!r} would both be exported as {wire_name!r}."
                )
            self._tools[tool.name] = tool
            self._by_wire_name[wire_name] = tool
            if tool.signature and tool.signature.is_unbound_method:
                self._unbound_methods.setdefault(tool.execute, []).append(tool)
            self._invalidate_caches()
        self._changes.publish("changed", None)
        return tool

    def remove(self, name: str) -> None:
        with self._lock:
            self._remove_tool(self[name])
            self._invalidate_caches()
        self._changes.publish("changed", None)

    def select(self, which: Selection | None, tags: str | Iterable[str] | None = None) -> ToolSet:
        """Return a new toolset of the tools that `which` lists or accepts, and that have at least one of `tags`."""
        if which is None and tags is None:
            raise TypeError("subset() requires which (tools, names or a predicate) or tags.")
        if which is None:
            names = set(self._tools)
        elif callable(which):
            names = {tool.name for tool in filter(which, self)}
        else:
            entries = [which] if isinstance(which, str) else which
            names = {self[entry.name if isinstance(entry, Tool) else entry].name for entry in entries}
        if tags is not None:
            selected_tags = set(normalize_tags(tags))
            names &= {tool.name for tool in self if not selected_tags.isdisjoint(tool.tags)}
        subset = ToolSet(defer_loading=self.defer_loading)
        subset.extensions = self.extensions.copy()
        with self._lock:
            if "subsets" not in self.cache:
                self.cache["subsets"] = _create_subset_cache(self._tools, self._by_wire_name)
            by_name, by_wire_name, subset.cache = self.cache["subsets"](frozenset(names))
            subset._tools, subset._by_wire_name = by_name.copy(), by_wire_name.copy()
            subset._unbound_methods = {function: methods.copy() for function, methods in self._unbound_methods.items()}
        return subset

    def on_change(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Call `listener` after each change, on the thread that made it. Returns an unsubscribe function."""
        return self._changes.subscribe("changed", lambda _: listener())

    def _remove_tool(self, tool: Tool) -> None:
        del self._tools[tool.name]
        del self._by_wire_name[to_wire_name(tool.name)]

    def _remove_unbound_method(self, tool: Tool) -> None:
        """Remove the unbound method, registered by a decorator in a class body, that the bound `tool` replaces."""
        function = getattr(tool.execute, "__func__", None)
        for unbound in self._unbound_methods.pop(function, ()):
            if self._tools.get(unbound.name) is unbound:
                self._remove_tool(unbound)
                self._invalidate_caches()

    def _invalidate_caches(self) -> None:
        self.version += 1
        self.cache = {}


def _create_subset_cache(by_name: _Index, by_wire_name: _Index) -> Callable[[frozenset[str]], Any]:
    """Return a function from a subset's names to its two indexes and its `cache`, in time proportional to the names."""
    wire_names = {tool: wire_name for wire_name, tool in by_wire_name.items()}
    entries = {name: (index, tool) for index, (name, tool) in enumerate(by_name.items())}

    @lru_cache(maxsize=_MAX_CACHED_SUBSETS)
    def create_subset_state(names: frozenset[str]) -> tuple[_Index, _Index, dict[object, Any]]:
        tools = [tool for _, tool in sorted(entries[name] for name in names if name in entries)]
        return {tool.name: tool for tool in tools}, {wire_names[tool]: tool for tool in tools}, {}

    return create_subset_state
