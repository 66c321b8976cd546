"""The Anthropic Messages API."""

from collections.abc import Mapping
from contextlib import suppress
from time import time
from typing import Any, ClassVar
lazy from datetime import datetime

from toolwire.calls import Stop, ToolCall, ToolResult
from toolwire.media import COMMON_IMAGE_TYPES, PDF, File
from toolwire.providers.base import Provider, function_fields
from toolwire.providers.finish_reasons import FINAL_ABNORMAL_STOPS, NO_FINISH_REASON
from toolwire.providers.media import MediaFormat, MediaLimits, get_decoded_size
from toolwire.providers.native_search import DEFERRED, NativeSearch, get_loaded_tools
from toolwire.providers.payload import (
    Fields,
    are_content_blocks,
    as_string,
    get_text,
    get_type,
    to_plain,
    tool_call,
    view,
    views,
)
from toolwire.providers.replay import UNNAMED, replay_block, replay_object
from toolwire.providers.response import ParsedResponse
from toolwire.providers.streaming.accumulator import StreamAccumulator
from toolwire.providers.streaming.deltas import copy_delta, merge_delta, to_index_key
from toolwire.schema.lowering.declaration import Declaration
from toolwire.schema.lowering.dialects import IRREGULAR_PATTERNS, STRICT_FORMATS, STRICT_KEYWORDS, Dialect

DIALECT = Dialect(property_names=r"[a-zA-Z0-9_.-]{1,64}")
STRICT_DIALECT = DIALECT._replace(
    strict=True,
    recursion=False,
    keywords=STRICT_KEYWORDS | {"default"},
    formats=STRICT_FORMATS | {"uri"},
    refused_patterns=rf"{IRREGULAR_PATTERNS}|\\[bB]|\{{(?:\d*,)?\d{{3}}",
    max_min_items=1,
    max_strict_tools=20,
    max_optional_parameters=24,
    max_union_parameters=16,
)

_MEDIA_LIMITS = MediaLimits(
    max_count={"image": 100},
    max_size={"image": get_decoded_size(10 * 2**20)},
    max_total_size=get_decoded_size(31_000_000),  # The request size limit is 32 MB.
    max_pixels=8000,
    many_images_threshold=20,
    max_pixels_for_many_images=2000,
)
_CLOUD_MEDIA_LIMITS = _MEDIA_LIMITS._replace(max_size={"image": get_decoded_size(5 * 2**20)})
_CLOUD_CALL_ID_PREFIXES = ("toolu_bdrk_", "toolu_vrtx_")  # Amazon Bedrock and Google Cloud

SDK_KEYS = ("parsed_output",)
THINKING_TYPES = ("thinking", "redacted_thinking")
SERVER_CALL_TYPES = ("server_tool_use", "mcp_tool_use")
_INVALID_BEFORE_FALLBACK = (*THINKING_TYPES, "connector_text", "tool_use")
_CONTAINER_IDLE_SECONDS = 270  # The documented lifetime, for a message that does not state it.
_EVENT_PREFIXES = ("message_", "content_block_")
_HELPER_EVENTS = ("ping", "text", "input_json", "thinking", "signature", "citation", "compaction")

# The required names of built-in tools, by type or by type without its date suffix.
_BUILT_IN_NAMES = {
    "bash": "bash",
    "computer": "computer",
    "memory": "memory",
    "text_editor": "str_replace_based_edit_tool",
    "text_editor_20241022": "str_replace_editor",
    "text_editor_20250124": "str_replace_editor",
}


class AnthropicAccumulator(StreamAccumulator):
    uses_resumption = False
    stop_details: Any = None
    container: Any = None

    def feed(self, event: Fields) -> bool:
        event_type = get_type(event)
        index = to_index_key(event.get("index"))
        match event_type:
            case "content_block_delta":
                self._feed_delta(index, view(event.get("delta")))
            case "content_block_start":
                self._start_block(index, view(event.get("content_block")))
            case "content_block_stop":
                self._stop_block(index, incomplete=bool(event.get("incomplete")))
            case "message_start":
                self._start_message(view(event.get("message")))
            case "message_delta":
                delta = view(event.get("delta"))
                self.stop_details = delta.get("stop_details") or self.stop_details
                self.container = delta.get("container") or self.container
                if as_string(delta.get("stop_reason")):
                    self.finish(delta["stop_reason"])
            case "message_stop":
                self.finish("")
        return event_type.startswith(_EVENT_PREFIXES) or event_type in _HELPER_EVENTS

    def _start_message(self, message: Fields) -> None:
        self.response_id = as_string(message.get("id"))
        self.reason = as_string(message.get("stop_reason"))
        self.container = message.get("container")
        self.uses_resumption = message.get("incomplete_content") is not None
        for index, block in enumerate(views(message.get("content"))):  # Calls from code execution arrive here.
            self._start_block(index, block)

    def _start_block(self, index: Any, block: Fields) -> None:
        if get_type(block) == "fallback":
            for call in self.calls:
                call.block["input"] = replay_object(call.arguments)
            self.drop_calls()
        if self.provider.is_call(block) and not block.get("input"):
            block = {**block, "input": None}  # The `{}` here is only a placeholder.
        self.add_block(index, block)
        self.emit_text(get_text([block]))

    def _feed_delta(self, index: Any, delta: Fields) -> None:
        if index in self.call_by_index:
            self.add_arguments(self.call_by_index[index], delta.get("partial_json"))
            return
        if get_type(delta) == "text_delta":
            if index not in self.block_by_index:
                self.add_block(index, {"type": "text"})
            self.emit_text(delta.get("text"))
        update = {key: value for key, value in copy_delta(delta).items() if key not in ("type", "estimated_tokens")}
        if "citation" in update:
            update = {"citations": [update["citation"]]}
        merge_delta(self.block_by_index.get(index, {}), update)

    def _stop_block(self, index: Any, *, incomplete: bool) -> None:
        call = self.call_by_index.get(index)
        self.finish_call(call)
        if incomplete and self.blocks and self.blocks[-1] is self.block_by_index.get(index):
            self.blocks.pop()  # The non-streaming response omits it too.
            if self.calls and self.calls[-1] is call:
                self.calls.pop()

    def build_response(self) -> Any:
        blocks = to_plain(self.blocks)
        for block in blocks:
            if text := block.pop("partial_json", None):
                block["input"] = replay_object(text)
        message = {
            "role": "assistant",
            "content": blocks,
            "stop_reason": self.reason,
            "stop_details": self.stop_details,
            "container": self.container,
        }
        if self.uses_resumption:
            message["incomplete_content"] = []
        return message


class AnthropicMedia(MediaFormat):
    def get_limits(self, call: ToolCall) -> MediaLimits:
        if call.provider_metadata and "from_code" in call.provider_metadata:
            return MediaLimits(refusal="a call made from code can only return text")
        if call.id and call.id.startswith(_CLOUD_CALL_ID_PREFIXES):
            return _CLOUD_MEDIA_LIMITS
        return _MEDIA_LIMITS

    def to_result_part(self, file: File, call: ToolCall) -> Any:
        if file.is_text:
            source = {"type": "text", "media_type": "text/plain", "data": file.data.decode(errors="replace")}
        elif file.media_type == PDF or file.media_type in COMMON_IMAGE_TYPES:
            source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
        else:
            return None
        if file.media_type in COMMON_IMAGE_TYPES:
            return {"type": "image", "source": source}
        document: Fields = {"type": "document", "source": source}
        if file.name:
            document["title"] = file.name
        return document


class Anthropic(Provider):
    dialect = DIALECT
    strict_dialect = STRICT_DIALECT
    tool_choices: ClassVar = {"auto": {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}
    native_search = NativeSearch(deferred_fields=DEFERRED, declares_deferred_tools=True, max_deferred_tools=10_000)
    examples_key = "input_examples"
    accumulator = AnthropicAccumulator
    requires_unique_ids = True
    groups_results = True
    media_format = AnthropicMedia()

    def declare_one(self, tool: Declaration) -> Any:
        if tool.options.get("type") not in (None, "custom"):  # A built-in tool's schema is implicit.
            return {"name": tool.name, **tool.options}
        return function_fields(tool, "input_schema", strict=True, schema_needed=True)

    def get_fixed_name(self, options: Mapping[str, Any]) -> str | None:
        tool_type = as_string(options.get("type"))
        family = tool_type.rpartition("_")[0]
        return options.get("name") or _BUILT_IN_NAMES.get(tool_type) or _BUILT_IN_NAMES.get(family)

    def add_cache_marker(self, declared: list[Any]) -> None:
        loaded = [tool for tool in declared if not tool.get("defer_loading")]  # Deferred tools reject cache_control.
        if loaded:
            loaded[-1].setdefault("cache_control", {"type": "ephemeral"})

    def force_tool(self, tool: Declaration) -> Any:
        return {"type": "tool", "name": tool.sent_name}

    def is_call(self, block: Fields) -> bool:
        return block.get("type") == "tool_use" and not block.get("toolset_name")

    def to_call(self, block: Fields) -> ToolCall:
        call = tool_call(block.get("id"), block.get("name"), block.get("input"))
        caller = block.get("caller")
        if caller and get_type(view(caller)).startswith("code_execution"):
            call.provider_metadata = {"from_code": True, "expires_at": time() + _CONTAINER_IDLE_SECONDS}
        return call

    def read(self, response: Any) -> ParsedResponse | None:
        fields = view(response)
        blocks = _get_content_blocks(response, fields)
        if blocks is None:
            return None
        block_types = [block.get("type") for block in blocks]
        has_fallback = "fallback" in block_types
        served = blocks[find_last_fallback(blocks) :] if has_fallback else blocks
        # The resumption beta requires a declined model's blocks unchanged, and no results for its calls.
        if has_fallback and fields.get("incomplete_content") is None:
            blocks = _filter_declined_blocks(blocks[: -len(served)]) + served
        parsed = ParsedResponse(blocks, self.calls_in(served), "", "bare")
        parsed.discards_earlier_calls = has_fallback
        if block_types.count("tool_use") > len(parsed.calls):
            parsed.has_other_calls = any(map(_is_toolset_call, served))

        if container := fields.get("container"):
            _apply_container(parsed, to_plain(container))
        if stop_details := fields.get("stop_details"):
            parsed.resume_token = as_string(view(view(stop_details).get("resumption")).get("token")) or None
        if "text" in block_types:
            parsed.text = get_text(blocks)
            if not parsed.resume_token:  # A token is valid only for the unmodified content.
                parsed.content = _remove_blank_text(blocks)

        if "stop_reason" not in fields:
            return parsed
        parsed.response_id = as_string(fields.get("id"))
        parsed.detail = as_string(fields["stop_reason"])
        parsed.finish_reason = self.ending(parsed.detail)
        if fields["stop_reason"] is None:  # An SDK snapshot of an unfinished stream, whose input only looks complete.
            parsed.finish_reason = "cut_off"
            parsed.detail = NO_FINISH_REASON
        elif parsed.detail == "stop_sequence" and (parsed.calls or parsed.has_other_calls):
            parsed.finish_reason = "cut_off"
        elif parsed.finish_reason == "continue" and not parsed.resume_token and parsed.has_other_calls:
            parsed.content = [block for block in parsed.content if not _is_toolset_call(block)]
        return parsed

    def with_text_calls(self, content: Any, text: str, count: int) -> Any:
        blocks = [block for block in content if get_type(block) != "text"]
        if text:
            blocks.append(self.media_format.to_text_part(text))
        return blocks + [{"type": "tool_use"}] * count

    def replay(self, content: Any, calls: list[ToolCall], stop: Stop) -> list[Any]:
        was_stopped = stop in FINAL_ABNORMAL_STOPS
        answered_ids = _get_answered_server_calls(content) if was_stopped else None
        first_served = find_last_fallback(content)
        remaining_calls = iter(calls)
        blocks = []
        for index, block in enumerate(content):
            if index >= first_served and self.is_call(block):
                call = next(remaining_calls)
                arguments = replay_object(call.raw_arguments)
                overrides = {"type": "tool_use", "id": call.id, "name": call.name[:200] or UNNAMED, "input": arguments}
                blocks.append(replay_block(block, overrides, SDK_KEYS))
            elif answered_ids is None or not _is_unanswered(block, answered_ids):
                blocks.append(replay_block(block, omit=SDK_KEYS))
        if was_stopped and blocks and get_type(blocks[-1]) == "thinking" and not blocks[-1].get("signature"):
            blocks.pop()

        is_only_thinking = not calls and all(get_type(block) in THINKING_TYPES for block in blocks)
        if not blocks or (is_only_thinking and stop != "continue"):
            return []
        return [{"role": "assistant", "content": blocks}]

    def write_block(self, result: ToolResult) -> Any:
        block: Fields = {"type": "tool_result", "tool_use_id": result.call.id or "", "content": result.text}
        if result.status != "ok":
            block["is_error"] = True
        elif result.call.provider_metadata and (tools := get_loaded_tools(result)):
            block["content"] = [{"type": "tool_reference", "tool_name": tool.get("name")} for tool in tools]
        elif result.media:
            block["content"] = self.media_format.to_content(result)
        return block


def find_last_fallback(blocks: list[Fields]) -> int:
    """Return the index of the last fallback block, or 0. Earlier blocks are from models that declined."""
    return max([index for index, block in enumerate(blocks) if block.get("type") == "fallback"], default=0)


def _apply_container(parsed: ParsedResponse, container: Any) -> None:
    """Record the ID of `container`, and its expiry on each call that its program waits for."""
    parsed.container_id = as_string(view(container).get("id")) or None
    with suppress(ValueError):
        expires_at = datetime.fromisoformat(as_string(view(container).get("expires_at"))).timestamp()
        for call in parsed.calls:
            if call.provider_metadata and call.is_from_program:
                call.provider_metadata["expires_at"] = expires_at


def _get_content_blocks(response: Any, fields: Fields) -> list[Fields] | None:
    if isinstance(response, list):
        blocks = views(response)
        return blocks if are_content_blocks(blocks) else None
    content = fields.get("content")
    if isinstance(content, str) and fields.get("role") == "assistant":
        return [{"type": "text", "text": content}]
    if isinstance(content, list) and fields.get("role", "assistant") == "assistant":
        return views(content)
    return None


def _filter_declined_blocks(blocks: list[Fields]) -> list[Fields]:
    """Return the `blocks` of a declined model that the API accepts: text, and server calls that have a result."""
    blocks = [block for block in blocks if get_type(block) not in _INVALID_BEFORE_FALLBACK]
    answered_ids = _get_answered_server_calls(blocks)
    return [block for block in blocks if not _is_unanswered(block, answered_ids)]


def _remove_blank_text(blocks: list[Fields]) -> list[Fields]:
    """Remove blank text blocks, which the API rejects. Their whitespace is prepended to a following text block."""
    filtered: list[Fields] = []
    whitespace = ""
    for block in blocks:
        if block.get("type") != "text":
            filtered.append(block)
            whitespace = ""
        elif as_string(block.get("text")).strip():
            filtered.append({**block, "text": whitespace + block["text"]})
            whitespace = ""
        else:
            whitespace += as_string(block.get("text"))
    return filtered


def _is_toolset_call(block: Fields) -> bool:
    """Return whether `block` calls a member of a built-in toolset such as `computer`, which is never dispatched."""
    return block.get("type") == "tool_use" and bool(block.get("toolset_name"))


def _get_answered_server_calls(blocks: list[Fields]) -> set[str]:
    """Return the IDs of the server calls that have a result, or whose code is waiting for a client call."""
    answered_ids = {as_string(block.get("tool_use_id")) for block in blocks}
    callers = [view(block.get("caller")) for block in blocks if get_type(block) == "tool_use"]
    return answered_ids | {as_string(caller.get("tool_id")) for caller in callers}


def _is_unanswered(block: Fields, answered_ids: set[str]) -> bool:
    """Return whether `block` is a call that gets no result if the response stopped abnormally."""
    if get_type(block) in SERVER_CALL_TYPES:
        return as_string(block.get("id")) not in answered_ids
    return _is_toolset_call(block)
