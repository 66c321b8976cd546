"""The pagination extension: the note in a truncated result, and the `read_result` tool."""

import re
import sys
from typing import Any

from toolwire._utils.log import log_failure, log_warning
from toolwire.calls import ToolResult
from toolwire.errors import ToolError
from toolwire.extension import Extension
from toolwire.limits import Limits
from toolwire.pagination.pages import find_matches, read_range, resolve_pointer, to_pointer
from toolwire.pagination.result_cache import CachedResult, ResultCache
from toolwire.results.encode import parse_json_container
from toolwire.results.json_text import to_json_text
from toolwire.results.truncation import truncate_json, truncate_text
from toolwire.storage.base import Store
from toolwire.tools.context import Context
from toolwire.tools.decorator import make_tool
from toolwire.tools.tool import Tool
from toolwire.toolset import ToolSet

# A smaller `max_result_size` cannot fit both the note and part of the result.
_MIN_RESULT_SIZE = 200
# The page size when `end` is omitted, so that an exploratory read does not fill the model's context.
_DEFAULT_PAGE_SIZE = 20_000
_NOTE = "for the rest, call read_result with id "
_NOT_FOUND_MESSAGE = "There is no result with this id, or it has expired. Call the tool that gave it again."


class Paginator(Extension):
    """Caches each truncated result in `store` for `ttl` seconds, and adds the tool that reads it."""

    reserved_names = frozenset({"read_result"})

    def __init__(self, store: Store, ttl: float, limits: Limits) -> None:
        self._cache = ResultCache(store, ttl)
        self._max_page_size = max(limits.max_result_size, _MIN_RESULT_SIZE)
        # `read_result` limits each page itself, to the `max_result_size` of the original tool.
        self._tool = make_tool(self.read_result, {"max_result_size": sys.maxsize}, limits)

    def list_tools(self, toolset: ToolSet) -> list[Tool]:
        return [self._tool]

    def process_result(self, result: ToolResult, owner: str | None) -> None:
        """Cache `result.full_text`, and add its id to `result.text`. On failure, `result` is left unchanged."""
        if result.status != "ok" or result.full_text is None or result.max_size < _MIN_RESULT_SIZE:
            return
        cached = CachedResult(result.full_text, result.max_size)
        try:
            if len(result.text) > result.max_size:  # Its turn is truncating it, again on each load if it is stored.
                result_id, cached = self._find_or_save(result.text, cached, owner)
            else:
                result_id = self._cache.save(cached, owner)
            if result_id is None:
                log_warning("The full result of tool %r is too large to cache", result.name)
            else:
                result.text = _truncate_with_note(cached, _NOTE + result_id)
        except Exception as error:
            log_failure(error, "Failed to cache the full result of tool %r", result.name)

    def _find_or_save(self, text: str, cached: CachedResult, owner: str | None) -> tuple[str | None, CachedResult]:
        """Return the id and the full text of the cached result that `text` was truncated from. Else save `cached`."""
        for result_id in re.findall(rf"{_NOTE}(\w+)", text)[-1:]:
            original = self._cache.load(result_id, owner)
            if original and _truncate_with_note(original, _NOTE + result_id) == text:
                return result_id, cached._replace(text=original.text)
        return self.save_results([cached.text], owner)[0], cached

    def save_results(self, texts: list[str], owner: str | None) -> list[str | None]:
        """Cache `texts` for `read_result`, and return the id of each, or None. Equal texts get the same id."""
        return self._cache.save_all([CachedResult(text, self._max_page_size) for text in texts], owner)

    def read_result(
        self,
        context: Context[Any],
        id: str,
        path: str = "",
        start: int = 0,
        end: int | None = None,
        search: str = "",
        as_text: bool = False,
    ) -> dict[str, Any]:
        """Read more of a tool result that was truncated. If the reply's end is below its total, go on from there.

        Args:
            id: The id that the truncated result gives.
            path: Where to read in JSON, such as /rows or /rows/3/body.
            start: The first item, key, character or match to return. Negative counts from the end.
            end: The one to stop before.
            search: List the places where this string occurs.
            as_text: Read the JSON at the path as characters.
        """
        cached = self._cache.load(id, context.owner)
        if cached is None:
            raise ToolError(_NOT_FOUND_MESSAGE)
        data: Any = parse_json_container(cached.text)
        pointer = to_pointer(data, path)
        if data is None or (as_text and not pointer):
            data = cached.text
        data = resolve_pointer(data, pointer)
        if as_text and not isinstance(data, str):
            data = to_json_text(data)
        if search:
            data = find_matches(data, pointer, search)

        max_size = min(cached.max_size, _DEFAULT_PAGE_SIZE) if end is None else cached.max_size
        return read_range(data, start, end, max_size)


def _truncate_with_note(cached: CachedResult, note: str) -> str:
    """Truncate `cached.text` with `note` included. JSON remains valid, with `note` as an extra key or item."""
    data = parse_json_container(cached.text)
    if data is None:
        return truncate_text(cached.text, cached.max_size, note)
    note_member = to_json_text(f"[{note}]")
    if isinstance(data, dict):
        key = "_truncated"
        while key in data:
            key += "_"
        note_member = f'"{key}":{note_member}'
    text = truncate_json(data, cached.max_size - len(note_member) - len(","))
    return f"{text[:-1]},{note_member}{text[-1]}"
