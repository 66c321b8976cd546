"""Serialize values in the OpenAPI styles for parameters and form fields."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self
from urllib.parse import quote

from toolwire.errors import ToolError
from toolwire.integrations.openapi.fields import JsonObject, is_true, to_object, to_string

type Escape = Callable[[str], str]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_PERCENT_ENCODED = re.compile(r"(%[0-9A-Fa-f]{2})")


@dataclass(frozen=True, slots=True)
class Style:
    """A serialization style. The name "json" denotes a parameter with JSON `content` instead of a style."""

    name: str
    explode: bool
    allow_reserved: bool = False
    item_style: Style | None = None
    """The style of an array inside the array, which only Swagger 2 defines."""

    @classmethod
    def from_fields(cls, fields: JsonObject, default_name: str) -> Self:
        """Read a Parameter Object or an Encoding Object."""
        name = to_string(fields.get("style")) or default_name
        explode = is_true(fields.get("explode", name in ("form", "cookie")))
        item_fields = to_object(fields.get("x-item-style"))
        item_style = Style(to_string(item_fields.get("style")), explode=False) if item_fields else None
        return cls(name, explode, is_true(fields.get("allowReserved")), item_style)

    def create_escape(self, reserved: str = ":/?@!$'()*,[]", safe: str = "") -> Escape:
        """Return a percent-encoder that keeps `safe`, and with `allow_reserved` also `reserved` and `%XX`.

        `reserved` omits the characters that would terminate or alter the value where it is sent.
        """
        if not self.allow_reserved:
            return lambda text: quote(text, safe)
        return lambda text: "".join(
            part if index % 2 else quote(part, reserved + safe)
            for index, part in enumerate(_PERCENT_ENCODED.split(text))
        )


def serialize_value(value: Any) -> str:
    """Return a string unchanged, a number without an exponent, and any other `value` as JSON."""
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}"
    return value if isinstance(value, str) else to_json(value)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def serialize_simple(name: str, value: Any, style: Style, escape: Escape) -> str:
    """Return the value of a header, or the replacement for `{name}` in a path."""
    value = _join_inner_arrays(name, value, style)
    if style.name == "json":
        return escape(json.dumps(value, separators=(",", ":")))
    if style.name == "matrix":
        pairs = serialize_pairs(name, value, style, escape)
        return "".join(f";{quote(key, '')}={text}".removesuffix("" if text else "=") for key, text in pairs)

    prefix = "." if style.name == "label" else ""
    delimiter = "." if style.name == "label" and style.explode else _DELIMITERS.get(style.name, ",")
    if isinstance(value, dict) and style.explode:
        parts = [_join_members(name, list(entry), "=", escape) for entry in _get_entries(value)]
        return prefix + _join_members(name, parts, delimiter, str)
    return prefix + _join_members(name, value, delimiter, escape)


def serialize_pairs(name: str, value: Any, style: Style, escape: Escape) -> list[tuple[str, str]]:
    """Return the names and the escaped values for a query, a cookie or a form."""
    value = _join_inner_arrays(name, value, style)
    if style.name == "json":
        pairs = [(name, to_json(value))]
    elif value is None:
        pairs = [(name, "")]
    elif style.name == "deepObject":
        pairs = list(_iter_deep_pairs(name, value))
    elif style.explode and isinstance(value, dict):
        pairs = [(key, item) for key, member in _get_entries(value) for item in _get_items(member)]
    elif style.explode:
        pairs = [(name, item) for item in _get_items(value)]
    else:
        return [(name, _join_members(name, value, _DELIMITERS.get(style.name, ","), escape))]
    return [(key, escape(serialize_value(member))) for key, member in pairs]


def format_pair(name: str, escaped_value: str) -> str:
    return f"{quote(name, '$')}={escaped_value}"


def _join_inner_arrays(name: str, value: Any, style: Style) -> Any:
    if style.item_style is None or not isinstance(value, list):
        return value
    return [serialize_simple(name, item, style.item_style, str) for item in _get_items(value)]


def _join_members(name: str, value: Any, delimiter: str, escape: Escape) -> str:
    """Join an array's items, or an object's keys and values. Reject one that would be read as two."""
    members = (
        [part for entry in _get_entries(value) for part in entry] if isinstance(value, dict) else _get_items(value)
    )
    texts = [escape(serialize_value(member)) for member in members]
    separator = escape(delimiter) if delimiter in _DELIMITERS.values() else delimiter
    if isinstance(value, dict | list) and any(separator in text for text in texts):
        raise ToolError(f"The members of {name} are separated by {delimiter!r}, so none can hold it. Nothing was sent.")
    return separator.join(texts)


def _iter_deep_pairs(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """OpenAPI defines one level, `a[b]=1`. Deeper values follow the common convention, `a[b][0][c]=1`."""
    if isinstance(value, dict):
        for key, member in _get_entries(value):
            if "[" in key or "]" in key:
                raise ToolError(f"A key of {name} is sent in brackets, so it can't hold one. Nothing was sent.")
            yield from _iter_deep_pairs(f"{name}[{key}]", member)
    elif isinstance(value, list):
        for index, member in enumerate(_get_items(value)):
            yield from _iter_deep_pairs(f"{name}[{index}]", member)
    else:
        yield name, value


def _get_entries(value: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(key, member) for key, member in value.items() if member is not None]


def _get_items(value: Any) -> list[Any]:
    return [member for member in (value if isinstance(value, list) else [value]) if member is not None]
