"""The pydantic-core validator that converts values after JSON Schema validation.

It differs from pydantic's in four ways: it accepts an enum member's value for `Literal[Color.RED]`, accepts a field
with an `AliasPath` under the field's name, selects the member of a recursive union by its tag, and rejects two keys
that convert to the same key.
"""

from collections.abc import Callable, Hashable, Iterable
from enum import Enum
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator
from pydantic_core.core_schema import (
    lax_or_strict_schema,
    no_info_before_validator_function,
    no_info_wrap_validator_function,
    tagged_union_schema,
)

from toolwire._utils.json import to_json_data
from toolwire.tools.core_schemas import NON_SCHEMA_KEYS, get_alias_paths, get_field_schemas

_FIELD_TYPES = ("model-field", "dataclass-field", "typed-dict-field")
_WRAPPER_TYPES = ("model", "dataclass", "function-after", "default", *_FIELD_TYPES)
_PARSED_KEY_TYPES = ("int", "float", "decimal", "bool", "uuid", "date", "time", "datetime", "timedelta")
_UNKNOWN_TAG = ""

type _Tags = dict[str, set[str]]
"""Maps the name of each string `Literal` field of a union member to its allowed values."""


def create_core_validator(adapter: TypeAdapter[Any], *, is_recursive: bool) -> Any:
    rewriter = _Rewriter(adapter.core_schema, is_recursive)
    rewritten = rewriter.rewrite(adapter.core_schema)
    if not rewriter.has_changed:
        return adapter.validator
    return SchemaValidator(rewritten, None, False)  # False disables the models' prebuilt validators.


class _Rewriter:
    """Copies a core schema, applying the changes that the module docstring lists."""

    def __init__(self, core_schema: Any, is_recursive: bool) -> None:
        self.has_changed = False
        self._definitions = {definition["ref"]: definition for definition in core_schema.get("definitions", ())}
        self._is_recursive = is_recursive

    def rewrite(self, node: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(map(self.rewrite, node))
        if type(node) is not dict:
            return node
        if type(node.get("type")) is not str:  # Fields by name, or a union's members by tag.
            return {key: self.rewrite(value) for key, value in node.items()}

        copied = node | {key: self.rewrite(value) for key, value in node.items() if key not in NON_SCHEMA_KEYS}
        if "fields" in copied:
            self._accept_field_names(get_field_schemas(copied))
        if node["type"] == "union" and self._is_recursive:
            rewritten = self._to_tagged_union(copied)
        elif node["type"] == "dict" and node.get("keys_schema", {}).get("type") in _PARSED_KEY_TYPES:
            rewritten = no_info_wrap_validator_function(_reject_equal_keys, copied, ref=copied.pop("ref", None))
        else:
            rewritten = _accept_enum_values(copied)
        self.has_changed |= rewritten is not copied
        return rewritten

    def _accept_field_names(self, fields: dict[str, Any]) -> None:
        """JSON Schema cannot express an `AliasPath`, so it lists the field's name, which pydantic would ignore."""
        for name, field in fields.items():
            paths = get_alias_paths(name, field)
            is_single_path = paths == [field.get("validation_alias")]
            if is_single_path or all(len(path) > 1 for path in paths):
                field["validation_alias"] = [[name], *paths]
                self.has_changed = True

    def _to_tagged_union(self, union: Any) -> Any:
        """Pydantic validates against every member regardless of its tag, which is exponential in a recursive union."""
        tags = [self._get_tags(member) for member in union["choices"]]
        names = dict.fromkeys(name for member_tags in tags for name in member_tags)
        if not names:
            return union
        name = max(names, key=lambda name: len(set(_group_members_by_tag(name, tags).values())))
        members_by_value = _group_members_by_tag(name, tags)
        labels = {members: value for value, members in members_by_value.items()}
        if len(labels) < 2:
            return union

        reference = union.pop("ref", None)
        choices = {}
        for members, label in labels.items():
            choices[label] = union | {"choices": [union["choices"][index] for index in members]}
        choices[_UNKNOWN_TAG] = union

        def get_label(value: Any) -> str:
            if type(value) is dict and type(value.get(name)) is str and value[name] in members_by_value:
                return labels[members_by_value[value[name]]]
            return _UNKNOWN_TAG

        return tagged_union_schema(choices, get_label, ref=reference)

    def _get_tags(self, member: Any) -> _Tags:
        if isinstance(member, tuple):  # A schema and its label.
            member = member[0]
        record = self._unwrap(member)
        if "fields" not in record:
            return {}
        tags = {}
        for name, field in get_field_schemas(record).items():
            values = to_json_data(self._unwrap(field).get("expected"))
            input_name = field.get("validation_alias", name)
            if values and isinstance(input_name, str) and all(isinstance(value, str) for value in values):
                tags[input_name] = set(values)
        return tags

    def _unwrap(self, node: Any) -> Any:
        """Resolve references, and skip the wrappers that cannot modify a value before validation."""
        if node["type"] == "definition-ref":
            return self._unwrap(self._definitions[node["schema_ref"]])
        if node["type"] in _WRAPPER_TYPES and not node.get("custom_init"):
            return self._unwrap(node["schema"])
        return node


def _group_members_by_tag(name: str, tags: list[_Tags]) -> dict[str, tuple[int, ...]]:
    """Map each value of the tag field `name` to the indexes of the union members that accept it."""
    values = sorted({value for member_tags in tags for value in member_tags.get(name, ())})
    return {
        value: tuple(index for index, member_tags in enumerate(tags) if value in member_tags.get(name, (value,)))
        for value in values
    }


def _reject_equal_keys(value: Any, validate: Callable[[Any], Any]) -> Any:
    converted = validate(value)
    if len(converted) < len(value):
        raise ValueError('two keys have the same value, as "1" and "01" do; give each key once')
    return converted


def _accept_enum_values(node: Any) -> Any:
    """For `Literal[Color.RED]`, the JSON Schema requires the member's value, but pydantic accepts only the member."""
    if node["type"] == "tagged-union":
        members = _list_enum_members(node["choices"])
        by_value = {value: node["choices"][member] for value, member in members if isinstance(value, Hashable)}
        if by_value:
            return node | {"choices": node["choices"] | by_value}
    if node["type"] == "literal" and (members := _list_enum_members(node["expected"])):
        from_value = no_info_before_validator_function(partial(_find_enum_member, members), node)
        # Only the lax schema converts, so that `str` still has priority in a union.
        return lax_or_strict_schema(from_value, node, ref=node.pop("ref", None))
    return node


def _list_enum_members(choices: Iterable[Any]) -> list[tuple[Any, Enum]]:
    """Return `(JSON value, member)` for each enum member in `choices` that does not equal its JSON value."""
    pairs = [(to_json_data(choice), choice) for choice in choices if isinstance(choice, Enum)]
    return [(value, member) for value, member in pairs if member != value]


def _find_enum_member(members: list[tuple[Any, Enum]], input_value: Any) -> Any:
    for value, member in members:
        if input_value == value and isinstance(input_value, bool) == isinstance(value, bool):
            return member
    return input_value
