"""Histories of the OpenAI Responses API."""

from typing import Any

from toolwire.calls import ToolResult
from toolwire.providers.history.base import HistoryFormat
from toolwire.providers.history.blocks import REMOVED, list_items, with_items, with_value, without_keys
from toolwire.providers.history.neutral import (
    CallExchange,
    Content,
    HistoryBlock,
    Link,
    Role,
    format_loaded_tools,
    parse_file,
    parse_url,
)
from toolwire.providers.native_search import CLIENT_SEARCH, mark_native_search
from toolwire.providers.openai.responses import MAX_REPLAYED_ARGUMENTS, OUTPUT_ONLY_KEYS
from toolwire.providers.payload import Fields, as_string, get_type, view
from toolwire.providers.replay import replay_object

_CALL_TYPES = ("function_call", "custom_tool_call", "apply_patch_call", "shell_call")


class ResponsesHistory(HistoryFormat):
    has_system_messages = True
    has_text_arguments = True
    validates_names = True
    id_patterns = frozendict({"": r".{1,64}"})

    def describe_block(self, block: Fields) -> HistoryBlock | None:
        block_type = get_type(block)
        if block_type in _CALL_TYPES or self.provider.to_search_call(block):
            arguments_path = ("arguments",) if block_type == "function_call" else ()
            is_async = bool(block.get("async") or block.get("async_"))
            return HistoryBlock("call", ("call_id",), ("name",), arguments_path, is_async)
        is_search_output = block_type == "tool_search_output" and block.get("execution") == "client"
        if is_search_output or block_type.removesuffix("_output") in _CALL_TYPES:
            return HistoryBlock("result", ("call_id",))
        return None

    def is_turn_continuation(self, first_call: Fields, message: Fields) -> bool:
        return message.get("role") in (None, "assistant")

    def get_role(self, message: Any) -> Role:
        return super().get_role(message) if view(message).get("role") or isinstance(message, str) else "assistant"

    def parse_message(self, message: Any) -> list[Content]:
        return super().parse_message(message) if view(message).get("role") else self.parse_content(message)

    def parse_part(self, part: Fields) -> Content | None:
        match get_type(part):
            case "input_text" | "output_text" | "refusal":
                return as_string(part.get("text") or part.get("refusal"))
            case "input_image" | "input_audio":
                return parse_url(part, part.get("image_url") or part.get("audio_url"), is_image="image_url" in part)
            case "input_file" if part.get("file_data"):
                return parse_file(part, part["file_data"], name=part.get("filename"))
            case "input_file":
                return parse_url(part, part.get("file_url"), is_image=False)
        return None

    def parse_result(self, block: Fields) -> tuple[list[Content], bool]:
        if get_type(block) == "tool_search_output":
            return [format_loaded_tools(list_items(block, "tools"))], False
        return self.parse_content(block.get("output")), False

    def write_link(self, link: Link) -> Any:
        if link.is_image:
            return {"type": "input_image", "image_url": link.url}
        return {"type": "input_file", "file_url": link.url}

    def write_user_message(self, parts: list[Any]) -> Any:
        message = super().write_user_message(parts)
        for part in message["content"]:
            if part["type"] == "input_image":
                part["detail"] = "auto"  # Required here, unlike in a result.
        return message

    def write_calls(self, text: str, exchanges: list[CallExchange]) -> list[Any]:
        items: list[Any] = [{"role": "assistant", "content": text}] if text else []
        for exchange in exchanges:
            call = exchange.call
            if exchange.kind == "search":
                item = {**CLIENT_SEARCH, "type": "tool_search_call", "arguments": replay_object(call.raw_arguments)}
            elif exchange.kind == "custom":
                item = {"type": "custom_tool_call", "name": call.name, "input": call.raw_arguments["input"]}
                call.provider_metadata = {**(call.provider_metadata or {}), "type": "custom_tool_call_output"}
            else:
                (item,) = self.provider.replay([{"type": "function_call"}], [call], "done")
            items.append(item | {"call_id": call.id})
        return items

    def write_result(self, call_block: Fields, result: ToolResult) -> Any:
        if get_type(call_block) == "tool_search_call":
            mark_native_search(result.call)
            return self.provider.write_block(result)
        block = self.provider.write_block(result)
        block["type"] = f"{get_type(call_block)}_output"
        if get_type(call_block) == "apply_patch_call":
            block["status"] = "failed"
        elif get_type(call_block) == "shell_call":
            block["output"] = [{"stdout": "", "stderr": result.text, "outcome": {"type": "timeout"}}]
        return block

    def clean_history(self, history: list[Any]) -> list[Any]:
        """Also remove each reasoning item that no model output follows."""
        cleaned = super().clean_history(history)
        precedes_output = False
        for index, item in reversed(list(enumerate(cleaned))):
            item_type = get_type(view(item))
            if item_type == "reasoning" and not precedes_output:
                cleaned[index] = REMOVED
            elif item_type != "reasoning":
                is_input = item is REMOVED or item_type.endswith(("call_output", "_response"))
                precedes_output = self.get_role(item) == "assistant" and not is_input
        if any(get_type(view(item)) == "reasoning" for item in cleaned):
            # The ID of an item refers to the reasoning before it, which a trimmed history may have lost.
            for index, item in enumerate(cleaned):
                if get_type(view(item)) == "reasoning" or self.get_role(item) != "assistant":
                    break
                cleaned[index] = without_keys(item, ["id"] if self.provider.is_call(view(item)) else [])
        return cleaned

    def clean_message(self, message: Any) -> Any:
        fields = view(message)
        if fields.get("role") == "assistant" and fields.get("content") in (None, []):
            return REMOVED
        null_keys = [key for key in ("status", "id") if key in fields and fields[key] is None]
        message = without_keys(message, [*OUTPUT_ONLY_KEYS, *null_keys])
        if get_type(fields) == "function_call" and len(as_string(fields.get("arguments"))) > MAX_REPLAYED_ARGUMENTS:
            return with_value(message, ("arguments",), "{}")
        if get_type(fields) in ("function_call_output", "custom_tool_call_output"):
            message = self.encode_result_content(message, "output")
        if get_type(fields) == "tool_search_output":
            tools = [tool for tool in list_items(message, "tools") if not self.is_removed_definition(tool)]
            return message if tools == list_items(message, "tools") else with_value(message, ("tools",), tools)
        parts = [without_keys(part, OUTPUT_ONLY_KEYS) for part in list_items(message, "content")]
        return self.remove_rejected_audio(with_items(message, "content", parts), "output")
