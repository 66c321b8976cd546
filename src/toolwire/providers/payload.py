"""Uniform access to wire dicts and SDK objects. A value of the wrong type reads as empty and never raises."""

from collections.abc import Mapping
from enum import Enum
from math import isfinite
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from toolwire._utils.text import replace_surrogates
from toolwire.calls import ToolCall

Fields = dict[str, Any]

PLACEHOLDER_ID = "null"
"""The value that Mistral's SDK substitutes for a missing call ID."""

_IMMUTABLE_TYPES = frozenset({int, bool, bytes})
_MAX_COPY_DEPTH = 210  # Slightly above the JSON parser's recursion limit.
_STREAM_EVENT_PREFIXES = ("response.", "message_", "content_block_")


class TextBuffer(list[str]):
    """Streamed text chunks. They are joined only when read, which keeps accumulation linear."""

    def __str__(self) -> str:
        text = "".join(self)
        # A server that counts UTF-16 code units can split a surrogate pair. This rejoins it.
        return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def view(value: Any) -> Fields:
    """Return the fields of a dict or an SDK object. The result may alias `value`, so do not mutate it."""
    if type(value) is dict:
        return value
    try:
        fields: Fields = value.__dict__
        extra: Fields | None = value.__pydantic_extra__
    except AttributeError:
        if isinstance(value, Mapping):
            return dict(value)
        return dict(getattr(value, "__dict__", {}))
    return fields | extra if extra else fields


def views(values: Any) -> list[Fields]:
    """Return `view` of each item in `values`, or an empty list if it is not a list or tuple."""
    if type(values) is list:
        if len(values) == 1 and type(values[0]) is dict:  # The usual case, for which a comprehension is slow.
            return [values[0]]
    elif not isinstance(values, (list, tuple)):
        return []
    return [value if type(value) is dict else view(value) for value in values]


def as_string(value: Any) -> str:
    """Return `value` if it is a `str`, otherwise an empty string."""
    return value if isinstance(value, str) else ""


def get_type(fields: Fields) -> str:
    return as_string(fields.get("type"))


def are_content_blocks(items: list[Fields]) -> bool:
    """Return whether `items` are typed content blocks, not messages or stream events."""
    return all(get_type(item) and not get_type(item).startswith(_STREAM_EVENT_PREFIXES) for item in items)


def get_text(content: Any) -> str:
    """Return the text of `content`, which is a string or a list of typed parts."""
    if isinstance(content, str):
        return content
    return "".join([as_string(part.get("text")) for part in views(content) if part.get("type") == "text"])


def get_error_message(error: Any) -> str:
    """Return the message of a provider's `error`, which is a string or an object."""
    fields = view(error)
    message = as_string(error) or as_string(fields.get("message")) or as_string(fields.get("code"))
    return message or "an error with no message"


def tool_call(call_id: Any, name: Any, arguments: Any) -> ToolCall:
    """Create a `ToolCall` from unvalidated values. An invalid `call_id` or blank `arguments` becomes None."""
    if not isinstance(call_id, str) or not call_id.isascii() or not call_id.strip():
        call_id = None
    if type(name) is not str or not name.isascii():
        name = to_plain(as_string(name))
    if isinstance(arguments, str) and (not arguments or arguments.isspace()):
        arguments = None
    return ToolCall(call_id, name, arguments)


def to_plain(value: Any, depth: int = 0) -> Any:
    """Return a deep copy of `value` in built-in types. An SDK object yields only the fields that the server sent."""
    if type(value) is str:
        return value if value.isascii() else replace_surrogates(value)
    if value is None or type(value) in _IMMUTABLE_TYPES:
        return value
    if depth > _MAX_COPY_DEPTH:
        return None
    if type(value) is dict:
        return {to_plain(key): to_plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, Enum):
        return to_plain(value.value)
    if isinstance(value, (str, TextBuffer)):
        return to_plain(str(value))
    if isinstance(value, (list, tuple)):
        return [to_plain(item, depth + 1) for item in value]
    if isinstance(value, float):
        return value if isfinite(value) else None
    if hasattr(value, "__dict__") or isinstance(value, Mapping):
        fields = view(value)
        sent = getattr(value, "__pydantic_fields_set__", fields)
        return {key: to_plain(item, depth + 1) for key, item in fields.items() if item is not None or key in sent}
    return to_jsonable_python(value, fallback=str)


def is_json_object(text: Any, *, allow_inf_nan: bool = True) -> bool:
    """Return whether `text` is a string that parses as one JSON object without repair."""
    if not isinstance(text, str) or not text.rstrip().endswith("}"):
        return False
    try:
        return isinstance(from_json(text, allow_inf_nan=allow_inf_nan), dict)
    except ValueError, TypeError:  # TypeError is raised for a lone surrogate.
        return False
