"""OpenAI Chat Completions, compatible servers, and the legacy `functions` format."""

from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any, ClassVar

from toolwire.calls import Stop, ToolCall, ToolResult
from toolwire.media import COMMON_IMAGE_TYPES, PDF, File
from toolwire.providers.base import Provider, ToolChoiceMode, function_fields
from toolwire.providers.finish_reasons import TOOL_CALL_REASONS, FinishReason, get_choice_finish_reason, is_abnormal
from toolwire.providers.media import MediaFormat, MediaLimits, get_decoded_size
from toolwire.providers.payload import Fields, as_string, get_error_message, get_text, to_plain, tool_call, view, views
from toolwire.providers.replay import replay_block, replay_name, replay_text
from toolwire.providers.response import ParsedResponse
from toolwire.schema.keywords import BOUNDS
from toolwire.schema.lowering.declaration import Declaration
from toolwire.schema.lowering.dialects import (
    ANCHORED_PATTERNS,
    IRREGULAR_PATTERNS,
    STRICT_FORMATS,
    STRICT_KEYWORDS,
    Dialect,
)
lazy from toolwire.providers.openai.chat_accumulator import ChatAccumulator, LegacyAccumulator

# llama.cpp serves this API too, and rejects a request if one pattern or bound cannot be compiled to a grammar.
DIALECT = Dialect(explicit_members=True, allowed_patterns=ANCHORED_PATTERNS, max_bound=2**63 - 2)
STRICT_DIALECT = DIALECT._replace(
    strict=True,
    all_required=True,
    keywords=STRICT_KEYWORDS | BOUNDS | {"maxItems"},
    formats=STRICT_FORMATS,
    refused_patterns=IRREGULAR_PATTERNS,
    max_depth=10,
    max_properties=5000,
    max_enum_values=1000,
    max_characters=120_000,
    max_long_enum_characters=15_000,
)

MEDIA_LIMITS = MediaLimits(
    max_count={"image": 500},
    max_size={"image": get_decoded_size(20 * 2**20) - 100},  # The limit includes the data URL prefix.
    max_total_size=get_decoded_size(50_000_000),
)

_MAX_CALLS_PER_MESSAGE = 128
_EXCLUDED_MESSAGE_KEYS = frozenset({"role", "tool_calls", "function_call", "audio", "parsed"})
_LEGACY_KEYS = frozenset({"name", "arguments"})
_EMPTY_VALUES: tuple[object, ...] = (None, "", [], {})
_AUDIO_MODEL_MARKERS = ("audio", "gpt-6.3-astra", "gemini", "omni", "voxtral")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3"}


class OpenAIProvider(Provider):
    """The behaviour that Chat Completions and the Responses API share."""

    strict_dialect: Dialect | None = STRICT_DIALECT
    tool_choices: ClassVar[Mapping[ToolChoiceMode, str]] = {"auto": "auto", "none": "none", "required": "required"}
    detects_truncation = True

    def is_custom_tool(self, options: Mapping[str, Any]) -> bool:
        return options.get("type") == "custom"

    def get_model_metadata(self, model: str) -> Fields | None:
        """Record that `model` is known to accept audio. Most models reject the whole request."""
        return {"takes_audio": True} if any(marker in model.lower() for marker in _AUDIO_MODEL_MARKERS) else None


class ChatMedia(MediaFormat):
    limits = MEDIA_LIMITS

    def to_user_part(self, file: File, call: ToolCall) -> Any:
        if file.media_type in COMMON_IMAGE_TYPES:
            return {"type": "image_url", "image_url": {"url": file.data_url}}
        if file.media_type == PDF:
            return {"type": "file", "file": {"filename": file.name or "file.pdf", "file_data": file.data_url}}
        if file.media_type in _AUDIO_FORMATS and "takes_audio" in (call.provider_metadata or ()):
            audio = {"data": file.base64, "format": _AUDIO_FORMATS[file.media_type]}
            return {"type": "input_audio", "input_audio": audio}
        return None


class Chat(OpenAIProvider):
    dialect = DIALECT._replace(max_tools=128)
    calls_key = "tool_calls"
    media_format = ChatMedia()

    @property
    def accumulator(self) -> type[ChatAccumulator]:
        return ChatAccumulator

    def declare_one(self, tool: Declaration) -> Any:
        if not self.is_custom_tool(tool.options):
            return {"type": "function", "function": function_fields(tool, "parameters", strict=True)}
        fields = get_custom_tool_fields(tool)
        nested = fields.pop("custom", {})  # The options may be nested as in the wire format.
        return {"type": fields.pop("type"), "custom": fields | nested}

    def choose_tools(self, tools: Sequence[Declaration], mode: ToolChoiceMode) -> Any:
        allowed = []
        for tool in tools:
            tool_type = tool.options.get("type", "function")
            allowed.append({"type": tool_type, tool_type: {"name": tool.sent_name}})
        if len(tools) == 1 and mode == "required":
            return allowed[0]
        return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": allowed}}

    def is_call(self, block: Fields) -> bool:
        block_type = block.get("type")
        return block_type == "function" or (not block_type and block.get("function") is not None)

    def is_standalone_call(self, block: Fields) -> bool:
        return block.get("type") == "function" or (self.is_call(block) and not _is_ollama_call(block))

    def to_call(self, block: Fields) -> ToolCall:
        function = block.get("function")
        if type(function) is not dict:
            function = view(function)
        return tool_call(block.get("id"), function.get("name"), function.get("arguments"))

    def get_blocks(self, content: Any) -> list[Fields]:
        return views(content.get("tool_calls"))

    def to_custom_call(self, block: Fields) -> ToolCall | None:
        if block.get("type") != "custom":
            return None
        custom = view(block.get("custom"))
        call = tool_call(block.get("id"), custom.get("name"), None)
        call.raw_arguments = to_plain(custom.get("input"))
        return call

    def _get_call_blocks(self, message: Fields) -> list[Fields] | None:
        """Return the call blocks of `message`, or None if it uses the other of `tool_calls` and `function_call`."""
        blocks = views(message.get("tool_calls"))
        return None if not blocks and get_legacy_call(message) else blocks

    def ending(self, reason: str) -> FinishReason:
        # Compatible servers use many nonstandard reasons for a normal finish.
        return self.endings.get(reason) or self.endings.get(reason.lower(), "unstated")

    def read(self, response: Any) -> ParsedResponse | None:
        fields = response if type(response) is dict else view(response)
        choices = fields.get("choices")
        if isinstance(choices, list) and fields.get("object") != "chat.completion.chunk":
            choice = view(choices[0]) if len(choices) == 1 else self._select_choice(fields)
        else:
            choice = fields if "finish_reason" in fields else {}
            if isinstance(response, list) and response and all(self.is_call(block) for block in views(response)):
                fields = {"role": "assistant", "tool_calls": response}
        is_bare = "message" not in choice
        if is_bare and (fields.get("role") != "assistant" or "stop_reason" in fields):
            return None

        message = fields if is_bare else view(choice["message"])
        blocks = self._get_call_blocks(message)
        if blocks is None or (is_bare and any(map(_is_ollama_call, blocks))):
            return None
        calls = self.calls_in(blocks)
        content = message.get("content")
        text, has_other_calls = get_text(content) if content else "", len(blocks) > len(calls)
        if is_bare:
            parsed = ParsedResponse(message, calls, text, "bare", None, None, has_other_calls)
        else:
            reason, response_id = get_choice_finish_reason(choice), as_string(fields.get("id"))
            parsed = ParsedResponse(message, calls, text, self.ending(reason), reason, response_id, has_other_calls)
            self.add_model_metadata(calls, fields.get("model"))

        if "refusal" in message and (refusal := message["refusal"]) and isinstance(refusal, str):
            parsed.text += refusal
            parsed.finish_reason = "refused"
            parsed.detail = refusal
        elif choice.get("error"):
            parsed.finish_reason = "failed"
            parsed.detail = get_error_message(choice["error"])
        return parsed

    def _select_choice(self, response: Fields) -> Fields:
        """Return the choice to parse from a `response` that has several choices, or none."""
        choices = views(response["choices"])
        if not choices:
            return {"message": {}, "error": response.get("error") or "no choices"}
        return self._merge_choices(choices) if _is_split_message(choices) else choices[0]

    def _merge_choices(self, choices: list[Fields]) -> Fields:
        messages = [view(choice.get("message")) for choice in choices]
        merged: Fields = {}
        for message in reversed(messages):
            merged |= {key: value for key, value in message.items() if value not in _EMPTY_VALUES}
        merged["content"] = "".join([get_text(message.get("content")) for message in messages])
        merged["tool_calls"] = [block for message in messages for block in views(message.get("tool_calls"))]
        for choice in choices:
            if choice.get("error") or is_abnormal(self.ending(get_choice_finish_reason(choice))):
                return {**choice, "message": merged}
        return {**choices[-1], "message": merged}

    def with_text_calls(self, content: Any, text: str, count: int) -> Any:
        return {**content, "content": text, "tool_calls": [{"type": "function"}] * count}

    def replay(self, content: Any, calls: list[ToolCall], stop: Stop) -> list[Any]:
        message: Fields = {"role": "assistant", "content": None}
        for key in content:
            # Some servers reject empty fields.
            if key not in _EXCLUDED_MESSAGE_KEYS and (value := content[key]) is not None and value not in _EMPTY_VALUES:
                message[key] = to_plain(value)
        if content.get("reasoning_content") == "":  # DeepSeek requires this field even when it is empty.
            message["reasoning_content"] = ""
        audio_id = "audio" in content and as_string(view(content["audio"]).get("id"))
        if audio_id:
            message["audio"] = {"id": audio_id}

        if replayed_calls := self._replay_calls(content, calls, stop):
            message[self.calls_key] = replayed_calls
            return [message]
        message["content"] = message["content"] or message.get("refusal")
        return [message] if message["content"] or audio_id else []

    def _replay_calls(self, message: Fields, calls: list[ToolCall], stop: Stop) -> Any:
        """Return the value of `calls_key` in the replayed message."""
        call_count = 0
        blocks = []
        for block in views(message.get("tool_calls")):
            if self.is_call(block):
                call = calls[call_count]
                call_count += 1
                function = _replay_function(block.get("function"), call)
                replayed = {"id": call.id, "type": "function", "function": function}
                if len(block) != 3 or "id" not in block or "type" not in block or "function" not in block:
                    replayed = replay_block(block, replayed, ("index", "custom"))  # Copy the other fields.
                blocks.append(replayed)
            elif not is_abnormal(stop):  # A custom call gets no result after an abnormal stop.
                blocks.append(replay_block(block, omit=("index",)))
        return blocks

    def write_block(self, result: ToolResult) -> Any:
        content = self.media_format.to_content(result) if result.media else result.text
        return {"role": "tool", "tool_call_id": result.call.id or "", "content": content}

    def write_turn(self, parsed: ParsedResponse, results: Sequence[ToolResult]) -> list[Any]:
        """Split a turn with too many calls for one message into several messages, each followed by its results."""
        replayed = self.get_replay_messages(parsed)
        if not replayed or len(replayed[0].get("tool_calls", ())) <= _MAX_CALLS_PER_MESSAGE:
            return replayed + self.write_results(results)
        messages = []
        for message in split_message(self, replayed[0]):
            call_ids = {block.get("id") for block in message["tool_calls"]}
            messages.append(message)
            messages += self.write_results([result for result in results if result.call.id in call_ids])
        return messages


class LegacyFunctions(Chat):
    calls_key = "function_call"
    strict_dialect = None
    tool_choices: ClassVar = {"auto": "auto", "none": "none"}

    @property
    def accumulator(self) -> type[ChatAccumulator]:
        return LegacyAccumulator

    def declare_one(self, tool: Declaration) -> Any:
        return function_fields(tool, "parameters")

    def is_custom_tool(self, options: Mapping[str, Any]) -> bool:
        return False

    def force_tool(self, tool: Declaration) -> Any:
        return {"name": tool.sent_name}

    choose_tools = Provider.choose_tools
    is_standalone_call = Provider.is_standalone_call

    def is_call(self, block: Fields) -> bool:
        return "name" in block and _LEGACY_KEYS.issuperset(block) and type(block.get("arguments")) is not dict

    def to_call(self, block: Fields) -> ToolCall:
        return tool_call(None, block.get("name"), block.get("arguments"))

    def calls_in(self, blocks: list[Fields]) -> list[ToolCall]:
        return [self.to_call(block) for block in blocks]

    def _get_call_blocks(self, message: Fields) -> list[Fields] | None:
        if call := get_legacy_call(message):
            return [call]
        return None if message.get("tool_calls") else []

    def with_text_calls(self, content: Any, text: str, count: int) -> Any:
        return {**content, "content": text} if count == 1 else None  # A message holds only one function_call.

    def _replay_calls(self, message: Fields, calls: list[ToolCall], stop: Stop) -> Any:
        return _replay_function(message.get("function_call"), calls[0]) if calls else None

    def write_block(self, result: ToolResult) -> Any:
        content = self.media_format.to_content(result)
        return {"role": "function", "name": replay_name(result.call.name), "content": content}


def _is_ollama_call(block: Fields) -> bool:
    """Compatible servers that send parsed arguments, as Ollama does, set `id` and no `function.index`."""
    function = view(block.get("function"))
    has_parsed_arguments = not block.get("type") and isinstance(function.get("arguments"), Mapping)
    return has_parsed_arguments and ("id" not in block or "index" in function)


def split_message(provider: Provider, message: Any) -> list[Any]:
    """Split `message` if it exceeds the limit on calls per message."""
    blocks = view(message).get("tool_calls")
    if not isinstance(blocks, list) or len(blocks) <= _MAX_CALLS_PER_MESSAGE:
        return [message]
    first = to_plain(message)
    later = {"role": "assistant", "content": None}
    if "reasoning_content" in first:  # DeepSeek requires it on every message with calls.
        later["reasoning_content"] = ""
    # Custom calls go last, because the application appends their results.
    blocks = sorted(first["tool_calls"], key=lambda block: not provider.is_call(view(block)))
    groups = [list(group) for group in batched(blocks, _MAX_CALLS_PER_MESSAGE, strict=False)]
    return [{**first, "tool_calls": groups[0]}] + [{**later, "tool_calls": group} for group in groups[1:]]


def get_custom_tool_fields(tool: Declaration) -> Fields:
    """Return the declaration fields of a custom tool, which takes free text and has no schemas."""
    fields = function_fields(tool._replace(parameters=None), "parameters")
    fields.pop("output_schema", None)
    return fields


def _is_split_message(choices: list[Fields]) -> bool:
    """Return whether a gateway split one message, with the text in the first choice and the calls in later ones.

    Real alternatives have an `index`, and finish with "tool_calls" only if they contain calls.
    """
    has_calls = [bool(view(choice.get("message")).get("tool_calls")) for choice in choices]
    if has_calls[0] or not any(has_calls):
        return False
    are_numbered = any(choice.get("index") for choice in choices)
    return choices[0].get("finish_reason") in TOOL_CALL_REASONS or not are_numbered


def get_legacy_call(message: Fields) -> Fields:
    call = view(message.get("function_call"))
    return call if call.get("name") or call.get("arguments") else {}  # Snowflake always sends an empty one.


def _replay_function(function: Any, call: ToolCall) -> Fields:
    overrides = {"name": replay_name(call.name), "arguments": replay_text(call)}
    if type(function) is dict and len(function) == 2 and "name" in function and "arguments" in function:
        return overrides
    return replay_block(function, overrides, ("parsed_arguments",))
