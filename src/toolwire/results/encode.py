"""Encode a tool's return value as text and attachments, within a size limit."""

from typing import Any

from pydantic_core import from_json

from toolwire._utils.json_parser import can_contain_long_number, check_unique_keys, parse_json
from toolwire._utils.text import replace_surrogates
from toolwire.calls import LazyText
from toolwire.media import File
lazy from toolwire.results.convert import convert_result
lazy from toolwire.results.json_text import is_plain_data, replace_constants, serialize, to_json_text
lazy from toolwire.results.truncation import truncate_json, truncate_text

type EncodedResult = tuple[str, bool, tuple[File, ...], str | LazyText | None, str | LazyText | None]
"""`(text, is_json, media, full_json, full_text)`, as in `ToolResult`. A plain tuple, since every call creates one."""


def encode_result(value: Any, max_size: int) -> EncodedResult:
    """Encode `value` in at most `max_size` characters.

    A nested value that is not serializable is replaced by a placeholder. Raises if `value` itself is not serializable.
    """
    if isinstance(value, str) and value.strip():  # Providers reject blank text, so that is encoded as JSON.
        text = replace_surrogates(str.__str__(value))
        if len(text) > max_size:
            return _encode_long_text(text, max_size)
        return text, False, (), None, None

    data = value
    media: tuple[File, ...] = ()
    json_text: str | LazyText
    try:
        json_text = replace_constants(serialize(value).decode()) if is_plain_data(value) else ""
    except ValueError, RecursionError:  # A lone surrogate, or a circular reference.
        json_text = ""
    if not json_text:
        data, json_text, media = convert_result(value, max_size)
        if isinstance(value, File):
            return truncate_text(data, max_size), False, media, json_text, None
    if type(json_text) is str and len(json_text) <= max_size:
        return json_text, True, media, None, None
    return truncate_json(data, max_size), False, media, json_text, json_text


def _encode_long_text(text: str, max_size: int) -> EncodedResult:
    data = parse_json_container(text)  # Many tools, and most MCP servers, return JSON as a string.
    if data is None:
        return truncate_text(text, max_size), False, (), None, text
    compact_text = to_json_text(data)
    if len(compact_text) <= max_size:
        return compact_text, False, (), None, None
    return truncate_json(data, max_size), False, (), None, text


def parse_json_container(text: str) -> dict[str, Any] | list[Any] | None:
    """Parse `text` as a JSON object or array, with a string for each number that a float would round.

    Returns None if it is anything else, or if parsing would drop the value of a repeated key.
    """
    try:
        data = from_json(text, allow_inf_nan=False)
        if can_contain_long_number(text):
            data = from_json(to_json_text(parse_json(text, exact=True)))
        else:
            check_unique_keys(text, data, text.count(":"))
    except ValueError:
        return None
    return data if isinstance(data, dict | list) else None
