"""Replace the oldest results of a history with stubs."""

import json
import math
from collections.abc import Callable
from typing import Any

from toolwire.calls import SEARCH_TOOLS
from toolwire.providers.history.base import HistoryFormat
from toolwire.providers.history.pairing import BlockLocation, HistoryEntry, find_turns
from toolwire.providers.history.repair import make_result_block, remove_bound_reasoning, replace_blocks
from toolwire.providers.media import is_attachment_caption
from toolwire.providers.payload import to_plain, view

# A compacted history has at most 70% of `max_size`. The amount removed is a multiple of one step, so a
# history that has grown by less than a step compacts to the same prefix.
_TARGET_SHARE = 0.7
_STEP_SHARE = 0.3
# A stub keeps the start of its result, which tells a denial or an error from a success where there is no error flag.
_PREFIX_LENGTH = 80
_NOTICE = "[... Removed to save space.{}]"
_READ_HINT = " To read it, call read_result with id {}."
_MAX_ID_LENGTH = 32
_MIN_SAVED_SIZE = 100

type SaveResults = Callable[[list[str]], list[str | None]]
"""Caches the texts of results, and returns the ID of each, or None if it was not cached."""


def compact(history_format: HistoryFormat, history: list[Any], max_size: int, save: SaveResults | None) -> list[Any]:
    size = measure_size(history)
    if size <= max_size:
        return history
    step = max_size * _STEP_SHARE
    excess = math.ceil((size - max_size * _TARGET_SHARE) / step) * step
    longest_id = "0" * _MAX_ID_LENGTH if save else None

    changes: dict[BlockLocation, Any] = {}
    selected: list[HistoryEntry] = []
    for turn in find_turns(history_format, history)[0][:-1]:
        for call in filter(_has_replaceable_result, turn.calls):
            if excess <= 0:
                break
            result = call.results[0]
            saved = measure_size(result.block) - measure_size(_make_stub(history_format, call, longest_id))
            if saved >= _MIN_SAVED_SIZE:
                selected.append(call)
                excess -= saved
            index = result.location.message + 1
            if index < len(history) and _holds_attachments(history_format, history[index]):
                stub = history_format.write_user_message([_NOTICE.format("")])
                if changes.setdefault(BlockLocation(index, None), stub) is stub:
                    excess -= measure_size(history[index]) - measure_size(stub)

    texts = [_parse_result_text(history_format, call)[0] for call in selected]
    for call, result_id in zip(selected, save(texts) if save else [None] * len(texts), strict=True):
        changes[call.results[0].location] = _make_stub(history_format, call, result_id)
    return remove_bound_reasoning(history_format, history, replace_blocks(history_format, history, changes))


def measure_size(value: Any) -> int:
    """Return the length of `value` as `json.dumps` writes it, with bytes as base64."""
    return len(json.dumps(value, default=_to_measurable))


def _to_measurable(value: Any) -> Any:
    return "0" * (math.ceil(len(value) / 3) * 4) if isinstance(value, bytes) else to_plain(value)


def _has_replaceable_result(call: HistoryEntry) -> bool:
    """A search result is kept, because it holds the definitions of the tools that it loaded."""
    is_search = call.target_name.rstrip("_") == SEARCH_TOOLS
    has_text_result = bool(call.info.arguments_path) or "custom" in str(view(call.block).get("type"))
    return len(call.results) == 1 and not call.results[0].info.is_open_ended and has_text_result and not is_search


def _parse_result_text(history_format: HistoryFormat, call: HistoryEntry) -> tuple[str, bool]:
    """Return the text of the result of `call`, and whether it has an error flag."""
    content, is_error = history_format.parse_result(view(call.results[0].block))
    return "\n".join(part for part in content if isinstance(part, str)), is_error


def _make_stub(history_format: HistoryFormat, call: HistoryEntry, result_id: str | None) -> Any:
    text, is_error = _parse_result_text(history_format, call)
    stub = text[:_PREFIX_LENGTH] + _NOTICE.format(_READ_HINT.format(result_id) if result_id else "")
    return make_result_block(history_format, call, "error" if is_error else "ok", stub)


def _holds_attachments(history_format: HistoryFormat, message: Any) -> bool:
    """Return whether `message` is the user message that carries the files of the results before it."""
    if history_format.describe_block(view(message)) or history_format.get_role(message) != "user":
        return False
    content = history_format.parse_message(message)
    return len(content) > 1 and isinstance(content[0], str) and is_attachment_caption(content[0])
