"""Gemini's generateContent API. Input is camelCase or the SDK's snake_case, and output is camelCase."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

from pydantic.alias_generators import to_snake

from toolwire.calls import Stop, ToolCall, ToolResult
from toolwire.media import PDF, File
from toolwire.providers.base import Provider, ToolChoiceMode, function_fields
from toolwire.providers.call_ids import make_call_with_optional_id, write_call_id
from toolwire.providers.finish_reasons import INCOMPLETE_ARGUMENTS
from toolwire.providers.gemini import media_support as gemini_media
from toolwire.providers.gemini.path_writer import PathWriter
from toolwire.providers.media import MediaFormat
from toolwire.providers.payload import Fields, as_string, to_plain, view, views
from toolwire.providers.replay import UNNAMED, replay_block, replay_object
from toolwire.providers.response import ParsedResponse
from toolwire.providers.streaming.accumulator import StreamAccumulator, StreamedCall
from toolwire.providers.streaming.deltas import merge_delta
from toolwire.schema.lowering.declaration import Declaration
from toolwire.schema.lowering.dialects import (
    IRREGULAR_PATTERNS,
    SIZE_KEYWORDS,
    STRICT_KEYWORDS,
    STRUCTURE_KEYWORDS,
    Dialect,
)
from toolwire.schema.names import LEGAL_PROPERTY_NAME

KEYWORDS = STRICT_KEYWORDS | {"default", "minimum", "maximum", "maxItems", "oneOf", "prefixItems"}
DIALECT = Dialect(
    tool_names=r"[a-zA-Z_][a-zA-Z0-9_.-]{0,63}",
    max_tools=512,
    keywords=KEYWORDS | SIZE_KEYWORDS | {"uniqueItems"},
    declare_required=True,
    escapable_loops=True,
)
_OPENAPI_RULES = {"default", "minimum", "maximum", "minItems", "maxItems", "pattern", "format"}
OPENAPI_DIALECT = DIALECT._replace(
    openapi=True,
    inline_refs=True,
    property_names=LEGAL_PROPERTY_NAME,
    keywords=STRUCTURE_KEYWORDS | SIZE_KEYWORDS | _OPENAPI_RULES,
    formats=frozenset({"date-time"}),
    refused_patterns=IRREGULAR_PATTERNS,
    max_depth=32,
)

_RESULT_MEDIA_TYPES = ("image/png", "image/jpeg", "image/webp", PDF)
_INTERACTIONS_ONLY_TYPES = ("image/gif", "image/bmp", "image/tiff")
CALL_KEYS = ("functionCall", "function_call")
RESULT_KEYS = ("functionResponse", "function_response")
_FREE_FORM_KEYS = ("args", "response", "partMetadata")
_RESPONSE_KEYS = frozenset({"candidates", "promptFeedback", "prompt_feedback", "usageMetadata", "usage_metadata"})
_NON_PART_KEYS = _RESPONSE_KEYS | {"type", "role", "choices", "event_type", "done", "messageStart"}
_RETAINED_CHUNK_KEYS = ("modelVersion", "model_version", "promptFeedback", "prompt_feedback")
PRE_GEMINI_3_PREFIXES = ("gemini-1.", "gemini-2.")
_to_snake_case = cache(to_snake)


class GeminiAccumulator(StreamAccumulator):
    sends_complete_calls = True

    def init_state(self) -> None:
        self.response_fields: Fields = {}
        self.last_candidate: Fields = {}
        self.open_call: StreamedCall | None = None
        """A call whose arguments Vertex is still streaming."""
        self.path_writer = PathWriter(self.limits.max_depth)

    def feed(self, event: Fields) -> bool:
        if _RESPONSE_KEYS.isdisjoint(event):
            return False
        self.response_fields |= {key: event[key] for key in _RETAINED_CHUNK_KEYS if event.get(key)}
        self.response_id = self.response_id or as_string(get_field(event, "responseId"))
        for candidate in views(event.get("candidates")):
            if candidate.get("index"):
                continue
            for part in views(view(candidate.get("content")).get("parts")):
                if self.provider.is_call(part):
                    self._feed_call(part)
                else:
                    self._feed_part(part)
            if reason := _get_finish_reason(candidate):
                self.last_candidate = candidate
                self.finish(reason)
        return True

    def _feed_part(self, part: Fields) -> None:
        part = _to_wire_format({key: value if key == "text" else to_plain(value) for key, value in part.items()})
        self.emit_text(_get_parts_text([part]))
        if self.blocks and _is_text_continuation(self.blocks[-1], part):
            merge_delta(self.blocks[-1], part)
        elif part != {"text": ""}:
            self.blocks.append(part)

    def _feed_call(self, part: Fields) -> None:
        """Process a call part. It is complete, unless Vertex streams its arguments as JSON path updates."""
        function = _get_function_call(part)
        updates = views(get_field(function, "partialArgs"))
        will_continue = get_field(function, "willContinue")
        call = self.open_call
        if call is None or function.get("name"):
            self.finish_call(call)
            self.open_call = None
            call = self.add_call(None, part)
            self.emit_call_started(call)
            if not updates and not will_continue:
                self.finish_call(call)
                return
            self.open_call = call
            self.path_writer = PathWriter(self.limits.max_depth)

        if signature := get_field(part, "thoughtSignature"):
            call.block["thoughtSignature"] = signature
        self._feed_updates(call, updates)
        if not will_continue:
            self.add_arguments(call, self.path_writer.close())
            self.add_arguments(call, function.get("args"))
            call.block.pop("function_call", None)
            call.block["functionCall"] = {"id": call.wire_id, "name": call.name}
            self.open_call = None
            self.finish_call(call)

    def _feed_updates(self, call: StreamedCall, updates: list[Fields]) -> None:
        for update in updates:
            if call.refusal:
                return
            try:
                self.add_arguments(call, self.path_writer.write(_to_wire_format(update)))
            except ValueError as error:
                call.reject(f"This call did not run: {error}.")

    def build_response(self) -> Any:
        candidate = {**self.last_candidate, "content": {"parts": to_plain(self.blocks)}}
        return {**self.response_fields, "candidates": [candidate]}


class GeminiMedia(MediaFormat):
    limits = gemini_media.LIMITS

    def to_text_part(self, text: str) -> Any:
        return {"text": text}

    def to_user_message(self, parts: list[Any]) -> Any:
        return {"role": "user", "parts": parts}

    def to_result_part(self, file: File, call: ToolCall) -> Any:
        if file.media_type not in _RESULT_MEDIA_TYPES or "takes_media" in (call.provider_metadata or ()):
            return None
        return self.to_user_part(file, call)

    def to_user_part(self, file: File, call: ToolCall) -> Any:
        media_type = PDF if file.media_type == PDF else gemini_media.get_supported_media_type(file)
        if media_type and media_type not in _INTERACTIONS_ONLY_TYPES:
            return {"inlineData": {"mimeType": media_type, "data": file.base64}}
        return None


class Gemini(Provider):
    dialect = DIALECT
    schema_key = "parametersJsonSchema"
    tool_choices: ClassVar = {
        "auto": {"functionCallingConfig": {"mode": "AUTO"}},
        "none": {"functionCallingConfig": {"mode": "NONE"}},
        "required": {"functionCallingConfig": {"mode": "ANY"}},
    }
    output_schema_key: ClassVar[str | None] = "responseJsonSchema"
    accumulator = GeminiAccumulator
    groups_results = True
    media_format = GeminiMedia()

    def group_tools(self, declared: list[Any]) -> list[Any]:
        return [{"functionDeclarations": declared}] if declared else []

    def declare_one(self, tool: Declaration) -> Any:
        return function_fields(tool, self.schema_key)

    def choose_tools(self, tools: Sequence[Declaration], mode: ToolChoiceMode) -> Any:
        wire_mode = "ANY" if mode == "required" else "VALIDATED"  # AUTO does not accept function names.
        names = [tool.sent_name for tool in tools]
        return {"functionCallingConfig": {"mode": wire_mode, "allowedFunctionNames": names}}

    def is_call(self, block: Fields) -> bool:
        if "role" in block:  # A Chat Completions message can have a `function_call` too.
            return False
        return block.get("functionCall") is not None or block.get("function_call") is not None or _is_unwrapped(block)

    def to_call(self, block: Fields) -> ToolCall:
        function = _get_function_call(block)
        call = make_call_with_optional_id(function.get("id"), function.get("name"), function.get("args"))
        if get_field(function, "willContinue") or views(get_field(function, "partialArgs")):
            call.refusal = INCOMPLETE_ARGUMENTS
        return call

    def read(self, response: Any) -> ParsedResponse | None:
        fields = view(response)
        candidate = _get_candidate(response)
        if candidate is None:
            return None
        parts = views(view(candidate.get("content")).get("parts"))
        parsed = ParsedResponse(parts, self.calls_in(parts), _get_parts_text(parts), "bare")
        parsed.response_id = as_string(get_field(fields, "responseId")) or None
        reason = _get_finish_reason(candidate)
        if reason or "candidates" in fields:
            parsed.finish_reason = self.ending(reason)
        finish_message = as_string(get_field(candidate, "finishMessage"))
        parsed.detail = f"{reason}: {finish_message}" if finish_message else reason

        feedback = view(get_field(fields, "promptFeedback"))
        block_reason = as_string(to_plain(get_field(feedback, "blockReason")))
        if block_reason and parsed.finish_reason != "done":
            parsed.finish_reason = "refused"
            parsed.detail = block_reason
        if parsed.finish_reason == "continue":
            token = get_field(candidate, "continuationToken")
            parsed.resume_token = as_string(_to_wire_format(token)) or None

        self.add_model_metadata(parsed.calls, get_field(fields, "modelVersion"))
        return parsed

    def get_model_metadata(self, model: str) -> Fields | None:
        return {"takes_media": False} if model.removeprefix("models/").startswith(PRE_GEMINI_3_PREFIXES) else None

    def with_text_calls(self, content: Any, text: str, count: int) -> Any:
        parts = [{**part, "text": ""} if _get_parts_text([part]) else part for part in content]  # Keep signatures.
        return [*parts, self.media_format.to_text_part(text)] + [{"functionCall": {}}] * count

    def replay(self, content: Any, calls: list[ToolCall], stop: Stop) -> list[Any]:
        remaining_calls = iter(calls)
        parts = []
        for original in content:
            if self.is_call(original):
                parts.append(_replay_call(original, next(remaining_calls)))
            elif not is_empty_part(part := _to_wire_format(to_plain(original))):
                parts.append(part)
        return [{"role": "model", "parts": parts}] if parts else []

    def write_block(self, result: ToolResult) -> Any:
        if result.status != "ok":
            response = {"error": result.text}
        else:  # Gemini would resolve a "$ref" key as a reference to a media part.
            response = {"output": result.text if '"$ref"' in result.text else result.data}
        body: Fields = {"name": result.call.name or UNNAMED, "response": response}
        write_call_id(body, "id", result.call)
        if parts := self.media_format.to_result_parts(result):
            body["parts"] = parts
        return {"functionResponse": body}


class GeminiOpenApi(Gemini):
    """The generateContent API with schemas in the older OpenAPI format."""

    dialect = OPENAPI_DIALECT
    schema_key = "parameters"
    output_schema_key = None


def _get_candidate(response: Any) -> Fields | None:
    """Return the first candidate of `response`, or wrap a content or a list of parts as a candidate."""
    fields = view(response)
    if not _RESPONSE_KEYS.isdisjoint(fields):
        candidates = views(fields.get("candidates"))
        return candidates[0] if candidates else {}
    if isinstance(response, list) and all(part and _NON_PART_KEYS.isdisjoint(part) for part in views(response)):
        return {"content": {"parts": response}}
    if "parts" in fields and fields.get("role") in (None, "model"):
        return {"content": fields}
    if "parts" in view(fields.get("content")):
        return fields
    return None


def _is_unwrapped(block: Fields) -> bool:
    """Return whether `block` is a call without its enclosing part, as in the SDK's `response.function_calls`."""
    return "args" in block and "name" in block and "type" not in block


def _get_function_call(part: Fields) -> Fields:
    for key in CALL_KEYS:
        if part.get(key) is not None:
            return view(part[key])
    return part


def get_field(fields: Fields, wire_key: str) -> Any:
    """Return the field `wire_key`, in its camelCase or snake_case spelling."""
    return fields.get(wire_key) or fields.get(_to_snake_case(wire_key))


def is_empty_part(part: Fields) -> bool:
    return not any(value for key, value in part.items() if key != "thought")


def _get_finish_reason(candidate: Fields) -> str:
    reason = as_string(to_plain(get_field(candidate, "finishReason")))
    return "" if reason == "FINISH_REASON_UNSPECIFIED" else reason


def _get_parts_text(parts: list[Fields]) -> str:
    return "".join([as_string(part.get("text")) for part in parts if not part.get("thought")])


def _is_text_continuation(last: Fields, part: Fields) -> bool:
    """Return whether `part` continues the text of `last`. Merging a signed part would invalidate its signature."""
    if last.get("text") is None or "text" not in part:
        return False
    if "thoughtSignature" in last or "thoughtSignature" in part:
        return False
    return bool(last.get("thought")) == bool(part.get("thought"))


def _replay_call(part: Fields, call: ToolCall) -> Fields:
    function = {"name": call.name or UNNAMED, "args": replay_object(call.raw_arguments)}
    write_call_id(function, "id", call)
    if _is_unwrapped(part):
        return {"functionCall": function}
    return {"functionCall": function, **_to_wire_format(replay_block(part, omit=CALL_KEYS))}


def _to_wire_format(value: Any) -> Any:
    """Convert `value` to camelCase keys, base64 for bytes, and no nulls. Free-form fields are unchanged."""
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, list):
        return [_to_wire_format(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {}
    for key, item in value.items():
        if item is not None:
            first_word, *other_words = key.split("_")
            wire_key = first_word + "".join([word.capitalize() for word in other_words])
            fields[wire_key] = item if wire_key in _FREE_FORM_KEYS else _to_wire_format(item)
    return fields
