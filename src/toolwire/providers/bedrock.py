"""Amazon Bedrock's Converse API, in boto3's form: binary fields are bytes."""

import re
from base64 import b64decode
from binascii import crc32
from contextlib import suppress
from typing import Any, ClassVar

from toolwire.calls import Stop, ToolCall, ToolResult
from toolwire.media import COMMON_IMAGE_TYPES, PDF, File
from toolwire.providers.anthropic import DIALECT, STRICT_DIALECT
from toolwire.providers.base import Provider, function_fields
from toolwire.providers.finish_reasons import is_abnormal
from toolwire.providers.media import MediaFormat, MediaLimits, get_decoded_size
from toolwire.providers.payload import Fields, as_string, get_error_message, to_plain, tool_call, view, views
from toolwire.providers.replay import replay_block, replay_name, replay_object
from toolwire.providers.response import ParsedResponse
from toolwire.providers.streaming.accumulator import StreamAccumulator
from toolwire.providers.streaming.deltas import copy_delta, merge_delta, to_index_key
from toolwire.schema.lowering.declaration import Declaration

_BLOCK_KEYS = {"text", "toolUse", "toolResult", "reasoningContent", "citationsContent", "image"}
FILE_FORMATS = {
    **{media_type: ("image", media_type.removeprefix("image/")) for media_type in COMMON_IMAGE_TYPES},
    PDF: ("document", "pdf"),
    "text/csv": ("document", "csv"),
    "text/html": ("document", "html"),
    "text/markdown": ("document", "md"),
    "text/plain": ("document", "txt"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ("document", "docx"),
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ("document", "xlsx"),
    "video/mp4": ("video", "mp4"),
    "video/mpeg": ("video", "mpeg"),
    "video/quicktime": ("video", "mov"),
    "video/webm": ("video", "webm"),
    "video/x-matroska": ("video", "mkv"),
    "video/x-flv": ("video", "flv"),
    "video/x-ms-wmv": ("video", "wmv"),
    "video/3gpp": ("video", "three_gp"),
}
_MEDIA_LIMITS = MediaLimits(
    max_count={"image": 20, "document": 5},
    max_size={"image": 3_750_000, "document": 4_500_000, "video": get_decoded_size(25_000_000)},
    max_pixels=8000,
)


class BedrockAccumulator(StreamAccumulator):
    def feed(self, event: Fields) -> bool:
        name = next((key for key in event if key != "ResponseMetadata"), "")
        body = view(event.get(name))
        index = to_index_key(body.get("contentBlockIndex"))
        match name:
            case "contentBlockDelta":
                self._feed_delta(index, view(body.get("delta")))
            case "contentBlockStart":
                self.add_block(index, view(body.get("start")))
            case "contentBlockStop":
                self.finish_call(self.call_by_index.get(index))
            case "messageStop":
                self.finish(as_string(body.get("stopReason")))
            case str() if name.endswith("Exception"):
                self.fail(f"{name}: {get_error_message(body)}")
            case _:
                return name in ("messageStart", "metadata") and len(event) == 1
        return True

    def _feed_delta(self, index: Any, delta: Fields) -> None:
        if "toolUse" in delta and index in self.call_by_index:
            self.add_arguments(self.call_by_index[index], view(delta["toolUse"]).get("input"))
            return
        if index not in self.block_by_index or index in self.call_by_index:
            # Text and reasoning have no start event, and may share an index.
            index = (index, "reasoningContent" in delta)
            if index not in self.block_by_index:
                self.add_block(index, {})
        block = self.block_by_index[index]
        update = copy_delta(delta)
        self.emit_text(update.get("text"))
        if "toolUse" not in block:
            update.pop("toolUse", None)
        if "toolResult" in update:
            update["toolResult"] = {"content": update["toolResult"]}
        if "citation" in update:
            update["citations"] = [update.pop("citation")]
        reasoning = copy_delta(view(delta.get("reasoningContent")))
        if reasoning:
            redacted = _decode_binary(reasoning.pop("redactedContent", None))
            update["reasoningContent"] = {"reasoningText": reasoning or None, "redactedContent": redacted}
        merge_delta(block, update)

    def build_response(self) -> Any:
        blocks = to_plain(self.blocks)
        for block in blocks:
            if "citations" in block:
                cited = {"content": [{"text": block.pop("text", "")}], "citations": block.pop("citations")}
                block["citationsContent"] = cited
        return {"output": {"message": {"content": blocks}}, "stopReason": self.reason}


class BedrockMedia(MediaFormat):
    limits = _MEDIA_LIMITS

    def to_text_part(self, text: str) -> Any:
        return {"text": text}

    def to_result_part(self, file: File, call: ToolCall) -> Any:
        if file.media_type not in FILE_FORMATS:
            return None
        key, file_format = FILE_FORMATS[file.media_type]
        part = {"format": file_format, "source": {"bytes": file.data}}
        if key == "document":  # The name has a restricted character set, and must be unique in the conversation.
            words = re.findall(r"[a-zA-Z0-9-]+", file.name[:100]) or ["file"]
            checksum = crc32(file.data, crc32(ascii(call.id).encode()))
            part["name"] = f"{' '.join(words)} ({checksum:08x})"
        return {key: part}


class Bedrock(Provider):
    # The schema constraints depend on the model. Claude's are the strictest known.
    dialect = DIALECT
    strict_dialect = STRICT_DIALECT
    tool_choices: ClassVar = {"auto": {"auto": {}}, "required": {"any": {}}}
    accumulator = BedrockAccumulator
    requires_unique_ids = True
    groups_results = True
    media_format = BedrockMedia()

    def declare_one(self, tool: Declaration) -> Any:
        spec = function_fields(tool, "inputSchema", strict=True, schema_needed=True)
        spec["inputSchema"] = {"json": spec["inputSchema"]}
        return {"toolSpec": spec}

    def add_cache_marker(self, declared: list[Any]) -> None:
        declared.append({"cachePoint": {"type": "default"}})

    def force_tool(self, tool: Declaration) -> Any:
        return {"tool": {"name": tool.sent_name}}

    def is_call(self, block: Fields) -> bool:
        is_unwrapped = "toolUseId" in block and "name" in block
        tool_use = block if is_unwrapped else block.get("toolUse")
        return isinstance(tool_use, dict) and tool_use.get("type") in (None, "tool_use")

    def to_call(self, block: Fields) -> ToolCall:
        tool_use = view(block.get("toolUse", block))
        return tool_call(tool_use.get("toolUseId"), tool_use.get("name"), tool_use.get("input"))

    def read(self, response: Any) -> ParsedResponse | None:
        fields = view(response)
        output = view(fields.get("output"))
        is_response = "message" in output or ("stopReason" in fields and "output" in fields)
        message = view((output or fields).get("message", fields))
        blocks = views(response if isinstance(response, list) else message.get("content"))
        is_message = message.get("role") == "assistant" or isinstance(response, list)
        has_converse_blocks = blocks and all(len(block) == 1 and block.keys() < _BLOCK_KEYS for block in blocks)
        if not is_response and not (is_message and has_converse_blocks):
            return None

        calls = self.calls_in(blocks)
        text = "".join([get_block_text(block) for block in blocks])
        reason = as_string(fields.get("stopReason"))
        finish_reason = self.ending(reason)
        if not is_response:
            finish_reason = "bare"
        elif reason == "stop_sequence" and calls:
            finish_reason = "cut_off"
        return ParsedResponse(blocks, calls, text, finish_reason, reason, response_id="")

    def with_text_calls(self, content: Any, text: str, count: int) -> Any:
        blocks = [block for block in content if not get_block_text(block)]
        return [*blocks, self.media_format.to_text_part(text)] + [{"toolUse": {}}] * count

    def replay(self, content: Any, calls: list[ToolCall], stop: Stop) -> list[Any]:
        answered_ids = {as_string(view(block.get("toolResult")).get("toolUseId")) for block in content}
        remaining_calls = iter(calls)
        blocks = []
        for block in content:
            if self.is_call(block):
                blocks.append(_replay_call(next(remaining_calls)))
                continue
            server_call_id = as_string(view(block.get("toolUse")).get("toolUseId"))
            is_unanswered = "toolUse" in block and server_call_id not in answered_ids
            if not is_blank_block(block) and not (is_unanswered and is_abnormal(stop)):
                blocks.append(_replay_other_block(block))
        while blocks and not calls and "reasoningContent" in blocks[-1]:  # A turn must not end with reasoning.
            blocks.pop()
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def write_block(self, result: ToolResult) -> Any:
        # Always text, because the `json` values that a result may hold differ between models.
        status = "success" if result.status == "ok" else "error"
        content = [self.media_format.to_text_part(result.text), *self.media_format.to_result_parts(result)]
        return {"toolResult": {"toolUseId": result.call.id or "", "content": content, "status": status}}


def get_block_text(block: Fields) -> str:
    cited = views(view(block.get("citationsContent")).get("content"))
    return "".join([as_string(part.get("text")) for part in (block, *cited)])


def is_blank_block(block: Fields) -> bool:
    return not block or ("text" in block and not get_block_text(block).strip())


def _decode_binary(value: Any) -> Any:
    """Decode a binary field. In raw HTTP responses it is base64 text, which boto3 would encode again."""
    if isinstance(value, str):
        with suppress(ValueError):
            return b64decode(value, validate=True)
    return value


def _replay_call(call: ToolCall) -> Fields:
    tool_use = {"toolUseId": call.id, "name": replay_name(call.name), "input": replay_object(call.raw_arguments)}
    return {"toolUse": tool_use}


def _replay_other_block(original: Fields) -> Fields:
    block = replay_block(original)
    if server_call := view(block.get("toolUse")):
        server_call["input"] = replay_object(server_call.get("input"))

    reasoning = view(block.get("reasoningContent"))
    if reasoning.get("redactedContent") is not None:
        block["reasoningContent"] = {"redactedContent": _decode_binary(reasoning["redactedContent"])}
    elif reasoning:  # A stream may send only a signature.
        block["reasoningContent"] = {"reasoningText": {"text": ""} | view(reasoning.get("reasoningText"))}

    image_source = view(view(block.get("image")).get("source"))
    if "bytes" in image_source:
        image_source["bytes"] = _decode_binary(image_source["bytes"])
    return block
