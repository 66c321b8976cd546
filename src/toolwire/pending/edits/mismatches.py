"""Find the paths at which the function's input would differ from the values that an approver submitted."""

import json
from collections.abc import Iterator, Sequence, Set
from typing import Any

from pydantic import TypeAdapter

from toolwire._utils.fields import unwrap_root_model
from toolwire._utils.json import to_json_key
from toolwire._utils.text import SECRET_MASK
from toolwire.errors import Problem
from toolwire.tools.input_serializer import contains_secret, get_input_fields, serialize_input

_MAX_QUOTE_SIZE = 80
_AMBIGUOUS_MASK = (
    "it is not certain which secret this mask stands for; type the secret again, or leave it out to use its default"
)


def find_mismatches(expected: Any, built: Any, path: str) -> Iterator[Problem]:
    """Yield each difference between the JSON `expected` and `built`. Fields that `expected` omits are ignored."""
    built = unwrap_root_model(built)
    fields = get_input_fields(built)
    if hasattr(built, "get_secret_value"):
        if expected and expected == serialize_input(built):
            yield Problem(path, _AMBIGUOUS_MASK)
        elif any(find_mismatches(expected, built.get_secret_value(), path)):
            yield Problem(path, "validation would change this secret")
    elif isinstance(expected, dict) and fields is not None:
        for name, value in expected.items():
            field_path = f"{path}.{name}" if path else name
            if name in fields:
                yield from find_mismatches(value, fields[name].value, field_path)
            else:
                yield Problem(field_path, "validation would drop it")
    elif isinstance(expected, list) and isinstance(built, Sequence) and len(expected) == len(built):
        for index, item in enumerate(built):
            yield from find_mismatches(expected[index], item, f"{path}[{index}]")
    elif not _matches_value(expected, built):
        quote = json.dumps(serialize_input(built), sort_keys=True, ensure_ascii=False)[:_MAX_QUOTE_SIZE]
        yield Problem(path, f"validation would make this {quote}, which is not what was submitted")


def find_masks(value: Any, path: str = "") -> Iterator[Problem]:
    """Yield a problem for each mask in the JSON `value`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from find_masks(item, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from find_masks(item, f"{path}[{index}]")
    elif value == SECRET_MASK:
        yield Problem(path, _AMBIGUOUS_MASK)


def _matches_value(expected: Any, built: Any) -> bool:
    """Return whether `expected` is a JSON representation of `built`, as "12.5" is of `Decimal("12.50")`."""
    if isinstance(expected, list) and isinstance(built, Set) and len(expected) == len(built):
        return _matches_set(expected, built)
    try:
        serialized = serialize_input(built)
    except ValueError:  # Such a value is displayed as it was sent.
        return True
    if serialized == expected:
        return isinstance(serialized, bool) == isinstance(expected, bool)
    if isinstance(built, str | int | float | None):
        return False
    try:
        return bool(TypeAdapter(type(built)).validate_json(json.dumps(expected)) == built)
    except Exception:  # A user's validator may have returned any type.
        return False


def _matches_set(expected: list[Any], built: Set[Any]) -> bool:
    expected_keys = set(map(to_json_key, expected))
    for member in built:
        is_exact_match = to_json_key(serialize_input(member)) in expected_keys and not contains_secret(member)
        if not is_exact_match and all(any(find_mismatches(item, member, "")) for item in expected):
            return False
    return True
