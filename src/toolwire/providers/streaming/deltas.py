"""Merge the deltas of a streamed block, and repair argument chunks that gateways repeat."""

from typing import Any

from toolwire.argument_text import remove_repeated_objects
from toolwire.providers.payload import Fields, TextBuffer, as_string, get_type, is_json_object, to_plain, view

CHUNK_REPAIR = "dropped streamed pieces that repeated the arguments or stood in for them"

_TEXT_FIELDS = frozenset(
    {"text", "content", "refusal", "thinking", "reasoning", "reasoning_content", "reasoning_text", "summary"}
    | {"signature", "transcript", "partial_json", "input"}
)
_TEXT_PARTS = frozenset({"text", "thinking", "reasoning", "summary_text", "reasoning.text", "reasoning.summary"})


def to_index_key(index: Any) -> int | str | None:
    """Return `index` if it is usable as a dict key, otherwise None."""
    return index if isinstance(index, (int, str)) else None


def copy_delta(delta: Fields) -> Fields:
    """Copy `delta`. Strings are not sanitized, because the next chunk may complete a surrogate pair."""
    return {key: value if type(value) is str else to_plain(value) for key, value in delta.items()}


def merge_delta(target: Fields, delta: Fields) -> None:
    """Merge a copied `delta` into `target`: text is appended, lists are extended, and other values are replaced."""
    for key, value in delta.items():
        current = target.get(key)
        if isinstance(value, str) and key in _TEXT_FIELDS:
            _append_text(target, key, value)
        elif isinstance(value, dict) and isinstance(current, dict):
            merge_delta(current, value)
        elif isinstance(value, bytes) and isinstance(current, bytes):
            target[key] += value
        elif isinstance(value, list):
            _extend_parts(target, key, value)
        elif value is not None:
            target[key] = value


def _append_text(target: Fields, key: str, text: str) -> None:
    if not isinstance(target.get(key), TextBuffer):
        text = as_string(target.get(key)) + text
        target[key] = TextBuffer()
    if text:
        target[key].append(text)


def _extend_parts(target: Fields, key: str, new_parts: list[Any]) -> None:
    if type(target.get(key)) is not list:
        target[key] = []
    parts = target[key]
    for part in new_parts:
        if parts and _is_continuation(view(parts[-1]), view(part)):
            merge_delta(parts[-1], part)
        else:
            parts.append(part)


def _is_continuation(last: Fields, part: Fields) -> bool:
    if last.get("signature"):  # A signature closes its part.
        return False
    is_same_part = get_type(part) == get_type(last) and part.get("index") == last.get("index")
    return is_same_part and get_type(part) in _TEXT_PARTS


def repair_chunks(buffer: TextBuffer, *, is_finished: bool) -> str | None:
    """Return the JSON object that `buffer` represents, or None if it needs no repair or the repair is ambiguous.

    Args:
        buffer: The argument chunks of one call.
        is_finished: Whether the response finished normally, so that no chunk is missing.
    """
    text = str(buffer)
    if len(buffer) <= 1 or is_json_object(text):
        return None
    repaired = remove_repeated_objects(text)
    if repaired:
        return repaired[0]

    # In a truncated stream, `{"a":` followed by `{"a":1}` could be the start of a nested object.
    *earlier, last = buffer
    is_restarted = last.startswith("".join(earlier)) or all(last.startswith(chunk) for chunk in earlier)
    if is_restarted and is_finished and is_json_object(last):
        return last
    return None
