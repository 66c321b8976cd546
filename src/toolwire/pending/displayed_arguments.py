"""Pin generated defaults, so that an approved call runs with the arguments that were displayed to the approver."""

from contextlib import suppress
from typing import Any

from toolwire._utils.fields import unwrap_root_model
from toolwire.dispatch.arguments import validate_arguments
from toolwire.limits import Limits
from toolwire.tools.bound_input import omit_bound_arguments
from toolwire.tools.input_adapter import InputAdapter
from toolwire.tools.input_renderer import render_arguments
from toolwire.tools.input_serializer import contains_secret, get_input_fields, serialize_input

_NOT_COMPARED = sentinel("_NOT_COMPARED")


def pin_and_render_arguments(
    adapter: InputAdapter, built: Any, arguments: Any, limits: Limits
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments to store and the arguments to display.

    Generated defaults, such as a new ID or today's date, are added to the stored arguments, so that the call later
    runs with the displayed values. Secret defaults are never stored.
    """
    displayed = render_arguments(adapter, built, arguments)
    built = adapter.to_schema_names(built)
    pinned = omit_bound_arguments(adapter, _pin_defaults(arguments, built, _NOT_COMPARED))
    if pinned == arguments:
        return arguments, displayed
    with suppress(ValueError):
        if render_arguments(adapter, *validate_arguments(adapter, pinned, limits)) == displayed:
            return pinned, displayed
    # A validator transforms or moves the pinned values. Pin only the defaults that differ between two validations.
    with suppress(ValueError):
        rebuilt, _ = validate_arguments(adapter, arguments, limits)
        pinned = omit_bound_arguments(adapter, _pin_defaults(arguments, built, adapter.to_schema_names(rebuilt)))
        return pinned, render_arguments(adapter, *validate_arguments(adapter, pinned, limits))
    return arguments, displayed


def _pin_defaults(sent: Any, built: Any, rebuilt: Any) -> Any:
    """Return `sent` with the generated defaults of `built`, except those that are equal in `rebuilt`."""
    built = unwrap_root_model(built)
    rebuilt = unwrap_root_model(rebuilt)
    if rebuilt is not _NOT_COMPARED and (type(rebuilt) is not type(built) or rebuilt == built):
        return sent
    if isinstance(sent, dict):
        return _pin_field_defaults(sent, built, rebuilt)
    if isinstance(sent, list) and isinstance(built, list | tuple):
        rebuilt_items = [_NOT_COMPARED] * len(sent) if rebuilt is _NOT_COMPARED else rebuilt
        if len(sent) == len(built) == len(rebuilt_items):
            return list(map(_pin_defaults, sent, built, rebuilt_items, strict=True))
    return sent


def _pin_field_defaults(sent: dict[str, Any], built: Any, rebuilt: Any) -> dict[str, Any]:
    pinned = dict(sent)
    rebuilt_fields = get_input_fields(rebuilt) or {}
    for name, (value, default_factory) in (get_input_fields(built) or {}).items():
        rebuilt_value = rebuilt_fields[name].value if name in rebuilt_fields else _NOT_COMPARED
        if name in sent:
            pinned[name] = _pin_defaults(sent[name], value, rebuilt_value)
            continue
        default = None
        if default_factory is type(value) and get_input_fields(value) is not None:  # It consists of its own defaults.
            default = _pin_defaults({}, value, rebuilt_value)
        elif (default_factory or isinstance(built, dict)) and rebuilt_value != value:
            with suppress(ValueError):
                default = None if contains_secret(value) else serialize_input(value)
        if default not in ([], {}, None):  # These must stay unset, which a partial update depends on.
            pinned[name] = default
    return pinned
