"""Convert a response, a call and a result to their stored form. `loading.py` does the reverse."""

import json
from base64 import b64encode
from typing import Any

from pydantic_core import to_json

from toolwire._utils.ids import generate_token
from toolwire.calls import ToolResult
from toolwire.media import Image
from toolwire.pending.record import StoredCall
from toolwire.providers import ParsedResponse, Provider
from toolwire.tools.tool import Tool

dump_stored_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def dump_user_json(value: Any, parameter: str) -> str | None:
    """Return the application's `value` as JSON text, or None for None. Raises `TypeError`, naming `parameter`."""
    if value is None:
        return None
    try:
        return dump_stored_json(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{parameter}= must be JSON data: {error}") from error


def dump_response(provider: Provider, response: ParsedResponse) -> str:
    """Return the assistant's turn as JSON text. Bytes go under a random key, which no model can have written."""
    tag = f"bytes:{generate_token()}"
    messages = provider.get_replay_messages(response)
    data = {"text": response.text, "stop": response.finish_reason, "messages": messages, "stop_detail": response.detail}
    if response.container_id:
        data["container_id"] = response.container_id
    return json.dumps([tag, data], default=lambda value: {tag: b64encode(value).decode()}, separators=(",", ":"))


def create_stored_call(result: ToolResult, turn_id: str) -> StoredCall:
    """Return a new `StoredCall` with the name and the arguments of `result`."""
    arguments = result.arguments
    try:
        text = None if arguments is None else to_json(arguments).decode()
    except ValueError:  # The call has already been rejected for this.
        text = None
    return StoredCall(
        id=f"{turn_id}.{generate_token()}",
        name=result.name,
        wire_call={"id": result.call.id, "name": result.call.name, "echo": result.call.provider_metadata},
        idempotency_key=generate_token(),
        arguments=text,
        repairs=list(result.repairs),
    )


def save_result(call: StoredCall, result: ToolResult, tool: Tool | None = None) -> None:
    """Close `call` with `result`. The exception is not stored, because its message may contain private context."""
    call.close(result.status, result.text)
    call.is_json = result.is_json
    call.duration = call.duration if result.duration is None else result.duration
    if result.status == "ok":
        call.value = _dump_value(result, is_formatted=tool is not None and tool.format_result is not None)
    if result.nested_results:
        call.nested_results = dump_stored_json(list(map(serialize_nested_result, result.nested_results)))
    if result.media:
        files = [[isinstance(file, Image), file.base64, file.media_type, file.name] for file in result.media]
        call.media = dump_stored_json(files)
        call.max_size = result.max_size


def serialize_nested_result(result: ToolResult) -> list[Any]:
    """Return the result of a program's call as JSON data. The order of the items is a stored format."""
    return [result.call_id, result.name, result.arguments, result.status, result.text, result.is_json]


def _dump_value(result: ToolResult, is_formatted: bool) -> str | None:
    """Return the complete value as JSON text, or None if `result.text` already is that.

    What `format_result` removed is never stored, so a formatted result stores the formatted value.
    """
    if result.is_json:
        return None
    if isinstance(result.value, str) and not is_formatted:
        text = result.value
    elif result.full_json is not None:
        return result.full_json
    else:
        text = result.full_text or result.text
    return None if text == result.text else dump_stored_json(text)
