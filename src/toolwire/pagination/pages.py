"""Selection of a page of a cached result: by path, by range, or by substring."""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import Any

from pydantic_core import from_json

from toolwire._utils.json_pointer import join_pointer, split_pointer
from toolwire.errors import ToolError
from toolwire.results.json_text import to_json_text
from toolwire.results.truncation import truncate_json

_MAX_MATCHES = 10_000
_MATCH_CONTEXT_LENGTH = 60
_MAX_LISTED_KEYS = 10
_TOO_LONG_NOTE = "Too long: read it by its own path."


def to_pointer(data: Any, path: str) -> str:
    """Convert `path` to a JSON Pointer. Also accepts `rows[3].body`, `$.rows.3` and `rows/3`, which models write."""
    keys = data if isinstance(data, dict) else {}
    if path == "/" and "" not in keys:
        return ""
    if not path or path.startswith("/"):
        return path
    if path in keys:
        return join_pointer("", path)
    tokens = re.findall(r"""[^./\[\]"']+""", path.removeprefix("$"))
    return reduce(join_pointer, tokens, "")


def resolve_pointer(data: Any, pointer: str) -> Any:
    """Return the value at `pointer`. Raises a `ToolError` that describes the parent if there is none."""
    for key in split_pointer(pointer):
        if isinstance(data, dict) and key in data:
            data = data[key]
        elif isinstance(data, list) and re.fullmatch("-?[0-9]{1,12}", key) and -len(data) <= int(key) < len(data):
            data = data[int(key)]
        else:
            raise ToolError(f"The path has no {key[:80]!r}: {_describe_value(data)}. A path looks like /rows/0/name.")
    return data


def _describe_value(data: Any) -> str:
    if isinstance(data, dict):
        keys = [key[:40] for key in islice(data, _MAX_LISTED_KEYS)]
        return f"the object there has {len(data)} keys, starting with {keys}"
    if isinstance(data, list):
        return f"the list there has {len(data)} items"
    return "the value there is not an object or a list"


def read_range(data: Any, start: int, end: int | None, max_size: int) -> dict[str, Any]:
    """Return the longest prefix of the items, keys or characters `start:end` that fits in `max_size` characters."""
    if not isinstance(data, dict | list | str):
        if len(to_json_text({"value": data})) <= max_size:
            return {"value": data}
        return read_range(to_json_text(data), start, end, max_size - len(',"digits":true')) | {"digits": True}

    total = len(data)
    start, end, _ = slice(start, end).indices(total)
    end = max(start, end)
    page: dict[str, Any] = {"start": start, "end": end, "total": total, "value": None}
    remaining_size = max_size - len(to_json_text(page)) + len("null")

    if isinstance(data, str):
        page["value"] = _truncate_string(data[start:end], remaining_size)
    elif isinstance(data, list):
        page["value"] = _truncate_members(data[start:end], remaining_size)
    else:
        # A key-value pair serializes slightly larger than an object member, so the page still fits.
        page["value"] = dict(_truncate_members(list(data.items())[start:end], remaining_size))
    page["end"] = start + len(page["value"])

    if start < end and not page["value"]:
        page["end"] = start + 1
        page["note"] = _TOO_LONG_NOTE
        remaining_size -= len(to_json_text({"note": _TOO_LONG_NOTE}))
        member = [data[start]] if not isinstance(data, dict) else dict(islice(data.items(), start, start + 1))
        page["value"] = from_json(truncate_json(member, remaining_size))
    return page


def _truncate_string(text: str, remaining_size: int) -> str:
    text = text[:remaining_size]
    while (size := len(to_json_text(text))) > remaining_size:
        text = text[: len(text) * remaining_size // size]
    return text


def _truncate_members(members: list[Any], remaining_size: int) -> list[Any]:
    size = len("[]") - len(",")
    for count, member in enumerate(members):
        size += len(to_json_text(member)) + len(",")
        if size > remaining_size:
            return members[:count]
    return members


def find_matches(data: Any, path: str, substring: str) -> list[dict[str, Any]]:
    """Return the locations of `substring` in the keys and values of `data`, ignoring case."""
    pattern = re.compile(re.escape(substring), re.IGNORECASE)
    return list(islice(_iter_matches(data, path, pattern), _MAX_MATCHES))


def _iter_matches(data: Any, path: str, pattern: re.Pattern[str]) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict):
        for key, value in data.items():
            child_path = join_pointer(path, key)
            if pattern.search(key):
                yield {"path": child_path}
            yield from _iter_matches(value, child_path, pattern)
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from _iter_matches(item, f"{path}/{index}", pattern)
    elif isinstance(data, str):
        for match in pattern.finditer(data):
            start = max(match.start() - _MATCH_CONTEXT_LENGTH, 0)
            location = {"path": path} if path else {}
            yield {**location, "start": start, "text": data[start : match.end() + _MATCH_CONTEXT_LENGTH]}
    elif pattern.search(to_json_text(data)):
        yield {"path": path, "value": data}
