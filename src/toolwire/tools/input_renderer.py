"""Render a validated input as the JSON arguments that are displayed to a person."""

from typing import Any

from toolwire._utils.fields import unwrap_root_model
from toolwire._utils.text import SECRET_MASK
from toolwire.schema.cursor import SchemaCursor
from toolwire.tools.bound_input import BoundInput, set_member
from toolwire.tools.input_adapter import InputAdapter
from toolwire.tools.input_serializer import get_input_fields, serialize_input


def render_arguments(adapter: InputAdapter, built: Any, arguments: Any, *, reveal: bool = False) -> dict[str, Any]:
    """Return `built`, with its defaults, as JSON data. Secrets are masked unless `reveal` is true.

    A field that is not serializable is taken from `arguments`, the JSON that `built` was built from.
    """
    if isinstance(adapter, BoundInput):
        rendered = render_arguments(adapter.inner, built, adapter.add_values(arguments, reveal=reveal), reveal=reveal)
        for path, secret in adapter.secrets.items():  # Its parameter may be a plain `str`.
            rendered = set_member(rendered, path, serialize_input(secret, reveal=reveal))
        return rendered
    fields = get_input_fields(complete_input(adapter, built))
    displayed = dict(arguments) if fields is None else {}
    for name, field in (fields or {}).items():
        try:
            displayed[name] = serialize_input(field.value, reveal=reveal)
        except ValueError, RecursionError:
            if name in arguments:
                displayed[name] = arguments[name]
    if adapter.masks_passwords and not reveal and adapter.public_names is not None:
        displayed = _mask_passwords(adapter.schema.root, displayed)
    return displayed


def _mask_passwords(cursor: SchemaCursor, value: Any) -> Any:
    branches = cursor.get_matching_branches(value)
    if isinstance(value, dict):
        return {name: _mask_passwords(cursor.get_member_in(branches, name), item) for name, item in value.items()}
    if isinstance(value, list):
        return [_mask_passwords(cursor.get_member_in(branches, index), item) for index, item in enumerate(value)]
    if not isinstance(value, str) or not value or all(branch.node.get("format") != "password" for branch in branches):
        return value
    is_constant = any(
        branch.is_plain_enum and "format" not in branch.node for branch in branches if branch.accepts(value)
    )
    return value if is_constant else SECRET_MASK


def complete_input(adapter: InputAdapter, built: Any) -> Any:
    """Return `built` with its defaults, keyed by the schema's property names."""
    return unwrap_root_model(adapter.to_schema_names(adapter.get_hook_input(built)))
