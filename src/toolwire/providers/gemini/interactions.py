"""Gemini's Interactions API."""

from collections.abc import Sequence
from typing import Any, ClassVar

from toolwire.calls import Stop, ToolCall, ToolResult
from toolwire.media import PDF, File
from toolwire.providers.base import Provider, ToolChoiceMode, function_fields
from toolwire.providers.finish_reasons import FINAL_ABNORMAL_STOPS
from toolwire.providers.gemini import media_support as gemini_media
from toolwire.providers.gemini.generate_content import DIALECT, KEYWORDS
from toolwire.providers.media import MediaFormat
from toolwire.providers.native_search import CLIENT_SEARCH, NativeSearch, get_loaded_tools
from toolwire.providers.payload import (
    Fields,
    are_content_blocks,
    as_string,
    get_error_message,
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

INPUT_STEPS = ("user_input", "system_input", "function_result")
_MEDIA_DELTA_TYPES = ("image", "audio", "video", "document")
_DOCUMENT_TYPES = (
    PDF,
    "text/csv",
    "application/msword",
    "application/vnd.ms-excel",
    "application/vnd.ms-powerpoint",
    "application/vnd.oasis.opendocument.presentation",
    "application/vnd.oasis.opendocument.spreadsheet",
    "application/vnd.oasis.opendocument.text",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.template",
)


class InteractionsAccumulator(StreamAccumulator):
    continuation_token: Any = None

    def feed(self, event: Fields) -> bool:
        event_type = as_string(event.get("event_type"))
        index = to_index_key(event.get("index"))
        interaction = view(event.get("interaction"))
        self.response_id = self.response_id or as_string(interaction.get("id"))
        token = interaction.get("continuation_token") or event.get("continuation_token")
        self.continuation_token = token or self.continuation_token
        match event_type:
            case "step.delta":
                self._feed_delta(index, _unwrap_unknown(event.get("delta")))
            case "step.start":
                self._start_step(index, _unwrap_unknown(event.get("step")))
            case "step.stop":
                self.finish_call(self.call_by_index.get(index))
            case "interaction.completed":
                self._complete(interaction)
            case "interaction.status_update" if event.get("status") not in (None, "in_progress", "queued"):
                self.finish(as_string(event["status"]))
            case "error":
                self.fail(get_error_message(event.get("error")))
        return bool(event_type)

    def _start_step(self, index: Any, step: Fields) -> None:
        if get_type(step) in INPUT_STEPS:
            self.drop_calls()
        self.add_block(index, step)
        self.emit_text(_get_output_text([step]))

    def _feed_delta(self, index: Any, delta: Fields) -> None:
        if index in self.call_by_index:
            self.add_arguments(self.call_by_index[index], delta.get("arguments"))
            merge_delta(self.block_by_index[index], {"signature": as_string(delta.get("signature")) or None})
            return
        delta_type = get_type(delta)
        if index not in self.block_by_index:
            self.add_block(index, {"type": "thought" if delta_type.startswith("thought") else "model_output"})
        step = self.block_by_index[index]
        update = {key: value for key, value in copy_delta(delta).items() if value is not None}

        if delta_type == "text" or delta_type in _MEDIA_DELTA_TYPES:
            self.emit_text(_get_output_text([{"type": get_type(step), "content": [update]}]))
            merge_delta(step, {"content": [update]})
        elif delta_type == "thought_summary":
            merge_delta(step, {"summary": [update["content"]] if "content" in update else []})
        else:
            update.pop("type", None)
            parts = views(step.get("content"))
            targets_last_part = parts and delta_type.endswith("annotation_delta")
            merge_delta(parts[-1] if targets_last_part else step, update)

    def _complete(self, interaction: Fields) -> None:
        if not self.blocks:
            for index, step in enumerate(views(interaction.get("steps"))):
                self._start_step(index, _unwrap_unknown(step))
        self.finish(as_string(interaction.get("status")) or "completed")

    def build_response(self) -> Any:
        return {"status": self.reason, "steps": to_plain(self.blocks), "continuation_token": self.continuation_token}


class InteractionsMedia(MediaFormat):
    limits = gemini_media.LIMITS

    def to_result_part(self, file: File, call: ToolCall) -> Any:
        if file.media_type in _DOCUMENT_TYPES:
            return {"type": "document", "mime_type": file.media_type, "data": file.base64}
        media_type = gemini_media.get_supported_media_type(file)
        if media_type and not media_type.startswith("audio/pcm"):
            return {"type": media_type.partition("/")[0], "mime_type": media_type, "data": file.base64}
        return None


class Interactions(Provider):
    dialect = DIALECT._replace(keywords=KEYWORDS)
    tool_choices: ClassVar = {"auto": "auto", "none": "none", "required": "any"}
    native_search = NativeSearch(search_fields=CLIENT_SEARCH)
    accumulator = InteractionsAccumulator
    media_format = InteractionsMedia()

    def declare_one(self, tool: Declaration) -> Any:
        return {"type": "function", **function_fields(tool, "parameters")}

    def choose_tools(self, tools: Sequence[Declaration], mode: ToolChoiceMode) -> Any:
        wire_mode = "any" if mode == "required" else "validated"
        return {"allowed_tools": {"mode": wire_mode, "tools": [tool.sent_name for tool in tools]}}

    def is_call(self, block: Fields) -> bool:
        # OpenAI's Responses API has the same type, with a call_id.
        return block.get("type") == "function_call" and "call_id" not in block

    def to_call(self, block: Fields) -> ToolCall:
        arguments = block.get("arguments")
        return tool_call(block.get("id"), block.get("name"), {} if arguments is None else arguments)

    def read(self, response: Any) -> ParsedResponse | None:
        fields = view(response)
        is_bare = isinstance(response, list)
        if not (is_bare or "steps" in fields or fields.get("object") == "interaction"):
            return None
        steps = [_unwrap_unknown(step) for step in views(response if is_bare else fields.get("steps"))]
        if is_bare and not are_content_blocks(steps):
            return None

        input_indexes = [index for index, step in enumerate(steps) if step.get("type") in INPUT_STEPS]
        steps = steps[max(input_indexes, default=-1) + 1 :]  # A stored interaction includes its input.
        parsed = ParsedResponse(steps, self.calls_in(steps), _get_output_text(steps), "bare")
        if is_bare:
            return parsed
        status = as_string(fields.get("status"))
        parsed.finish_reason = self.ending(status)
        parsed.detail = "; ".join([get_error_message(error) for error in views(fields.get("errors"))]) or status
        parsed.response_id = as_string(fields.get("id"))
        parsed.has_other_calls = status == "requires_action"
        if parsed.finish_reason == "continue":
            parsed.resume_token = as_string(fields.get("continuation_token")) or None
        return parsed

    def with_text_calls(self, content: Any, text: str, count: int) -> Any:
        steps = [step for step in content if not _get_output_text([step])]
        if text:
            steps.append({"type": "model_output", "content": [self.media_format.to_text_part(text)]})
        return steps + [{"type": "function_call"}] * count

    def replay(self, content: Any, calls: list[ToolCall], stop: Stop) -> list[Any]:
        answered_ids = {as_string(step.get("call_id")) for step in content}
        remaining_calls = iter(calls)
        steps = []
        for step in content:
            if self.is_call(step):
                call = next(remaining_calls)
                arguments = replay_object(call.raw_arguments)
                steps.append(replay_block(step, {"id": call.id, "name": call.name or UNNAMED, "arguments": arguments}))
                continue
            is_unanswered = get_type(step).endswith("_call") and as_string(step.get("id")) not in answered_ids
            if not is_empty_output(step) and not (is_unanswered and stop in FINAL_ABNORMAL_STOPS):
                steps.append(replay_block(step))
        return steps

    def write_block(self, result: ToolResult) -> Any:
        call = result.call
        block: Fields = {"type": "function_result", "call_id": call.id or "", "name": call.name or UNNAMED}
        block["result"] = get_loaded_tools(result) or self.media_format.to_content(result)
        if result.status != "ok":
            block["is_error"] = True
        return block


def is_empty_output(step: Fields) -> bool:
    return get_type(step) == "model_output" and not step.get("content")


def _unwrap_unknown(value: Any) -> Fields:
    """Return the fields of a step or a delta. The SDK wraps types that it has no class for."""
    fields = view(value)
    return view(fields.get("raw")) if fields.get("is_unknown") else fields


def _get_output_text(steps: list[Fields]) -> str:
    return "".join([get_text(step.get("content")) for step in steps if step.get("type") == "model_output"])
