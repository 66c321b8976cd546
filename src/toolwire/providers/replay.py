"""Copy the assistant's turn from a response, in a form that the provider accepts in the next request."""

import re
from collections.abc import Container
from typing import Any

from pydantic_core import to_json

from toolwire.argument_text import parse_argument_text
from toolwire.calls import ToolCall
from toolwire.errors import InvalidArguments
from toolwire.providers.payload import Fields, is_json_object, to_plain, view

UNNAMED = "unnamed"
"""The placeholder for a missing tool name, which every provider rejects."""

# The SDKs rename these fields, because their names are reserved by Python or pydantic.
_WIRE_NAMES = {"async_": "async", "filter_": "filter", "from_": "from", "schema_": "schema"}
# These fields hold model or user data, whose keys must not be renamed.
_FREE_FORM_KEYS = frozenset(
    {"input", "arguments", "args", "parameters", "input_schema", "output_schema", "schema", "metadata", "attributes"}
)
_INVALID_NAME_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")


def replay_block(block: Any, overrides: Fields | None = None, omit: Container[str] = ()) -> Fields:
    """Copy the server's fields of `block`, such as a signature, without nulls or fields added by an SDK.

    Args:
        block: A wire dict or an SDK object.
        overrides: Fields that replace the block's own. This dict is extended and returned.
        omit: The keys to omit.
    """
    copied = {} if overrides is None else overrides
    fields = block if type(block) is dict else view(block)
    for key in fields:
        if key not in copied and fields[key] is not None and key not in omit:
            copied |= _with_wire_names({key: to_plain(fields[key])})
    return copied


def _with_wire_names(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_wire_names(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {}
    for key, item in value.items():
        if key in _WIRE_NAMES and item is None:
            continue
        wire_name = _WIRE_NAMES.get(key, key)
        renamed[wire_name] = item if wire_name in _FREE_FORM_KEYS else _with_wire_names(item)
    return renamed


def replay_object(arguments: Any) -> Fields:
    """Return `arguments` as a dict, repaired if that is unambiguous. Otherwise return an empty dict."""
    if isinstance(arguments, str):
        try:
            arguments = parse_argument_text(arguments)[0]
        except InvalidArguments:
            return {}
    return to_plain(arguments) if isinstance(arguments, dict) else {}


def replay_text(call: ToolCall) -> str:
    """Return the arguments of `call` as JSON text, unchanged if they were a valid JSON object."""
    arguments = call.raw_arguments
    if call.arguments_are_json or is_json_object(arguments, allow_inf_nan=False):
        return arguments if type(arguments) is str else str(arguments)
    return to_json(replay_object(arguments)).decode()


def replay_name(name: str) -> str:
    """Sanitize `name` for OpenAI and Bedrock, which validate names in the history even if their model wrote them."""
    if name.isascii() and name.isidentifier() and len(name) <= 64:
        return name
    return _INVALID_NAME_CHARACTER.sub("_", name[:64]) or UNNAMED
