"""Compare two versions of a lock file. A change is breaking unless a rule here shows that old calls still work."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from toolwire._utils.json import is_json_equal, to_json_key
from toolwire._utils.json_pointer import join_pointer
from toolwire.schema.keywords import HINTS, omit_keywords
from toolwire.tools.lock_file import LockEntry

_PROMPT_KEYWORDS = (HINTS - {"default"}) | {"title", "label", "annotations"}
_SCHEMA_KEYWORDS = ("input_schema", "output_schema", "items", "additionalProperties")
_CONSTRAINTS = ("type", "enum", "const", "pattern", "format", "multipleOf", "uniqueItems", "additionalProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")


class Change(NamedTuple):
    tool: str
    path: str
    """A JSON pointer into the tool's entry."""
    change: str
    """One of "added", "removed" and "changed"."""
    is_breaking: bool


def list_changes(old: dict[str, LockEntry], new: dict[str, LockEntry]) -> list[Change]:
    changes: list[Change] = []
    for name in sorted(old.keys() | new.keys()):
        if name in old and name in new:
            changes += _compare_nodes(name, "", old[name], new[name])
        else:
            changes.append(Change(name, "", _describe_change(name, old, new), name in old))
    return changes


def _compare_nodes(tool: str, path: str, old: Any, new: Any) -> Iterator[Change]:
    """Yield the changes between two entries or two schemas."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if not is_json_equal(old, new):
            yield Change(tool, path, "changed", True)
        return
    if "anyOf" in new and "anyOf" not in old and not path.startswith("/output_schema"):
        for branch in new["anyOf"]:  # As when `str` becomes `str | None`.
            merged = omit_keywords(new, "anyOf") | branch
            if not any(change.is_breaking for change in _compare_nodes(tool, path, old, merged)):
                yield Change(tool, join_pointer(path, "anyOf"), "added", False)
                return
    for keyword in sorted(old.keys() | new.keys()):
        before, after, keyword_path = old.get(keyword), new.get(keyword), join_pointer(path, keyword)
        if keyword in old and keyword in new and is_json_equal(before, after):
            continue
        if keyword in ("properties", "$defs") and isinstance(before or {}, dict):
            before, after = before or {}, after or {}
            for name in sorted(before.keys() | after.keys()):
                member_path = join_pointer(keyword_path, name)
                if name in before and name in after:
                    yield from _compare_nodes(tool, member_path, before[name], after[name])
                else:
                    yield Change(tool, member_path, _describe_change(name, before, after), name in before)
        elif keyword in _SCHEMA_KEYWORDS and isinstance(before, dict) and isinstance(after, dict):
            yield from _compare_nodes(tool, keyword_path, before, after)
        elif keyword in ("anyOf", "oneOf", "allOf") and isinstance(before, list) and len(before) == len(after or ()):
            for index, members in enumerate(zip(before, after or (), strict=True)):
                yield from _compare_nodes(tool, f"{keyword_path}/{index}", *members)
        else:
            # A relaxed rule breaks no caller's input, and a tightened rule no reader of the output.
            versions = (after, before) if path.startswith("/output_schema") else (before, after)
            is_breaking = keyword not in _PROMPT_KEYWORDS and not _is_relaxed(keyword, *versions)
            yield Change(tool, keyword_path, _describe_change(keyword, old, new), is_breaking)


def _is_relaxed(keyword: str, before: Any, after: Any) -> bool:
    """Return whether the value `after` of `keyword` accepts everything that `before` does. None means absent."""
    if keyword == "required":
        return _to_set(after) <= _to_set(before)
    if after is None or before is None:
        return after is None and keyword in (*_CONSTRAINTS, *_LOWER_BOUNDS, *_UPPER_BOUNDS)
    if keyword in ("type", "enum", "anyOf"):
        return _to_set(before) <= _to_set(after) | ({"integer"} if keyword == "type" and "number" in after else set())
    if keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS) and isinstance(before, int | float):
        return bool(after <= before if keyword in _LOWER_BOUNDS else after >= before)
    return keyword == "additionalProperties" and (before is False or after is True)


def _to_set(value: Any) -> set[Any]:
    return set(map(to_json_key, value if isinstance(value, list) else [value])) if value is not None else set()


def _describe_change(key: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    if key in old:
        return "changed" if key in new else "removed"
    return "added"
