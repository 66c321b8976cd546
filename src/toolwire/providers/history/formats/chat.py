"""Histories of Chat Completions, its legacy form, and Ollama, in which each result is a message."""

import re
from typing import Any

from toolwire.calls import ToolCall, ToolResult
from toolwire.media import File
from toolwire.providers.history.base import HistoryFormat
from toolwire.providers.history.blocks import REMOVED, get_value, list_items, with_items, with_value, without_keys
from toolwire.providers.history.formats.gemini import requires_signatures
from toolwire.providers.history.neutral import (
    PLACEHOLDER_SIGNATURE,
    CallExchange,
    Content,
    HistoryBlock,
    Link,
    Opaque,
    parse_file,
    parse_url,
)
from toolwire.providers.openai.chat_completions import get_legacy_call, split_message
from toolwire.providers.payload import Fields, as_string, get_type, view

_CONTENT_KEYS = ("content", "refusal", "images", "tool_calls", "function_call")
_FUNCTION_CALL = HistoryBlock("call", ("id",), ("function", "name"), ("function", "arguments"))
_MISTRAL_MODELS = r"(mi[sx]|code|dev|magi|mini|pix|vox)s?tral"
_SIGNATURE_PATH = ("extra_content", "google", "thought_signature")


class _MessageHistory(HistoryFormat):
    blocks_key = "tool_calls"
    has_system_messages = True

    def parse_message(self, message: Any) -> list[Content]:
        fields = view(message)
        if (get_legacy_call(fields) or fields.get("role") == "function") and not self.describe_block(fields):
            return [Opaque(message)]
        if fields.keys().isdisjoint(_CONTENT_KEYS):  # It is a string, or in another provider's format.
            return self.parse_content(message)
        images = [parse_file(image, view(image).get("value", image)) for image in list_items(message, "images")]
        text = self.parse_content(fields.get("content")) + self.parse_content(fields.get("refusal") or None)
        return [*text, *images, *map(Opaque, list_items(message, "tool_calls"))]

    def parse_part(self, part: Fields) -> Content | None:
        body = part.get(get_type(part))
        match get_type(part):
            case "text" | "refusal":
                return as_string(body)
            case "image_url":
                return parse_url(part, view(body).get("url", body), is_image=True)
            case "file":
                return parse_file(part, view(body).get("file_data"), name=view(body).get("filename"))
            case "input_audio":
                return parse_file(part, view(body).get("data"), f"audio/{view(body).get('format')}")
        return None

    def parse_result(self, block: Fields) -> tuple[list[Content], bool]:
        return self.parse_message(block), False


class ChatHistory(_MessageHistory):
    has_text_arguments = True
    validates_names = True
    id_patterns = frozendict({_MISTRAL_MODELS: r"[a-zA-Z0-9]{9}", "claude": r"[a-zA-Z0-9_-]{1,40}", "": r".{1,40}"})

    def describe_block(self, block: Fields) -> HistoryBlock | None:
        if block.get("role") == "tool":
            return HistoryBlock("result", ("tool_call_id",))
        if self.provider.is_call(block):
            return _FUNCTION_CALL
        return HistoryBlock("call", ("id",)) if block.get("type") == "custom" else None

    def write_link(self, link: Link) -> Any:
        return {"type": "image_url", "image_url": {"url": link.url}} if link.is_image else None

    def write_user_message(self, parts: list[Any]) -> Any:
        if len(parts) == 1 and isinstance(parts[0], str):  # Some chat templates take only a string.
            return {"role": "user", "content": parts[0]}
        return super().write_user_message(parts)

    def write_calls(self, text: str, exchanges: list[CallExchange]) -> list[Any]:
        messages = super().write_calls(text, exchanges)
        for index, exchange in enumerate(exchanges):
            if exchange.kind == "custom":
                custom = {"name": exchange.call.name, "input": exchange.call.raw_arguments["input"]}
                messages[0]["tool_calls"][index] = {"id": exchange.call.id, "type": "custom", "custom": custom}
        return messages

    def split_message(self, message: Any) -> list[Any]:
        return split_message(self.provider, message)

    def clean_message(self, message: Any) -> Any:
        fields = view(message)
        if fields.get("role") == "tool":
            message = self.encode_result_content(message, "content")
        if fields.get("role") != "assistant":
            return self.remove_rejected_audio(message, "content")
        calls = self.list_blocks(message)
        if not (calls or get_legacy_call(fields) or fields.get("content") or fields.get("audio")):
            return with_value(message, ("content",), fields["refusal"]) if fields.get("refusal") else REMOVED
        message = without_keys(message, ["parsed"] if calls else ["parsed", "tool_calls"])
        return with_items(message, "tool_calls", [self.clean_block(block) for block in calls])

    def clean_block(self, block: Any) -> Any:
        function = view(block).get("function")
        cleaned = without_keys(function, ["parsed_arguments"])
        if cleaned is not function:
            block = with_value(block, ("function",), cleaned)
        return with_value(block, ("type",), "function") if function and not get_type(view(block)) else block

    def sign_call(self, block: Any) -> Any:
        if "gemini" in self.model and requires_signatures(self.model) and not get_value(block, _SIGNATURE_PATH):
            return with_value(block, _SIGNATURE_PATH, PLACEHOLDER_SIGNATURE)
        return block

    def apply_model_rules(self, history: list[Any]) -> list[Any]:
        is_mistral = re.search(_MISTRAL_MODELS, self.model)
        messages: list[Any] = []
        for message in history:
            fields = view(message)
            follows_result = messages and view(messages[-1]).get("role") == "tool"
            if is_mistral and follows_result and fields.get("role") not in ("tool", "assistant"):
                messages.append({"role": "assistant", "content": "OK"})
            if "deepseek" in self.model and fields.get("tool_calls") and fields.get("reasoning_content") is None:
                message = with_value(message, ("reasoning_content",), "")
            messages.append(message)
        return messages

    def remove_bound_reasoning(self, message: Any, first_block: int) -> Any:
        """Remove Claude's thinking, which litellm passes through."""
        if not view(message).get("thinking_blocks"):
            return message
        return without_keys(with_value(message, ("role",), "assistant"), ["thinking_blocks"])


class LegacyHistory(ChatHistory):
    id_patterns = frozendict()

    def describe_block(self, block: Fields) -> HistoryBlock | None:
        if block.get("role") == "function":
            return HistoryBlock("result", (), ("name",))
        if get_legacy_call(block):
            return HistoryBlock("call", (), ("function_call", "name"), ("function_call", "arguments"))
        return None

    def write_turn(self, text: str, exchanges: list[CallExchange], results: list[ToolResult]) -> list[Any]:
        """Write each call as a turn, because a message holds only one."""
        messages = [] if exchanges else self.provider.replay({"content": text}, [], "done")
        for exchange, result in zip(exchanges, results, strict=True):
            messages += super().write_turn("" if messages else text, [exchange], [result])
        return messages


class OllamaHistory(_MessageHistory):
    def describe_block(self, block: Fields) -> HistoryBlock | None:
        if block.get("role") == "tool":
            return HistoryBlock("result", ("tool_call_id",), ("tool_name",))
        return _FUNCTION_CALL if self.provider.is_call(block) else None

    def write_file(self, file: File, call: ToolCall) -> Any:
        return {"image": file.base64}

    def write_user_message(self, parts: list[Any]) -> Any:
        message: Fields = {"role": "user", "content": "\n\n".join(part for part in parts if isinstance(part, str))}
        images = [part["image"] for part in parts if not isinstance(part, str)]
        return message | {"images": images} if images else message

    def clean_message(self, message: Any) -> Any:
        return message
