"""Histories of Anthropic Messages and Bedrock Converse, in which calls and results are content blocks."""

import re
from abc import abstractmethod
from typing import Any

from toolwire.calls import ToolResult
from toolwire.media import File
from toolwire.providers.anthropic import SDK_KEYS, SERVER_CALL_TYPES, THINKING_TYPES, find_last_fallback
from toolwire.providers.bedrock import FILE_FORMATS, get_block_text, is_blank_block
from toolwire.providers.history.base import EMPTY_RESULT, HistoryFormat
from toolwire.providers.history.blocks import REMOVED, get_value, list_items, with_items, with_value, without_keys
from toolwire.providers.history.neutral import (
    Content,
    HistoryBlock,
    Link,
    format_json,
    format_loaded_tools,
    parse_file,
    parse_url,
)
from toolwire.providers.payload import Fields, as_string, get_type, view, views

_UNBOUND_MODELS = r"claude-([a-z]+-)?[34]"
_MEDIA_TYPES = {file_format: media_type for media_type, file_format in FILE_FORMATS.items()}


class _BlockHistory(HistoryFormat):
    blocks_key = "content"

    @abstractmethod
    def get_server_ids(self, block: Fields) -> tuple[Any, Any]:
        """Return the ID of the server call that an assistant's `block` is, and of the one that it continues."""

    @abstractmethod
    def is_bound_reasoning(self, block: Fields) -> bool: ...

    def clean_history(self, history: list[Any]) -> list[Any]:
        """Also remove server results without a call, and server calls without a result that the user has moved past."""
        cleaned = super().clean_history(history)
        blocks_by_index = {
            index: [(block, *map(as_string, self.get_server_ids(view(block)))) for block in self.list_blocks(message)]
            for index, message in enumerate(cleaned)
            if self.get_role(message) == "assistant"
        }
        entries = [entry for blocks in blocks_by_index.values() for entry in blocks]
        call_ids = {"", *(call_id for _, call_id, _ in entries)}
        answered_ids = {"", *(parent_id for _, _, parent_id in entries)}
        is_turn_open = True
        for index, message in reversed(list(enumerate(cleaned))):
            if index not in blocks_by_index:
                described = self.describe_blocks(view(message))
                is_turn_open &= message is REMOVED or (len(described) > 0 and all(described))
                continue
            blocks = []
            for block, call_id, parent_id in blocks_by_index[index]:
                lacks_result = not is_turn_open and call_id not in answered_ids
                lacks_call = parent_id not in call_ids and not self.provider.is_call(view(block))
                blocks.append(REMOVED if lacks_result or lacks_call else block)
            cleaned[index] = with_items(message, "content", blocks)
            is_turn_open = False
        return cleaned

    def remove_bound_reasoning(self, message: Any, first_block: int) -> Any:
        if re.search(_UNBOUND_MODELS, self.model):
            return message
        blocks = self.list_blocks(message)
        blocks[first_block:] = [block for block in blocks[first_block:] if not self.is_bound_reasoning(view(block))]
        return with_items(message, "content", blocks)


class AnthropicHistory(_BlockHistory):
    id_patterns = frozendict({"": r"[a-zA-Z0-9_-]+"})

    def describe_block(self, block: Fields) -> HistoryBlock | None:
        if get_type(block) == "tool_use":
            return HistoryBlock("call", ("id",), ("name",), ("input",) if self.provider.is_call(block) else ())
        if get_type(block) == "tool_result":
            return HistoryBlock("result", ("tool_use_id",), is_open_ended=block.get("status") == "running")
        return None

    def describe_blocks(self, message: Fields) -> list[HistoryBlock | None]:
        described = super().describe_blocks(message)
        for index in range(find_last_fallback(views(message.get("content")))):
            if declined := described[index]:  # A declined call needs no result.
                described[index] = declined._replace(is_open_ended=True)
        return described

    def get_server_ids(self, block: Fields) -> tuple[Any, Any]:
        if get_type(block) in SERVER_CALL_TYPES:
            return block.get("id"), None
        if get_type(block) == "tool_result":
            return None, None
        return None, block.get("tool_use_id") or get_value(block, ("caller", "tool_id"))

    def is_bound_reasoning(self, block: Fields) -> bool:
        return get_type(block) in THINKING_TYPES

    def parse_part(self, part: Fields) -> Content | None:
        source = view(part.get("source"))
        match get_type(part), get_type(source):
            case "text", _:
                return as_string(part.get("text"))
            case "image" | "document", "base64":
                return parse_file(part, source.get("data"), source.get("media_type"), part.get("title"))
            case "image" | "document" as part_type, "url":
                return parse_url(part, source.get("url"), is_image=part_type == "image")
            case "document", "text":
                data = as_string(source.get("data")).encode(errors="replace")
                return File(data, "text/plain", as_string(part.get("title")))
        return None

    def parse_result(self, block: Fields) -> tuple[list[Content], bool]:
        parts = views(block.get("content"))
        tools = [{"name": part.get("tool_name")} for part in parts if get_type(part) == "tool_reference"]
        is_error = bool(block.get("is_error")) or block.get("status") == "failed"
        if not tools:
            return self.parse_content(block.get("content")), is_error
        others = [part for part in parts if get_type(part) != "tool_reference"]
        return [format_loaded_tools(tools), *self.parse_content(others)], is_error

    def write_link(self, link: Link) -> Any:
        return {"type": "image" if link.is_image else "document", "source": {"type": "url", "url": link.url}}

    def write_result(self, call_block: Fields, result: ToolResult) -> Any:
        toolset_name = call_block.get("toolset_name")
        return self.provider.write_block(result) | ({"toolset_name": toolset_name} if toolset_name else {})

    def to_valid_name(self, name: str) -> str:
        return super().to_valid_name(name[:200])

    def clean_block(self, block: Any) -> Any:
        fields = view(block)
        match get_type(fields):
            case "text" if not as_string(fields.get("text")).strip():
                return REMOVED
            case "thinking" if "signature" in fields and not fields["signature"]:
                return REMOVED
            case "tool_reference" if self.is_tool_removed(fields.get("tool_name")):
                return REMOVED
            case "tool_addition" | "tool_removal" if get_type(view(fields.get("tool"))) == "tool_reference":
                return REMOVED if self.is_tool_removed(get_value(block, ("tool", "name"))) else block
            case "tool_search_tool_result":
                references = list_items(fields.get("content"), "tool_references")
                remaining = [reference for reference in references if self.clean_block(reference) is not REMOVED]
                if remaining != references:
                    return with_value(block, ("content", "tool_references"), remaining)
            case "tool_result":
                return self._clean_result(block)
        return without_keys(block, SDK_KEYS)

    def _clean_result(self, block: Any) -> Any:
        if view(block).get("content") is not None:
            block = self.encode_result_content(block, "content")
        cleaned = with_items(block, "content", [self.clean_block(part) for part in list_items(block, "content")])
        content = view(cleaned).get("content")
        is_error = view(block).get("is_error")
        if cleaned is REMOVED or (is_error and not content):
            return with_value(block, ("content",), EMPTY_RESULT)
        if is_error and any(get_type(part) != "text" for part in views(content)):  # An error can hold only text.
            content = [self.provider.media_format.to_text_part("The call failed."), *list_items(cleaned, "content")]
            return with_value(cleaned, ("content",), content) | {"is_error": False}
        return cleaned


class BedrockHistory(_BlockHistory):
    accepts_string_content = False
    alternates_roles = True
    validates_names = True
    # Claude rejects "." and ":", which Kimi's own IDs contain.
    id_patterns = frozendict({"kimi": r"[a-zA-Z0-9_.:-]{1,64}", "": r"[a-zA-Z0-9_-]{1,64}"})

    def describe_block(self, block: Fields) -> HistoryBlock | None:
        if "toolResult" in block:
            return HistoryBlock("result", ("toolResult", "toolUseId"))
        if "toolUse" in block and self.provider.is_call(block):
            return HistoryBlock("call", ("toolUse", "toolUseId"), ("toolUse", "name"), ("toolUse", "input"))
        return None

    def describe_blocks(self, message: Fields) -> list[HistoryBlock | None]:
        described = super().describe_blocks(message)
        if message.get("role") == "assistant":  # Results in an assistant message belong to server calls.
            return [block if block and block.role == "call" else None for block in described]
        return described

    def get_server_ids(self, block: Fields) -> tuple[Any, Any]:
        call_id = None if self.provider.is_call(block) else get_value(block, ("toolUse", "toolUseId"))
        return call_id, get_value(block, ("toolResult", "toolUseId"))

    def is_bound_reasoning(self, block: Fields) -> bool:
        reasoning = view(block.get("reasoningContent"))
        return "redactedContent" in reasoning or bool(get_value(reasoning, ("reasoningText", "signature")))

    def parse_part(self, part: Fields) -> Content | None:
        for key in ("image", "document", "video"):
            if body := view(part.get(key)):
                media_type = _MEDIA_TYPES.get((key, as_string(body.get("format"))))
                return parse_file(part, get_value(body, ("source", "bytes")), media_type, body.get("name"))
        return format_json(part["json"]) if "json" in part else get_block_text(part)

    def parse_result(self, block: Fields) -> tuple[list[Content], bool]:
        result = view(block["toolResult"])
        return self.parse_content(result.get("content")), result.get("status") == "error"

    def write_user_message(self, parts: list[Any]) -> Any:
        if not any(isinstance(part, str) for part in parts) and any("document" in part for part in parts):
            parts = ["See the attached document.", *parts]  # A document must come with text.
        return super().write_user_message(parts)

    def requires_preceding_user_message(self, message: Fields) -> bool:
        return message.get("role") == "assistant"

    def clean_block(self, block: Any) -> Any:
        fields = view(block)
        if is_blank_block(fields):
            return REMOVED
        if "toolResult" not in fields:
            return block
        parts = list_items(fields["toolResult"], "content")
        cleaned = [part for part in parts if not is_blank_block(view(part))] or [{"text": EMPTY_RESULT}]
        is_valid = cleaned == parts or "content" not in view(fields["toolResult"])
        return block if is_valid else with_value(block, ("toolResult", "content"), cleaned)
