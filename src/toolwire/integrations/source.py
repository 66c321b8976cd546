"""Keep a registry in sync with an external tool source, such as an MCP server or an OpenAPI service."""

import asyncio
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import timedelta
from os import PathLike
from threading import RLock
from typing import Any, TypedDict

from toolwire._registry import ToolRegistry
from toolwire._utils.log import log_warning
from toolwire.errors import DefinitionError
from toolwire.providers.tool_list_parser import SkippedEntry
from toolwire.schema import find_closest_match
from toolwire.tools.lock_file import is_lock_enforced, matches_lock_entry, read_lock_file
from toolwire.tools.options import ToolChanges, ToolOptions, normalize_tags, parse_duration
from toolwire.tools.tool import Tool

type ToolSelector = bool | Iterable[str] | Callable[[Tool], object]
"""True (all), False (none), tool names, or a predicate. Names are matched without the prefix."""

_DEFAULT_TIMEOUT = 60
_SELECTOR_OPTIONS = ("only", "approval", "defer_loading")


class ImportOptions(TypedDict, total=False):
    """The options that every import takes.

    Attributes:
        prefix: Prepended to each tool's name.
        only: The tools to import. All of them by default.
        approval: The tools that need approval.
        defer_loading: The tools to expose only through tool search.
        tags: Added to each tool's own tags.
        timeout: Seconds for a call, or None for only the registry's limit. By default the registry's, or else 60.
        tool_options: Receives each selected tool, named without the prefix and with its final kind. Returns
            `ToolOptions` for it, such as `approver` or `guard`.
        lock_file: The path of a file from `toolwire lock`. A tool that it lacks, or that differs from it, is withheld.
    """

    prefix: str
    only: ToolSelector
    approval: ToolSelector
    defer_loading: ToolSelector
    tags: Iterable[str]
    timeout: float | timedelta | None
    tool_options: Callable[[Tool], ToolChanges | ToolOptions | None] | None
    lock_file: str | PathLike[str] | None


def check_option_names(options: Mapping[str, Any], options_type: Any) -> None:
    """Raise `TypeError` for a key that `options_type` lacks. A misspelled `approval` would skip approvals."""
    for name in options:
        if name not in options_type.__optional_keys__:
            raise TypeError(f"There is no option {name!r}.")


class ImportedTools(AbstractContextManager["ImportedTools", None], AbstractAsyncContextManager["ImportedTools", None]):
    """The tools imported from one source. They stay registered until `close` or the end of a `with` block.

    Args:
        registry: Where the tools are registered.
        options: Which tools to import, and how.
        disconnect: Releases the source's resources. It may block, and may be called more than once.

    Attributes:
        skipped: The entries that could not be imported, each with its reason.
        instructions: What MCP servers say about using their tools, for the application's prompt.
        timeout: The timeout of each call in seconds, unless the source gives the tool its own.
    """

    def __init__(
        self, registry: ToolRegistry, options: ImportOptions, disconnect: Callable[[], object] = lambda: None
    ) -> None:
        self.skipped: list[SkippedEntry] = []
        self.instructions: str = ""
        self._registry = registry
        self._disconnect = disconnect
        self._prefix = options.get("prefix") or ""
        self._tags = normalize_tags(options.get("tags"))
        self.timeout = parse_duration(options.get("timeout", registry.timeout or _DEFAULT_TIMEOUT), "timeout")
        self._selectors = {
            name: _parse_selector(name, value)
            for name, value in options.items()
            if name in _SELECTOR_OPTIONS and value is not None
        }
        self._get_tool_options = options.get("tool_options")
        if not (self._get_tool_options is None or callable(self._get_tool_options)):
            raise DefinitionError("tool_options= must be a function that receives a Tool and returns a dict.")
        lock_file = options.get("lock_file") if is_lock_enforced.get() else None
        self._lock_entries = None if lock_file is None else read_lock_file(lock_file)
        self._is_first_update = True
        self._registered: dict[str, Tool] = {}
        self._configured_tools: dict[Tool, Tool] = {}
        # Selector names with one of these prefixes have not been validated yet. Initially that is every name.
        self._unchecked_prefixes: tuple[str, ...] = ("",)
        self._is_closed = False
        self._lock = RLock()

    @property
    def tools(self) -> list[Tool]:
        """The imported tools that are currently registered."""
        with self._lock:
            return [tool for tool in self._registered.values() if self._is_in_registry(tool)]

    def update(
        self,
        available: Iterable[Tool],
        skipped: Iterable[SkippedEntry] = (),
        *,
        unlisted_prefixes: tuple[str, ...] = (),
    ) -> None:
        """Synchronize the registry with `available`. A source calls this initially and after each change.

        A tool that the application has replaced or unregistered is not modified.

        Args:
            available: Executable tools, named without the prefix. If the `approval` option was not
                given, each keeps its own kind.
            skipped: The entries that the source could not convert to tools.
            unlisted_prefixes: Name prefixes that could not be listed. Selector names with them are validated later.

        Raises:
            DefinitionError: An option names a tool that the source, or a part of it, lacks when it is first listed.
        """
        available = list(available)
        skipped = list(skipped)
        with self._lock:
            if self._is_closed:
                return
            self._validate_selected_names(available, skipped, unlisted_prefixes)

            selected = self._select_tools(available, skipped)
            self._is_first_update = False
            self._unregister_except(selected)
            for tool in selected.values():
                try:
                    self._register(tool)
                except DefinitionError:
                    source_name = tool.name.removeprefix(self._prefix)
                    skipped.append(SkippedEntry(source_name, "its name is taken; import it with a prefix"))
            self._record_skipped(skipped)

    def close(self) -> None:
        """Unregister the tools, disconnect, and stop a server that was started for them."""
        with self._lock:
            self._is_closed = True
            self._unregister_except(())
        self._disconnect()

    async def aclose(self) -> None:
        """Like `close`, without blocking the event loop."""
        await asyncio.to_thread(self.close)

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def _validate_selected_names(
        self, available: list[Tool], skipped: list[SkippedEntry], unlisted_prefixes: tuple[str, ...]
    ) -> None:
        known = {tool.name for tool in available} | {entry.name for entry in skipped}
        for option, selector in self._selectors.items():
            if not isinstance(selector, frozenset):
                continue
            unchecked = [name for name in selector - known if name.startswith(self._unchecked_prefixes)]
            unknown = sorted(name for name in unchecked if not name.startswith(unlisted_prefixes))
            if not unknown:
                continue
            message = f"{option}= names {unknown[0]!r}, but there is no such tool."
            if suggestion := find_closest_match(unknown[0], sorted(known)):
                message += f" Did you mean {suggestion!r}?"
            raise DefinitionError(message)
        self._unchecked_prefixes = unlisted_prefixes

    def _select_tools(self, available: list[Tool], skipped: list[SkippedEntry]) -> dict[str, Tool]:
        """Return the tools to register, keyed by prefixed name."""
        selected: dict[str, Tool] = {}
        # Reuse the object for an unchanged tool, so that search does not index or embed it again.
        previous, self._configured_tools = self._configured_tools, {}
        for tool in available:
            if not self._is_selected("only", tool, default=True):
                continue
            try:
                configured = previous.get(tool) or self._apply_options(tool)
            except Exception as error:
                if self._is_first_update:
                    raise
                # Withhold only this tool: it must not run without its guard, or block the others' update.
                skipped.append(SkippedEntry(tool.name, f"applying its options raised {error!r}"))
                continue
            if reason := self._find_lock_violation(tool, configured):
                skipped.append(SkippedEntry(tool.name, f"it is withheld, because {reason} the lock file"))
            elif configured.name in selected:
                skipped.append(SkippedEntry(tool.name, "an earlier tool has the same name"))
            else:
                selected[configured.name] = self._configured_tools[tool] = configured
        return selected

    def _find_lock_violation(self, tool: Tool, configured: Tool) -> str | None:
        """A lock file has the `configured` tool if it was made from the registry, and `tool` if from the source."""
        if self._lock_entries is None:
            return None
        entry = self._lock_entries.get(configured.name)
        if entry is None:
            return "it is not in"
        return None if matches_lock_entry(configured, entry) or matches_lock_entry(tool, entry) else "it differs from"

    def _is_selected(self, option: str, tool: Tool, *, default: bool) -> bool:
        selector = self._selectors.get(option, default)
        if isinstance(selector, bool):
            return selector
        return tool.name in selector if isinstance(selector, frozenset) else bool(selector(tool))

    def _apply_options(self, tool: Tool) -> Tool:
        changes: dict[str, Any] = {"timeout": tool.timeout or self.timeout, "kind": "server"}
        if self._is_selected("approval", tool, default=tool.needs_approval):
            changes["kind"] = "approval"
        if "defer_loading" in self._selectors:
            changes["defer_loading"] = self._is_selected("defer_loading", tool, default=False)
        if self._tags:
            changes["tags"] = [*tool.tags, *self._tags]
        if self._get_tool_options is not None:
            options = self._get_tool_options(tool.replace(**changes)) or {}
            if not isinstance(options, Mapping):
                raise DefinitionError(f"tool_options= must return a dict, got {type(options).__name__}.")
            if "format_result" in options or "output_schema" in options:
                changes["get_result_schema"] = None
            changes |= options
        return tool.replace(**changes | {"name": self._prefix + changes.get("name", tool.name)})

    def _is_in_registry(self, tool: Tool) -> bool:
        return tool in self._registry and self._registry[tool.name] is tool

    def _register(self, tool: Tool) -> None:
        previous = self._registered.get(tool.name)
        if previous is None or (previous is not tool and self._is_in_registry(previous)):
            self._registered[tool.name] = self._registry.register(tool, replace=previous is not None)

    def _unregister_except(self, names: Container[str]) -> None:
        for tool in self.tools:
            if tool.name not in names:
                self._registry.unregister(tool.name)
                del self._registered[tool.name]

    def _record_skipped(self, skipped: list[SkippedEntry]) -> None:
        already_logged = set(self.skipped)
        for entry in skipped:
            if entry not in already_logged:
                log_warning("Not imported: %r", str(entry))
        self.skipped = skipped


def _parse_selector(option: str, selector: Any) -> Any:
    """Return a collection of names as a `frozenset`, and any other `selector` unchanged."""
    if isinstance(selector, bool) or callable(selector):
        return selector
    try:
        return frozenset(normalize_tags(selector))
    except DefinitionError:
        raise DefinitionError(f"{option}= must be a bool, tool names or a function, got {selector!r}.") from None
