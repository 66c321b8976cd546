"""Format paths and values for validation errors."""

from functools import reduce
from itertools import islice
from typing import Any

from toolwire._utils.text import escape_unprintable
from toolwire.schema.keywords import dump_json, iter_members

MAX_PROBLEMS = 11
"""One more than the number of errors that a model is shown, so that the message can report an overflow."""

type Path = tuple[str | int, ...]
"""The keys and indexes from the root to a member."""

_MAX_PLAIN_KEY_LENGTH = 64
_MAX_QUOTED_DEPTH = 4


def format_path(path: Path) -> str:
    """Format `path`, as in `legs[0].day`."""
    return reduce(join_path, path, "")


def join_path(path: str, key: Any) -> str:
    """Append a key or an index to the formatted `path`."""
    if type(key) is int:
        return f"{path}[{key}]"
    is_plain = isinstance(key, str) and len(key) <= _MAX_PLAIN_KEY_LENGTH and key.replace("-", "_").isidentifier()
    if not is_plain:
        return f"{path}[{quote_value(key)}]"
    if not path:
        return str(key)
    return f"{path}.{key}"


def quote_value(value: Any, max_length: int = 40) -> str:
    """Return `value` as one line of JSON, truncated to about `max_length` characters."""
    if type(value) is str and len(value) <= max_length and value.isalnum():
        return f'"{value}"'
    try:
        text = dump_json(_truncate_value(value, max_length, _MAX_QUOTED_DEPTH))
    except TypeError, ValueError:
        return f"a Python {type(value).__name__}"
    if len(text) > max_length + 2:
        text = f"{text[:max_length]}..."
    return escape_unprintable(text)


def _truncate_value(value: Any, max_length: int, depth: int) -> Any:
    """Truncate `value` before it is encoded, because it can be very large."""
    if isinstance(value, str):
        return value[: max_length + 1]
    if not isinstance(value, (dict, list, tuple)) or not value:
        return value
    if depth == 0:
        return "..."
    members = islice(iter_members(value), max_length // 2)
    truncated = {key: _truncate_value(item, max_length, depth - 1) for key, item in members}
    if isinstance(value, dict):
        return truncated
    return list(truncated.values())
