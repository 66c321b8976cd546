"""Compute the arguments to store for an edit.

The approver saw validated values with masked secrets. Validating those again could change them, so unchanged values
are restored to their stored form. The outcome is then validated and compared with the submitted values.
"""

from collections.abc import Hashable, Mapping
from typing import Any

from toolwire._utils.json import is_json_equal, to_json_key
from toolwire.dispatch.arguments import validate_arguments
from toolwire.errors import InvalidArguments
from toolwire.limits import Limits
from toolwire.pending.displayed_arguments import pin_and_render_arguments
from toolwire.pending.edits.mismatches import find_masks, find_mismatches
from toolwire.pending.edits.secrets import SecretResolver, find_secret_defaults, replace_items
from toolwire.tools.bound_input import BoundInput, omit_bound_arguments
from toolwire.tools.input_adapter import InputAdapter
from toolwire.tools.input_renderer import complete_input, render_arguments
from toolwire.tools.input_serializer import get_input_fields, serialize_input


def apply_edit(
    adapter: InputAdapter, stored: dict[str, Any], displayed: dict[str, Any], edited: Any, limits: Limits
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the pending call's `stored` and `displayed` arguments after the edit, or raise `InvalidArguments`."""
    if not isinstance(edited, Mapping):
        raise InvalidArguments(f"expected an object, got {type(edited).__name__}")
    try:
        submitted = serialize_input(edited, reveal=True)
        submitted_defaults = find_secret_defaults(edited)
    except (ValueError, RecursionError) as error:
        raise InvalidArguments("the edit has no JSON form") from error
    revealed = _unmask_secrets(adapter, stored, displayed, limits)
    if isinstance(adapter, BoundInput):
        adapter.check_unchanged(submitted, displayed)
    submitted, displayed, revealed = (omit_bound_arguments(adapter, data) for data in (submitted, displayed, revealed))
    secrets = SecretResolver(stored, displayed, revealed, submitted, submitted_defaults)
    expected = secrets.unmasked
    # A mask is a valid value of a plain string. Only those that the model itself sent are not placeholders.
    expected_masks, displayed_masks, sent_masks = (list(find_masks(data)) for data in (expected, displayed, stored))
    if min(len(expected_masks), len(displayed_masks)) > len(sent_masks):
        raise InvalidArguments(expected_masks)

    # The first candidate assumes that stored and displayed list items share an order, but a validator may sort them.
    errors = []
    for candidate in (_restore_unchanged(expected, revealed, stored), expected):
        try:
            built, arguments = validate_arguments(adapter, secrets.remove_secret_defaults(candidate), limits)
            _check_matches(adapter, built, arguments, expected)
        except InvalidArguments as error:
            errors.append(error)
            continue
        new_stored, new_displayed = pin_and_render_arguments(adapter, built, arguments, limits)
        secrets.check_masked(new_displayed)
        return new_stored, new_displayed
    raise secrets.redact_error(errors[0])


def _unmask_secrets(adapter: InputAdapter, stored: Any, displayed: Any, limits: Limits) -> Any:
    """Return `displayed` without masks, or unchanged if `stored` no longer validates to it."""
    try:
        built, arguments = validate_arguments(adapter, stored, limits)
    except InvalidArguments:
        return displayed
    if render_arguments(adapter, built, arguments) != displayed:
        return displayed
    return render_arguments(adapter, built, arguments, reveal=True)


def _restore_unchanged(expected: Any, revealed: Any, stored: Any) -> Any:
    """Return `expected` with each unchanged value in its `stored` form, and without unchanged defaults."""
    if is_json_equal(expected, revealed):
        return stored
    if all(isinstance(value, dict) for value in (expected, revealed, stored)):
        restored = {}
        for name, value in expected.items():
            if name in stored and name in revealed:
                restored[name] = _restore_unchanged(value, revealed[name], stored[name])
            elif name not in revealed or not is_json_equal(value, revealed[name]):
                restored[name] = value
        return restored
    if all(isinstance(value, list) for value in (expected, revealed, stored)) and len(revealed) == len(stored):
        return _restore_unchanged_items(expected, revealed, stored)
    return expected


def _restore_unchanged_items(expected: list[Any], revealed: list[Any], stored: list[Any]) -> list[Any]:
    """Restore unchanged items. A changed item has no known original, so the defaults of every item are removed from it.

    Otherwise an edit to one field of a partial update would set all the other fields.
    """
    default_fields: set[tuple[str, Hashable]] = set()
    sent_fields: set[tuple[str, Hashable]] = set()
    for item, stored_item in zip(revealed, stored, strict=True):
        if isinstance(item, dict) and isinstance(stored_item, dict):
            default_fields.update((name, to_json_key(value)) for name, value in item.items() if name not in stored_item)
            sent_fields.update((name, to_json_key(value)) for name, value in stored_item.items())
    default_fields -= sent_fields

    items = []
    for item in replace_items(expected, revealed, stored):
        if isinstance(item, dict):
            item = {name: value for name, value in item.items() if (name, to_json_key(value)) not in default_fields}
        items.append(item)
    return items


def _check_matches(adapter: InputAdapter, built: Any, arguments: Any, expected: dict[str, Any]) -> None:
    built = complete_input(adapter, built)
    if get_input_fields(built) is None:  # A `Validator` may return any type, in which case `arguments` is displayed.
        built = arguments
    if problems := list(find_mismatches(expected, built, "")):
        raise InvalidArguments(problems)
