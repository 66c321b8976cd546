"""A `StoredTurn` as JSON text.

The keys are the stored format, so a renamed field needs an entry in `_RENAMED_FIELDS`. A field that has its default
is omitted. A long text may be replaced by `{"part": id}`, where `id` is another row.
"""

import json
from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Any

from toolwire.errors import StoreError
from toolwire.pending.migrations import FORMAT, migrate_turn
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.storage.base import Row

_RENAMED_FIELDS = {
    "response": "reply",
    "write_tokens": "writes",
    "conversation_id": "conversation",
    "is_corrected": "corrected",
    "outer_call_id": "outer_call",
    "root_id": "root",
    "program_id": "program",
    "is_held": "held",
    "wire_call": "wire",
    "displayed_arguments": "shown",
    "is_edited": "edited",
    "original_arguments": "arguments_before_edit",
    "original_displayed_arguments": "shown_before_edit",
    "worker_id": "worker",
    "lease_expires_at": "lease_ends_at",
    "is_reserved": "reserved",
    "is_suspendable": "suspendable",
    "is_replayable": "replayable",
    "inner_turn_id": "inner_turn",
    "inner_turn_ids": "inner_turns",
}
_CALL_KEYS = {field.name: _RENAMED_FIELDS.get(field.name, field.name) for field in fields(StoredCall)}
_TURN_KEYS = {field.name: _RENAMED_FIELDS.get(field.name, field.name) for field in fields(StoredTurn)}
del _TURN_KEYS["calls"]
_TURN_FIELDS = {key: name for name, key in _TURN_KEYS.items()}
_CALL_FIELDS = {key: name for name, key in _CALL_KEYS.items()}
_TURN_DEFAULTS = {field.name: field.default for field in fields(StoredTurn)}
_CALL_DEFAULTS = {
    field.name: field.default if field.default_factory is MISSING else field.default_factory()
    for field in fields(StoredCall)
}

_MIN_PART_LENGTH = 1_000
_PART_KEYS = frozenset(
    ["reply", "metadata", "arguments", "shown", "arguments_before_edit", "shown_before_edit", "text", "value", "media"]
)
_encode_json = json.JSONEncoder(separators=(",", ":")).encode

type SavePart = Callable[[str], str]
"""Stores a long text, and returns the id of its row."""


def serialize_turn(turn: StoredTurn, serialized_calls: list[str], save_part: SavePart | None) -> str:
    data = {key: value for name, key in _TURN_KEYS.items() if (value := getattr(turn, name)) != _TURN_DEFAULTS[name]}
    data = {"format": FORMAT, **data}
    calls = [text for call in serialized_calls for text in (",", call)][1:]
    return "".join([_dump(data, save_part).removesuffix("}"), ',"calls":[', *calls, "]}"])  # One copy of long results.


def serialize_call(call: StoredCall, save_part: SavePart | None) -> str:
    data = {_CALL_KEYS[name]: value for name, value in vars(call).items() if value != _CALL_DEFAULTS[name]}
    return _dump(data, save_part)


def deserialize_turn(row: Row, load_part: Callable[[str], str]) -> StoredTurn:
    """Return the turn in `row`, in any released format. `load_part` returns the text of the part with an id."""
    try:
        data = json.loads(row.data)
        version = data.pop("format")
        if version not in range(1, FORMAT + 1):
            raise StoreError(f"The stored turn {row.id} has format {version!r}; this toolwire reads 1 to {FORMAT}.")
        if version > 1:
            for record in (data, *data["calls"]):
                for key in _PART_KEYS.intersection(record):
                    if isinstance(record[key], dict):
                        record[key] = load_part(record[key]["part"])
        migrate_turn(data, version)
        calls = [StoredCall(**{_CALL_FIELDS[key]: value for key, value in call.items()}) for call in data.pop("calls")]
        return StoredTurn(**{_TURN_FIELDS[key]: value for key, value in data.items()}, calls=calls)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise StoreError(f"The stored turn {row.id} is damaged.") from error


def _dump(data: dict[str, Any], save_part: SavePart | None) -> str:
    if save_part:
        for key in _PART_KEYS.intersection(data):
            if data[key] and len(data[key]) > _MIN_PART_LENGTH:
                data[key] = {"part": save_part(data[key])}
    return _encode_json(data)
