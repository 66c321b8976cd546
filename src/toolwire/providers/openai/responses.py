"""The OpenAI Responses API."""

from collections.abc import Sequence
from typing import Any

from toolwire.calls import Stop, ToolCall, ToolResult
from toolwire.media import COMMON_IMAGE_TYPES, PDF, File
from toolwire.providers.base import ToolChoiceMode, function_fields
from toolwire.providers.finish_reasons import INCOMPLETE_ARGUMENTS, is_abnormal
from toolwire.providers.media import MediaFormat
from toolwire.providers.native_search import (
    CLIENT_SEARCH,
    DEFERRED,
    NativeSearch,
    get_loaded_tools,
    is_native_search,
    mark_native_search,
)
from toolwire.providers.openai.chat_completions import DIALECT, MEDIA_LIMITS, OpenAIProvider, get_custom_tool_fields
from toolwire.providers.payload import (
    Fields,
    are_content_blocks,
    as_string,
    get_error_message,
    get_type,
    is_json_object,
    to_plain,
    tool_call,
    view,
    views,
)
from toolwire.providers.replay import replay_block, replay_name, replay_text
from toolwire.providers.response import ParsedResponse
from toolwire.providers.streaming.accumulator import StreamAccumulator, StreamedCall
from toolwire.providers.streaming.deltas import merge_delta, to_index_key
from toolwire.schema.lowering.declaration import Declaration

_OTHER_CLIENT_CALLS = frozenset(
    {"custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call", "mcp_approval_request"}
)
MAX_REPLAYED_ARGUMENTS = 1_048_576  # The API generates longer arguments, but rejects them as input.
OUTPUT_ONLY_KEYS = ("parsed_arguments", "parsed", "created_by")
_AUDIO_TYPES = ("audio/wav", "audio/mpeg", "audio/mp4", "audio/m4a", "audio/webm", "audio/ogg")
_OFFICE_TYPE_PREFIXES = ("application/msword", "application/vnd.ms-", "application/vnd.openxmlformats-officedocument.")


class ResponsesAccumulator(StreamAccumulator):
    def init_state(self) -> None:
        self.final_fields: Fields = {}
        self.index_by_item_id: dict[str, Any] = {}
        self.has_emitted_text = False

    def feed(self, event: Fields) -> bool:
        event_type = get_type(event)
        item = view(event.get("item"))
        item_id = as_string(event.get("item_id") or item.get("id"))
        index = to_index_key(event.get("output_index"))
        if index is None:
            index = self.index_by_item_id.get(item_id, item_id)
        call = self.call_by_index.get(index)
        match event_type.removeprefix("response."):
            case "function_call_arguments.delta":
                self.add_arguments(call, event.get("delta"))
            case "function_call_arguments.done" if call:
                self.replace_arguments(call, event.get("arguments"))
            case "output_text.delta":
                self._feed_text(index, {"type": "output_text", "annotations": []}, "text", event.get("delta"))
            case "refusal.delta":
                self._feed_text(index, {"type": "refusal"}, "refusal", event.get("delta"))
            case "output_item.added":
                self.index_by_item_id[item_id] = index
                self._start_item(index, item)
            case "output_item.done":
                self._complete_item(index, item)
            case "created" | "in_progress":
                self.response_id = self.response_id or as_string(view(event.get("response")).get("id"))
            case "completed" | "incomplete" | "failed" | "cancelled" as status:
                self._complete_response(view(event.get("response")), status)
        return event_type.startswith("response.")

    def _feed_text(self, index: Any, empty_part: Fields, key: str, text: Any) -> None:
        if index not in self.block_by_index:
            self.add_block(index, {"type": "message", "role": "assistant"})
        message = self.block_by_index[index]
        if not isinstance(message.get("content"), list):
            message["content"] = []
        parts = message["content"]
        if not parts or get_type(view(parts[-1])) != empty_part["type"]:
            parts.append(empty_part)
        merge_delta(parts[-1], {key: as_string(text)})
        self.emit_text(text)
        self.has_emitted_text = True

    def _start_item(self, index: Any, item: Fields) -> None:
        if self.provider.is_call(item) and not (item.get("call_id") and item.get("name")):
            self.add_call(index, item)  # CallStarted is emitted once both are known.
        else:
            self.add_block(index, item)

    def _complete_item(self, index: Any, item: Fields) -> None:
        call = self.call_by_index.get(index)
        block = self.block_by_index.get(index)
        is_call = self.provider.is_call(item)
        if call and is_call and (not call.ended or call.wire_id == item.get("call_id")):
            call.block.clear()
            call.block.update(to_plain(item))
            self._complete_call(call, item)
        elif block and not call and not is_call and get_type(item) == get_type(block):
            block.clear()
            block.update(to_plain(item))
        else:
            self.finish_call(self.add_block(index, item))

    def _complete_call(self, call: StreamedCall, item: Fields) -> None:
        final = self.provider.to_call(item)
        call.wire_id = call.wire_id or final.id
        # Keep a namespaced name even if a later event omits the namespace.
        if final.name and not call.name.endswith(f".{final.name}"):
            call.name = final.name
        self.replace_arguments(call, item.get("arguments"))
        self.finish_call(call)

    def _complete_response(self, response: Fields, status: str) -> None:
        self.response_id = self.response_id or as_string(response.get("id"))
        self.final_fields = to_plain({key: response.get(key) for key in ("error", "incomplete_details", "model")})
        # The last event holds the complete response, but some servers omit its output.
        output = views(response.get("output"))
        call_items = [item for item in output if self.provider.is_call(item)]
        if output and self._matches_streamed_calls(call_items):
            for item in call_items[len(self.calls) :]:
                self.add_call(None, item)
            for call, item in zip(self.calls, call_items, strict=True):
                self._complete_call(call, item)
            self.blocks = to_plain(output)
            self.block_by_index.clear()
            self.call_by_index.clear()
        if not self.has_emitted_text:
            self.emit_text(_get_message_text(views(self.blocks), "text", "refusal"))
            self.has_emitted_text = True
        self.finish(as_string(response.get("status")) or status)

    def _matches_streamed_calls(self, call_items: list[Fields]) -> bool:
        if len(call_items) < len(self.calls):
            return False
        pairs = zip(self.calls, call_items, strict=False)
        return all(call.wire_id in (None, item.get("call_id")) for call, item in pairs)

    def build_response(self) -> Any:
        for call in self.calls:
            if call.block.get("status") == "in_progress":
                call.block["arguments"] = call.buffer
        return {**self.final_fields, "object": "response", "status": self.reason, "output": to_plain(self.blocks)}


class ResponsesMedia(MediaFormat):
    limits = MEDIA_LIMITS

    def to_text_part(self, text: str) -> Any:
        return {"type": "input_text", "text": text}

    def to_result_part(self, file: File, call: ToolCall) -> Any:
        if file.media_type in COMMON_IMAGE_TYPES:
            return {"type": "input_image", "image_url": file.data_url}
        if file.media_type in _AUDIO_TYPES and "takes_audio" in (call.provider_metadata or ()):
            return {"type": "input_audio", "audio_url": file.data_url}
        if file.media_type == PDF or (file.name and file.media_type.startswith(_OFFICE_TYPE_PREFIXES)):
            return {"type": "input_file", "filename": file.name or "file.pdf", "file_data": file.data_url}
        return None


class Responses(OpenAIProvider):
    dialect = DIALECT
    native_search = NativeSearch(search_fields=CLIENT_SEARCH, deferred_fields=DEFERRED)
    output_schema_key = "output_schema"
    accumulator = ResponsesAccumulator
    media_format = ResponsesMedia()

    def declare_one(self, tool: Declaration) -> Any:
        if self.is_custom_tool(tool.options):
            return get_custom_tool_fields(tool)
        fields = {"type": "function", **function_fields(tool, "parameters", schema_needed=True)}
        if fields["type"] == "tool_search":
            del fields["name"]
        else:  # Without the flag, the server defaults to strict mode and makes every parameter required.
            fields.setdefault("strict", tool.strict)
        return fields

    def choose_tools(self, tools: Sequence[Declaration], mode: ToolChoiceMode) -> Any:
        allowed = [{"type": tool.options.get("type", "function"), "name": tool.sent_name} for tool in tools]
        if len(tools) == 1 and mode == "required":
            return allowed[0]
        return {"type": "allowed_tools", "mode": mode, "tools": allowed}

    def is_call(self, block: Fields) -> bool:
        if block.get("type") != "function_call":
            return False
        # Gemini's Interactions API has the same type, with parsed arguments and no call_id.
        return "call_id" in block or not isinstance(block.get("arguments"), dict)

    def to_call(self, block: Fields) -> ToolCall:
        call = tool_call(block.get("call_id"), _get_qualified_name(block), block.get("arguments"))
        if block.get("status") in ("incomplete", "in_progress") and not is_json_object(call.raw_arguments):
            call.refusal = INCOMPLETE_ARGUMENTS
        caller = block.get("caller")
        if caller and get_type(view(caller)) != "direct":
            call.provider_metadata = {"caller": to_plain(caller)}
        return call

    def get_blocks(self, content: Any) -> list[Fields]:
        return views(content)

    def to_custom_call(self, block: Fields) -> ToolCall | None:
        if block.get("type") != "custom_tool_call":
            return None
        call = self.to_call(block)
        call.raw_arguments = to_plain(block.get("input"))
        call.provider_metadata = {**(call.provider_metadata or {}), "type": "custom_tool_call_output"}
        return call

    def to_search_call(self, block: Fields) -> ToolCall | None:
        if block.get("type") != "tool_search_call" or block.get("execution") != "client":
            return None
        call = self.to_call(block)
        mark_native_search(call)
        return call

    def accept_search(self, call: ToolCall) -> bool:
        return is_native_search(call)  # A `tool_search_call` can load tools, but a function call cannot.

    def read(self, response: Any) -> ParsedResponse | None:
        fields = view(response)
        is_bare = isinstance(response, list)
        items = views(response if is_bare else fields.get("output"))
        if is_bare and not are_content_blocks(items):
            return None
        if not is_bare and not isinstance(fields.get("output"), list) and fields.get("object") != "response":
            return None

        parsed = ParsedResponse(items, self.calls_in(items), _get_message_text(items, "text", "refusal"), "bare")
        self.add_model_metadata(parsed.calls, fields.get("model"))
        parsed.has_other_calls = len(_find_other_client_calls(items)) > 0
        if not is_bare:
            parsed.response_id = as_string(fields.get("id"))
            parsed.detail = as_string(fields.get("status"))
            parsed.finish_reason = self.ending(parsed.detail)

        awaits_client = parsed.calls or parsed.has_other_calls
        if refusal := _get_message_text(items, "refusal"):
            parsed.finish_reason = "refused"
            parsed.detail = refusal
        elif fields.get("error"):
            parsed.finish_reason = "failed"
            parsed.detail = get_error_message(fields["error"])
        elif parsed.finish_reason == "cut_off":
            parsed.detail = as_string(view(fields.get("incomplete_details")).get("reason")) or parsed.detail
            if parsed.detail == "content_filter":
                parsed.finish_reason = "refused"
        elif not awaits_client and not is_abnormal(parsed.finish_reason) and _has_trailing_program_output(items):
            parsed.finish_reason = "continue"
            parsed.detail = "the model has not yet answered its program's output"
        return parsed

    def with_text_calls(self, content: Any, text: str, count: int) -> Any:
        messages = [item for item in content if get_type(item) == "message"]
        items = [item for item in content if get_type(item) != "message"]
        if text:
            items.append({**messages[0], "content": [{"type": "output_text", "text": text, "annotations": []}]})
        return items + [{"type": "function_call"}] * count

    def replay(self, content: Any, calls: list[ToolCall], stop: Stop) -> list[Any]:
        # After an abnormal stop, client calls other than function calls get no result.
        unanswered = _find_other_client_calls(content) if is_abnormal(stop) else set()
        remaining_calls = iter(calls)
        items = []
        for index, item in enumerate(content):
            if self.is_call(item):
                items.append(_replay_call(item, next(remaining_calls)))
            elif index not in unanswered and (get_type(item) != "message" or views(item.get("content"))):
                items.append(_replay_other_item(item))
        while items and get_type(items[-1]) == "reasoning":  # The API rejects reasoning without a following item.
            items.pop()
        return items

    def write_block(self, result: ToolResult) -> Any:
        if is_native_search(result.call):
            tools = get_loaded_tools(result)
            return {"type": "tool_search_output", "call_id": result.call.id, "execution": "client", "tools": tools}
        output = self.media_format.to_content(result)
        block = {"type": "function_call_output", "call_id": result.call.id or "", "output": output}
        if result.call.provider_metadata:
            block |= replay_block(result.call.provider_metadata, omit=("takes_audio",))
        return block


def _get_qualified_name(call_item: Fields) -> Any:
    """Return `namespace.name` for a namespaced call, so that it cannot resolve to a top-level tool."""
    name = call_item.get("name")
    namespace = call_item.get("namespace")
    if not namespace or namespace == name:  # A deferred top-level function repeats its name there.
        return name
    return f"{namespace}.{name}"


def _get_message_text(items: list[Fields], *keys: str) -> str:
    """Concatenate the values of `keys` in the content parts of the message `items`."""
    texts = []
    for item in items:
        if item.get("type") == "message":
            texts += [as_string(part.get(key)) for part in views(item.get("content")) for key in keys]
    return "".join(texts)


def _find_other_client_calls(items: list[Fields]) -> set[int]:
    """Return the indexes of the client-side calls in `items` that are not function calls."""
    answered_ids = {as_string(item.get("call_id")) for item in items if get_type(item) == "shell_call_output"}
    indexes = set()
    for index, item in enumerate(items):
        item_type = get_type(item)
        is_local_shell = item_type == "shell_call" and as_string(item.get("call_id")) not in answered_ids
        if item_type in _OTHER_CLIENT_CALLS or is_local_shell or item.get("execution") == "client":
            indexes.add(index)
    return indexes


def _has_trailing_program_output(items: list[Fields]) -> bool:
    """Return whether no message follows the last program output, which the model reads in the next request."""
    for item in reversed(items):
        if get_type(item) == "program_output":
            return True
        if get_type(item) == "message" and item.get("phase") != "commentary":
            return False
    return False


def _replay_call(item: Fields, call: ToolCall) -> Fields:
    arguments = replay_text(call)
    if len(arguments) > MAX_REPLAYED_ARGUMENTS:
        arguments = "{}"
    name = call.name.removeprefix(f"{item['namespace']}.") if item.get("namespace") else call.name
    overrides = {"type": "function_call", "call_id": call.id, "name": replay_name(name), "arguments": arguments}
    return replay_block(item, overrides, OUTPUT_ONLY_KEYS)


def _replay_other_item(original: Fields) -> Fields:
    item = replay_block(original, omit=OUTPUT_ONLY_KEYS)
    if get_type(item) == "message":
        item["content"] = [replay_block(part, omit=OUTPUT_ONLY_KEYS) for part in views(original["content"])]
    elif get_type(item) == "code_interpreter_call":  # These are required, even when null.
        item.setdefault("code", None)
        item.setdefault("outputs", None)
    return item
