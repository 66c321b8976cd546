"""Ollama's native chat API."""

from typing import Any

from toolwire.calls import Stop, ToolCall, ToolResult
from toolwire.media import File
from toolwire.providers.base import Provider, function_fields
from toolwire.providers.call_ids import make_call_with_optional_id, write_call_id
from toolwire.providers.finish_reasons import FinishReason
from toolwire.providers.media import MediaFormat
from toolwire.providers.payload import Fields, as_string, to_plain, view, views
from toolwire.providers.replay import UNNAMED, replay_block, replay_object
from toolwire.providers.response import ParsedResponse
from toolwire.providers.streaming.accumulator import StreamAccumulator
from toolwire.providers.streaming.deltas import merge_delta
from toolwire.schema.lowering.declaration import Declaration
from toolwire.schema.lowering.dialects import Dialect


class OllamaAccumulator(StreamAccumulator):
    sends_complete_calls = True

    def init_state(self) -> None:
        self.message: Fields = {}

    def feed(self, event: Fields) -> bool:
        if not _is_response(event):
            return False
        message = view(event.get("message"))
        self.emit_text(message.get("content"))
        merge_delta(self.message, {key: message[key] for key in ("content", "thinking") if as_string(message.get(key))})
        for block in views(message.get("tool_calls")):
            self.finish_call(self.add_block(None, block))
        if event.get("done"):
            self.finish(as_string(event.get("done_reason")))
        return True

    def build_response(self) -> Any:
        message = to_plain({**self.message, "tool_calls": self.blocks})
        return {"message": message, "done": True, "done_reason": self.reason}


class OllamaMedia(MediaFormat):
    def to_result_part(self, file: File, call: ToolCall) -> Any:
        if file.media_type in ("image/png", "image/jpeg", "image/webp"):
            return file.base64
        return None


class Ollama(Provider):
    dialect = Dialect(tool_names=r"[a-zA-Z0-9_.-]{1,128}", refused_patterns=None, inline_refs=True, shallow=True)
    accumulator = OllamaAccumulator
    media_format = OllamaMedia()

    def declare_one(self, tool: Declaration) -> Any:
        return {"type": "function", "function": function_fields(tool, "parameters", schema_needed=True)}

    def is_call(self, block: Fields) -> bool:
        return block.get("function") is not None

    def is_standalone_call(self, block: Fields) -> bool:
        return self.is_call(block) and not _is_chat_completions_call(block)

    def to_call(self, block: Fields) -> ToolCall:
        function = view(block["function"])
        return make_call_with_optional_id(block.get("id"), function.get("name"), function.get("arguments"))

    def read(self, response: Any) -> ParsedResponse | None:
        fields = view(response)
        finish_reason: FinishReason
        if _is_response(fields) and fields.get("done") is not False:
            message = view(fields.get("message"))
            reason = as_string(fields.get("done_reason"))
            finish_reason = self.ending(reason or "stop")
        elif _is_message(fields):
            message = fields
            reason = ""
            finish_reason = "bare"
        else:
            return None
        blocks = views(message.get("tool_calls"))
        if finish_reason == "bare" and any(map(_is_chat_completions_call, blocks)):
            return None
        return ParsedResponse(message, self.calls_in(blocks), as_string(message.get("content")), finish_reason, reason)

    def with_text_calls(self, content: Any, text: str, count: int) -> Any:
        return {**content, "content": text, "tool_calls": [{"function": {}}] * count}

    def replay(self, content: Any, calls: list[ToolCall], stop: Stop) -> list[Any]:
        message: Fields = {"role": "assistant", "content": ""}
        for key, value in content.items():
            if value and key != "tool_calls":
                message[key] = to_plain(value)
        if calls:
            blocks = [block for block in views(content["tool_calls"]) if self.is_call(block)]
            message["tool_calls"] = [_replay_call(block, call) for block, call in zip(blocks, calls, strict=True)]
        elif not message["content"]:
            return []
        return [message]

    def write_block(self, result: ToolResult) -> Any:
        block: Fields = {"role": "tool", "content": result.text, "tool_name": result.call.name or UNNAMED}
        write_call_id(block, "tool_call_id", result.call)
        if images := self.media_format.to_result_parts(result):
            block["images"] = images
        return block


def _replay_call(block: Fields, call: ToolCall) -> Fields:
    overrides = {"name": call.name or UNNAMED, "arguments": replay_object(call.raw_arguments)}
    replayed = replay_block(block, {"function": replay_block(block["function"], overrides)})
    write_call_id(replayed, "id", call)
    return replayed


def _is_message(fields: Fields) -> bool:
    return fields.get("role") == "assistant" and not isinstance(fields.get("content"), list)


def _is_chat_completions_call(block: Fields) -> bool:
    return block.get("type") == "function" and isinstance(view(block.get("function")).get("arguments"), str)


def _is_response(fields: Fields) -> bool:
    return "done" in fields or (_is_message(view(fields.get("message"))) and "finish_reason" not in fields)
