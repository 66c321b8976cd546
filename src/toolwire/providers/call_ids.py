"""Generate unique call IDs, and handle formats in which IDs are optional."""

import os
from base64 import b64encode
from contextlib import suppress
from typing import Any
lazy import hashlib

from pydantic_core import to_json

from toolwire.calls import ToolCall
from toolwire.providers.payload import Fields, tool_call


def allocate_id(
    call_id: str | None, used_ids: set[str], response_id: str | None, arguments: Any, *, globally_unique: bool
) -> str:
    """Return `call_id` if it is unused, otherwise a generated ID. Add the result to `used_ids`.

    A generated ID depends only on data known at the start of a call, so streamed and complete responses agree.

    Args:
        call_id: The ID that the provider sent, if any.
        used_ids: The IDs allocated so far.
        response_id: The seed that makes generated IDs differ between turns. If None, `arguments` is the seed.
        arguments: The call's arguments.
        globally_unique: Whether the ID must be unique in the conversation. Without any other ID, it is then random.
    """
    if globally_unique and not call_id and not response_id:
        response_id = os.urandom(8).hex()
    attempt = len(used_ids)
    while call_id is None or call_id in used_ids:
        seed = f"({attempt}, {call_id!a}, {response_id!a})".encode()
        if response_id is None:
            with suppress(ValueError):  # The arguments are not serializable, so the call will be rejected.
                seed += to_json(arguments)
        digest = b64encode(hashlib.sha256(seed).digest(), b"xX")
        call_id = digest[:9].decode()  # Mistral requires nine alphanumeric characters.
        attempt += 1
    used_ids.add(call_id)
    return call_id


def make_call_with_optional_id(call_id: Any, name: Any, arguments: Any) -> ToolCall:
    """Create a `ToolCall` for Gemini or Ollama, which may omit the ID and empty arguments."""
    call = tool_call(call_id, name, {} if arguments is None else arguments)
    if call.id is None:
        call.provider_metadata = {"has_id": False}
    return call


def write_call_id(block: Fields, key: str, call: ToolCall) -> None:
    """Set `block[key]` to the call's ID, unless the provider sent none. Such calls are paired by order."""
    if call.provider_metadata and "has_id" in call.provider_metadata:
        block.pop(key, None)
    else:
        block[key] = call.id
