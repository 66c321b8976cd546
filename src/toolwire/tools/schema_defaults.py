"""The defaults of a raw JSON Schema. They are not passed to the function, but the service behind it applies them."""

from copy import deepcopy
from typing import Any

from toolwire.schema.cursor import SchemaCursor
from toolwire.schema.flatten import NO_DEFAULT


def with_schema_defaults(cursor: SchemaCursor, value: Any) -> Any:
    """Return the valid `value` with the default of each omitted property, at any depth."""
    if not isinstance(value, dict | list):
        return value
    branches = cursor.get_matching_branches(value)

    def fill_member(key: str | int, item: Any) -> Any:
        if not isinstance(item, dict | list):
            return item
        return with_schema_defaults(cursor.get_member_in(branches, key), item)

    if isinstance(value, list):
        return [fill_member(index, item) for index, item in enumerate(value)]

    filled = {name: fill_member(name, item) for name, item in value.items()}
    if len(branches) == 1:  # Otherwise it is ambiguous which branch's defaults apply.
        for name, member in branches[0].properties.items():
            default = cursor.flattener.get_default(member.node)
            # Real schemas often have an invalid default, such as null for a string.
            if name not in value and default is not NO_DEFAULT and member.accepts(default):
                filled[name] = deepcopy(default)
    return filled
