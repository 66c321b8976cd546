"""Share `Limits.max_turn_result_size` among the results of one turn."""

from collections.abc import Callable
from functools import partial

from toolwire.calls import ToolResult
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.results.encode import encode_result

_MIN_SHARE = 500
"""Holds an error message, or a truncation marker with a result ID and some content. It overrides the budget."""


def plan_truncation(dispatcher: Dispatcher, results: list[ToolResult], owner: str | None) -> Callable[[], None] | None:
    """Return the operation that truncates `results` to equal shares, or None if they fit. The operation may block.

    A result that is smaller than its share stays whole, and leaves the rest to the others.
    """
    budget = dispatcher.limits.max_turn_result_size
    if sum(map(_measure_result, results)) <= budget:
        return None
    results = [
        result
        for result in results
        if dispatcher.get_max_result_size(dispatcher.find_tool(result.name), result.call) <= budget
    ]
    sizes = sorted(map(_measure_result, results))
    for index, size in enumerate(sizes):
        share = budget // (len(sizes) - index)
        if size > share:
            return partial(_truncate_results, dispatcher, results, max(share, _MIN_SHARE), owner)
        budget -= size
    return None


def _truncate_results(dispatcher: Dispatcher, results: list[ToolResult], share: int, owner: str | None) -> None:
    for result in results:
        if _measure_result(result) <= share:
            continue
        result.max_size = share  # The text files in `media` are truncated to this when the result is written.
        if len(result.text) <= share:
            continue
        result.value = result.value  # A stored result parses its value from `text` on first access.
        if result.is_json:
            result.is_json, result.full_json = False, result.text
        result.full_text = result.full_text or result.text
        for extension in dispatcher.toolset.extensions:
            extension.process_result(result, owner)
        if len(result.text) > share:
            result.text = encode_result(result.full_text, share)[0]


def _measure_result(result: ToolResult) -> int:
    """Return the characters that the model reads, including those of text files."""
    if not result.media:
        return len(result.text)
    return min(len(result.text) + sum(len(file.data) for file in result.media if file.is_text), result.max_size)
