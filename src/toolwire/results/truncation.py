"""Truncate text and JSON to a maximum size in characters. A marker states how much was omitted."""

from collections.abc import Callable
from typing import Any

from toolwire._utils.text import replace_surrogates
lazy from toolwire.results.json_text import to_json_text

# The maximum size of a marker, and therefore the minimum size of a truncated value.
_MARKER_SIZE = 48
# The minimum size of a truncated list item. An item that would be smaller is omitted.
_MIN_ITEM_SIZE = 200
# A list item is also omitted if its fields of up to this size cannot be retained whole.
_SMALL_FIELD_SIZE = 120
# A list or an object retains about this many large members, each truncated, before it omits any.
_LARGE_MEMBER_COUNT = 32
# This many trailing keys of an object have priority, since cursors and totals usually come last.
_TRAILING_KEY_COUNT = 5
_MIN_HEAD_COUNT = 64


def truncate_text(text: str, max_size: int, note: str = "") -> str:
    """Replace the middle of `text` with a marker containing `note`, to fit `max_size`. Replaces lone surrogates."""
    if len(text) <= max_size:
        return replace_surrogates(text)
    retained_size = max_size - len(_format_text_marker(len(text), note))
    if retained_size < 0:
        return "..."[:max_size]
    return replace_surrogates(_truncate_middle(text, retained_size, note))


def truncate_json(data: Any, max_size: int) -> str:
    """Return `data` as valid JSON of at most `max_size` characters, truncating the longest lists and strings most."""
    if isinstance(data, dict):
        text = _truncate_object(data, max_size)
    elif isinstance(data, list | tuple | set | frozenset):
        text = _truncate_list(list(data), max_size)
    else:  # A string, or for example a number with very many digits.
        text = _truncate_string(data if isinstance(data, str) else to_json_text(data).strip('"'), max_size)
    return text if len(text) <= max_size else '"..."'


def convert_head(item_count: int, convert_items: Callable[[int], list[Any]], max_size: int) -> list[Any]:
    """Return a list of `item_count` items, in which those that `truncate_json` omits at `max_size` may be None.

    `convert_items(count)` returns the first `count` items as JSON data.
    """
    count = _MIN_HEAD_COUNT
    while count < item_count:
        head = convert_items(count)
        size = sum([min(len(to_json_text(item)), max_size // _LARGE_MEMBER_COUNT) + len(",") for item in head])
        if size > max_size:
            return head + [None] * (item_count - count)
        count = count * max_size // size + _MIN_HEAD_COUNT
    return convert_items(item_count)


def _format_text_marker(omitted_count: int, note: str = "") -> str:
    suffix = f"; {note}" if note else ""
    return f"[... {omitted_count} characters truncated{suffix} ...]"


def _truncate_middle(text: str, retained_size: int, note: str = "") -> str:
    tail_size = retained_size // 3
    marker = _format_text_marker(len(text) - retained_size, note)
    return text[: retained_size - tail_size] + marker + text[len(text) - tail_size :]


def _truncate_string(text: str, max_size: int) -> str:
    available_size = max(max_size - len(_format_text_marker(len(text))) - len('""'), 0)
    retained_size = min(available_size, len(text))
    while True:
        encoded = to_json_text(_truncate_middle(text, retained_size))
        if len(encoded) <= max_size or retained_size == 0:
            return encoded
        retained_size = retained_size * max_size // len(encoded)  # Escape sequences made it longer.


def _truncate_list(items: list[Any], max_size: int) -> str:
    """Retain the longest prefix of `items` that fits."""
    min_item_size = max(max_size // _LARGE_MEMBER_COUNT, _MIN_ITEM_SIZE)
    content_size = max_size - len("[]")
    marker_size = len(_format_list_marker(len(items)))

    texts: list[str] = []
    used_size = 0
    for item in items:
        text = to_json_text(item)
        is_last = len(texts) + 1 == len(items)
        remaining_size = content_size - used_size
        if not is_last:
            remaining_size -= marker_size + len(",")
        item_size = len(text)
        if item_size > min_item_size:
            item_size = max(min_item_size, _measure_small_fields(item))
        if not texts:  # The first item is retained even if it must be truncated further.
            item_size = min(item_size, max(remaining_size, _MARKER_SIZE))
        if item_size > remaining_size:
            break
        texts.append(text)
        used_size += item_size + len(",")

    markers = []
    if len(texts) < len(items):
        markers.append(_format_list_marker(len(items) - len(texts)))
        content_size -= marker_size
    comma_count = len(texts) + len(markers) - 1
    return "[" + ",".join(_truncate_members(items, texts, content_size - comma_count) + markers) + "]"


def _measure_small_fields(item: Any) -> int:
    """Return the size that an object needs for all its keys and up to `_SMALL_FIELD_SIZE` characters of each value."""
    if not isinstance(item, dict):
        return 0
    sizes = [len(_format_key(key)) + min(len(to_json_text(value)), _SMALL_FIELD_SIZE) for key, value in item.items()]
    return sum(sizes) + len(sizes) + len("}")


def _format_list_marker(omitted_count: int) -> str:
    return f'"[... {omitted_count} more items truncated]"'


def _truncate_object(data: dict[Any, Any], max_size: int) -> str:
    """Retain every key if possible, and otherwise prefer keys with small values."""
    min_value_size = max(max_size // _LARGE_MEMBER_COUNT, _MARKER_SIZE)
    remaining_size = max_size - len("{}") + len(",")  # The last member has no comma.
    values = list(data.values())
    texts = [to_json_text(value) for value in values]
    keys = [_format_key(key) for key in data]
    sizes = [len(key) + min(len(text), min_value_size) + len(",") for key, text in zip(keys, texts, strict=True)]

    indexes = list(range(len(data)))
    markers = []
    if sum(sizes) > remaining_size:
        remaining_size -= len(_format_object_marker(data, len(data))) + len(",")
        indexes = _select_members(texts, sizes, remaining_size, min_value_size)
        markers.append(_format_object_marker(data, len(data) - len(indexes)))

    remaining_size -= sum(len(keys[index]) + len(",") for index in indexes)
    texts = _truncate_members([values[index] for index in indexes], [texts[index] for index in indexes], remaining_size)
    members = [keys[index] + text for index, text in zip(indexes, texts, strict=True)]
    return "{" + ",".join(members + markers) + "}"


def _format_key(key: Any) -> str:
    """Return `key` as JSON, with its quotes and colon."""
    return to_json_text({key: 0}).removeprefix("{").removesuffix("0}")


def _format_object_marker(data: dict[Any, Any], omitted_count: int) -> str:
    key = "..."
    while key in data:
        key += "."
    return f'"{key}":"[{omitted_count} more keys truncated]"'


def _select_members(texts: list[str], sizes: list[int], remaining_size: int, small_value_size: int) -> list[int]:
    """Return the sorted indexes of the members to retain."""

    def rank_member(index: int) -> tuple[bool, bool, bool]:
        is_large = len(texts[index]) > small_value_size
        is_container = texts[index].startswith(("{", "["))
        is_leading = index < len(texts) - _TRAILING_KEY_COUNT
        return is_large, is_container, is_leading

    indexes = []
    for index in sorted(range(len(texts)), key=rank_member):
        if sizes[index] <= remaining_size:
            indexes.append(index)
            remaining_size -= sizes[index]
    return sorted(indexes)


def _truncate_members(values: list[Any], texts: list[str], remaining_size: int) -> list[str]:
    """Fit `texts`, the JSON of `values`, in `remaining_size`. Each gets an equal quota plus what smaller ones leave."""
    truncated_texts = list(texts)
    for done_count, index in enumerate(sorted(range(len(texts)), key=lambda index: len(texts[index]))):
        quota = remaining_size // (len(texts) - done_count)
        if len(texts[index]) > quota:
            truncated_texts[index] = truncate_json(values[index], quota)
        remaining_size -= len(truncated_texts[index])
    return truncated_texts
