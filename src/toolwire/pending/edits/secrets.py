"""Resolve the masks in an edit to the secrets of the pending call, without storing or disclosing any."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Set
from dataclasses import is_dataclass
from json import dumps
from typing import Any

from toolwire._utils.fields import get_dataclass_fields, unwrap_root_model
from toolwire._utils.json import collect_scalars, is_json_equal, iter_nested_values, to_json_key
from toolwire.errors import InvalidArguments, Problem
from toolwire.tools.input_serializer import get_input_fields, serialize_input

_QUOTED_PREFIX_SIZE = 9  # A validation error may quote only a prefix of a long value.


class SecretResolver:
    """Substitutes a call's secrets for their masks in an edit.

    Args:
        stored: The call's arguments, as the model sent them.
        displayed: The arguments that the approver saw.
        revealed: `displayed` without masks.
        submitted: The arguments that the approver submitted.
        submitted_defaults: The secrets that instances in the edit received from their field defaults.
    """

    def __init__(
        self, stored: Any, displayed: Any, revealed: Any, submitted: Any, submitted_defaults: set[Any]
    ) -> None:
        secrets = collect_scalars(revealed) - collect_scalars(displayed)
        self._secret_defaults = (secrets | submitted_defaults) - collect_scalars(stored)
        self._undisclosed = {secret for secret in secrets - collect_scalars(submitted) if isinstance(secret, str)}
        self._displayed_objects = _group_objects_by_keys(displayed)
        retained = _group_objects_by_keys(submitted)
        self._changed_objects = {keys: objects - retained[keys] for keys, objects in self._displayed_objects.items()}
        self.unmasked = self._unmask(submitted, displayed, revealed)
        """`submitted` with each unambiguous mask replaced. The other masks remain, and are rejected later."""

    def remove_secret_defaults(self, value: Any) -> Any:
        """Return `value` without the fields that contain a secret default, which must never be stored."""
        if isinstance(value, list):
            return [self.remove_secret_defaults(item) for item in value]
        if not isinstance(value, dict) or not self._secret_defaults:
            return value
        fields = {name: self.remove_secret_defaults(item) for name, item in value.items()}
        return {name: item for name, item in fields.items() if not self._secret_defaults & collect_scalars(item)}

    def check_masked(self, displayed: Any) -> None:
        """Reject an edit that moves a secret to a non-secret field, as selecting another union member can."""
        if self._undisclosed & collect_scalars(displayed):
            raise InvalidArguments("the edit would put a masked secret in a field that shows it; type a value there")

    def redact_error(self, error: InvalidArguments) -> InvalidArguments:
        """Return a copy of `error` in which each message that quotes a secret is replaced."""
        prefixes = [dumps(secret, ensure_ascii=False)[:_QUOTED_PREFIX_SIZE] for secret in self._undisclosed]
        problems = []
        for problem in error.problems:
            if any(prefix in problem.message for prefix in prefixes):
                problem = Problem(problem.path, "the masked secret does not fit here; type another")
            problems.append(problem)
        return InvalidArguments(problems)

    def _unmask(self, submitted: Any, displayed: Any, revealed: Any) -> Any:
        """A mask is unambiguous in an object that has not moved, and in a list item that is unchanged."""
        if is_json_equal(submitted, displayed):
            return revealed
        if isinstance(submitted, dict) and isinstance(displayed, dict) and not self._can_be_moved(submitted, displayed):
            names = submitted.keys() & displayed.keys()
            return submitted | {name: self._unmask(submitted[name], displayed[name], revealed[name]) for name in names}
        # A set is displayed sorted, and masks sort differently from their secrets.
        if isinstance(submitted, list) and isinstance(displayed, list) and _is_masked_copy(displayed, revealed):
            return replace_items(submitted, displayed, revealed)
        return submitted

    def _can_be_moved(self, submitted: dict[str, Any], displayed: dict[str, Any]) -> bool:
        """Return whether `submitted`, which differs from `displayed`, may be another object with the same keys.

        It may be if it equals one of those objects, or if one of them also changed, as when two are swapped.
        """
        keys = frozenset(displayed)
        if to_json_key(submitted) in self._displayed_objects[keys]:
            return True
        displayed_key = to_json_key(displayed)
        return any(changed_key != displayed_key for changed_key in self._changed_objects[keys])


def find_secret_defaults(edited: Any) -> set[Any]:
    """Return the secrets that model or dataclass instances in `edited` received from their field defaults."""
    secrets = set()
    for default in _iter_defaults(edited):
        secrets |= collect_scalars(serialize_input(default, reveal=True)) - collect_scalars(serialize_input(default))
    return secrets


def _iter_defaults(value: Any) -> Iterator[Any]:
    value = unwrap_root_model(value)
    if hasattr(value, "__pydantic_fields_set__"):
        yield from (item for name, item in value if name not in value.__pydantic_fields_set__)
    elif is_dataclass(value):  # A dataclass does not record which fields were passed, so compare with the defaults.
        for spec in get_dataclass_fields(value):
            if spec.init:
                item = getattr(value, spec.name)
                if item == (spec.default_factory() if spec.default_factory else spec.default):
                    yield item

    fields = get_input_fields(value)
    if fields is not None:
        value = [field.value for field in fields.values()]
    if isinstance(value, list | tuple | Set):
        for item in value:
            yield from _iter_defaults(item)


def _group_objects_by_keys(value: Any) -> defaultdict[frozenset[str], set[Hashable]]:
    """Return the `to_json_key` of every object in `value`, grouped by the object's set of keys."""
    objects = defaultdict(set)
    for item in iter_nested_values(value):
        if isinstance(item, dict):
            objects[frozenset(item)].add(to_json_key(item))
    return objects


def _is_masked_copy(displayed: Any, revealed: Any) -> bool:
    if isinstance(revealed, dict) and isinstance(displayed, dict):
        has_same_keys = revealed.keys() == displayed.keys()
        return has_same_keys and all(_is_masked_copy(displayed[key], revealed[key]) for key in displayed)
    if isinstance(revealed, list) and isinstance(displayed, list):
        return len(revealed) == len(displayed) and all(map(_is_masked_copy, displayed, revealed, strict=True))
    return bool(revealed == displayed) or (isinstance(displayed, str) and "***" in displayed)


def replace_items(items: list[Any], old_items: list[Any], new_items: list[Any]) -> list[Any]:
    """Replace each item that equals `old_items[i]` with `new_items[i]`, unless the replacement is ambiguous."""
    replacements: dict[Hashable, dict[Hashable, Any]] = {}
    for old_item, new_item in zip(old_items, new_items, strict=True):
        replacements.setdefault(to_json_key(old_item), {})[to_json_key(new_item)] = new_item
    replaced_items = []
    for item in items:
        candidates = list(replacements.get(to_json_key(item), {}).values())
        replaced_items.append(candidates[0] if len(candidates) == 1 else item)
    return replaced_items
