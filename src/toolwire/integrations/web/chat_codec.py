"""Convert a `ChatState` to and from its stored JSON."""

import json
from dataclasses import fields
from typing import Any

from toolwire.integrations.web.chat_request import UserMessage
from toolwire.integrations.web.chat_state import ChatState, Exchange
from toolwire.integrations.web.steps import ChatCall, ChatStep

# A field is stored under its own name unless it is listed here. The stored keys must not change.
_KEYS_BY_FIELD = {
    "message_hash": "fingerprint",
    "history_index": "history_start",
    "open_turn_id": "open_turn",
    "provisional_index": "provisional_start",
    "was_suspended": "waited",
    "previous_ids": "earlier_ids",
}
_FIELDS_BY_KEY = {key: name for name, key in _KEYS_BY_FIELD.items()}
_NESTED_TYPES = {
    "exchanges": Exchange,
    "message": UserMessage,
    "steps": ChatStep,
    "running_step": ChatStep,
    "calls": ChatCall,
    "nested_calls": ChatCall,
}


def encode_chat_state(state: ChatState) -> str:
    return json.dumps(state, default=_encode_record, separators=(",", ":"))


def decode_chat_state(text: str) -> ChatState:
    return _decode_record(ChatState, json.loads(text))


def migrate_format_1(data: dict[str, Any]) -> ChatState:
    """Convert format 1, which stored only the last reply and hashes of the user messages."""
    state = ChatState(needs_model=data.get("needs_model", False), history_length=data.get("history_length", 0))
    for message_id, (history_index, message_hash) in data.get("asked", {}).items():
        state.exchanges.append(Exchange(message_id, message_hash, history_index))
    state.reply_steps.extend(_decode_record(ChatStep, step) for step in data.get("steps", []))
    if state.reply_steps:
        state.reply_steps[-1].open_turn_id = data["open_turn"]
    return state


def _encode_record(record: Any) -> dict[str, Any]:
    return {_KEYS_BY_FIELD.get(field.name, field.name): getattr(record, field.name) for field in fields(record)}


def _decode_record[T](record_type: type[T], data: dict[str, Any]) -> T:
    attributes = {}
    for key, value in data.items():
        if key in _NESTED_TYPES and isinstance(value, list):
            value = [_decode_record(_NESTED_TYPES[key], item) for item in value]
        elif key in _NESTED_TYPES and value is not None:
            value = _decode_record(_NESTED_TYPES[key], value)
        attributes[_FIELDS_BY_KEY.get(key, key)] = value
    return record_type(**attributes)
