"""Accumulate Chat Completions chunks. Compatible servers differ mainly in how they delimit calls."""

from typing import Any

from toolwire.errors import ProviderError
from toolwire.providers.finish_reasons import TOOL_CALL_REASONS, get_choice_finish_reason
from toolwire.providers.payload import (
    PLACEHOLDER_ID,
    Fields,
    as_string,
    get_error_message,
    get_text,
    get_type,
    is_json_object,
    to_plain,
    view,
)
from toolwire.providers.streaming.accumulator import StreamAccumulator, StreamedCall
from toolwire.providers.streaming.deltas import copy_delta, merge_delta, to_index_key

_NON_MESSAGE_KEYS = frozenset({"role", "index", "channel", "token_id"})
_FRAGMENT_FIELDS = frozenset({"index", "id", "type", "function"})
_HELPER_EVENTS = ("content.", "refusal.", "tool_calls.", "logprobs.")
_MAX_FAILED_PARSES = 64


class ChatAccumulator(StreamAccumulator):
    def init_state(self) -> None:
        self.message: Fields = {}
        self.call_by_wire_id: dict[str, StreamedCall] = {}
        self.call_with_repeated_name: StreamedCall | None = None
        self.failed_parse_count = 0
        self.has_end_marker = False
        self.other_choices: list[Fields] = []
        """Deltas of choices after the first, buffered in case they hold the first choice's calls."""
        self.is_split = False
        self.model: Any = None

    def feed(self, event: Fields) -> bool:
        choices = event.get("choices")
        if not isinstance(choices, list):
            return self._feed_other_event(event)
        self.response_id = self.response_id or as_string(event.get("id"))
        self.model = self.model or event.get("model")
        self.has_end_marker = bool(event.get("usage"))
        for choice in choices:
            fields = view(choice)
            if fields.get("index") and not self.is_split:
                if view(fields.get("delta")).get("tool_calls") or fields.get("finish_reason"):
                    self.other_choices.append(to_plain(fields))
            elif fields.get("delta") is None and fields.get("message") and not _is_chunk(event):
                return False  # This is a complete response, not a chunk.
            else:
                self._feed_choice(fields)
        return True

    def _feed_other_event(self, event: Fields) -> bool:
        if get_type(event) == "chunk":  # From the SDK's .stream() helper, whose other events repeat the chunks.
            return self.feed(view(event.get("chunk")))
        if event.get("usage"):
            self.has_end_marker = True
        return "choices" in event or get_type(event).startswith(_HELPER_EVENTS) or _is_chunk(event)

    def _feed_choice(self, choice: Fields) -> None:
        delta = view(choice.get("delta"))
        for key, value in delta.items():
            if value is None:
                continue
            if key == "tool_calls":
                self.feed_tool_calls(value)
            elif key == "function_call":
                self.feed_function_call(view(value), delta)
            elif key not in _NON_MESSAGE_KEYS:
                self._feed_message_field(key, value)
        if choice.get("error"):
            self.fail(get_error_message(choice["error"]))
        if choice.get("finish_reason") is not None:
            self._finish_choice(get_choice_finish_reason(choice))

    def _finish_choice(self, reason: str) -> None:
        if not reason:  # Snowflake only ever sends an empty reason.
            self.has_end_marker = True
            return
        if reason in TOOL_CALL_REASONS and not self.blocks and not self.is_split:
            self.is_split = True  # A gateway put the calls in other choices.
            for choice in self.other_choices:
                self._feed_choice(choice)
        if self.provider.ending(self.reason) in ("unstated", "done"):
            self.finish(reason)
        else:  # Some gateways send a generic "stop" after the real reason.
            self.finish(self.reason)

    def _feed_message_field(self, key: str, value: Any) -> None:
        if key in ("content", "refusal"):
            self.emit_text(get_text(value))
        if key == "content":
            value = self._normalize_content(value)
        merge_delta(self.message, copy_delta({key: value}))

    def _normalize_content(self, content: Any) -> Any:
        """Mistral and Databricks alternate between strings and lists of parts. After any list, store text as parts."""
        current = self.message.get("content")
        if isinstance(content, list) and type(current) is not list:
            self.message["content"] = _as_parts(current)
        elif isinstance(content, str) and type(current) is list:
            return _as_parts(content)
        return content

    def feed_function_call(self, function: Fields, delta: Fields) -> None:
        if function.get("name") and not delta.get("tool_calls"):
            raise ProviderError("This stream has a legacy function_call. Pass 'openai-functions' as the provider.")

    def feed_tool_calls(self, fragments: Any) -> None:
        if not isinstance(fragments, list):
            return
        for fragment in fragments:
            fields = view(fragment)
            index = fields.get("index")
            if type(index) is not int:
                index = to_index_key(index)
            function = fields.get("function")
            if (function is None or fields.get("type")) and self._feed_custom_fragment(index, fields):
                continue

            function = view(function)
            arguments = function.get("arguments")
            call = self.call_by_index.get(index)
            if call is None or fields.get("id") or function.get("name") or call is self.call_with_repeated_name:
                call = self._resolve_call(index, fields, arguments)
                if call is None:
                    continue
            self.call_by_index[None] = call  # A fragment with no index continues the latest call.
            if not _FRAGMENT_FIELDS.issuperset(fields):
                extra = {key: to_plain(value) for key, value in fields.items() if key not in _FRAGMENT_FIELDS}
                merge_delta(call.block, extra)
            if not call.id:
                self.emit_start_if_ready(call, arguments)
            self.add_arguments(call, arguments)

    def _feed_custom_fragment(self, index: Any, fragment: Fields) -> bool:
        """Process `fragment` if it starts or continues a custom call. Return False if it is part of a function call."""
        is_in_custom_call = index in self.block_by_index and index not in self.call_by_index and not fragment.get("id")
        if is_in_custom_call and fragment.get("function") is None:
            merge_delta(self.block_by_index[index], {"custom": copy_delta(view(fragment.get("custom")))})
        elif get_type(fragment) in ("", "function"):
            return False
        else:
            self.add_block(index, fragment)
        return True

    def _resolve_call(self, index: Any, fragment: Fields, arguments: Any) -> StreamedCall | None:
        """Return the existing or new call for `fragment`, or None if the fragment is empty."""
        header = self.provider.to_call(fragment)
        call_id = header.id if header.id and header.id != PLACEHOLDER_ID else ""
        name = header.name
        text = as_string(arguments)
        call = self._find_continued_call(index, call_id, name, text)
        if not (call or call_id or name or arguments):
            return None  # Some servers end the list with an empty entry.

        # Once a call has arguments, `name` cannot be a continuation of its name.
        if call and name and call.name and (call.size or call.parsed_arguments is not None):
            if name == call.name and call.size:
                self.call_with_repeated_name = call
            else:
                call = None

        # A repeated name starts another call only if new JSON follows complete JSON.
        if call and call is self.call_with_repeated_name and text.strip():
            self.call_with_repeated_name = None
            if text.lstrip().startswith("{") and self._is_complete(call):
                is_duplicate = str(call.buffer) in (text, "{}") or text == "{}"
                if not (call_id and is_duplicate):
                    call_id = call_id or call.wire_id or ""
                    name = call.name
                    call = None

        if call is None:
            call = self._start_call(index)
        self.call_by_index[index] = call
        if call_id and not call.wire_id:
            call.wire_id = call_id
            call.block["id"] = call_id
            self.call_by_wire_id[call_id] = call
        self.extend_name(call, name)
        return call

    def _find_continued_call(self, index: Any, call_id: str, name: str, text: str) -> StreamedCall | None:
        """Return the call that a fragment with this `index` and `call_id` continues, or None if it starts a call."""
        indexed_call = self.call_by_index.get(index)
        if call_id and indexed_call and indexed_call.wire_id == call_id:
            return indexed_call
        if call_id in self.call_by_wire_id and (indexed_call or not name):
            return self.call_by_wire_id[call_id]
        if indexed_call and not (call_id and indexed_call.wire_id):
            return indexed_call
        # A new ID or index starts a call, except that some servers assign one to every fragment of a call.
        latest = indexed_call
        if latest is None and not call_id:
            latest = self.call_by_index.get(None)
        if latest and text and not name and not self._is_complete(latest):
            return latest
        return None

    def _start_call(self, index: Any) -> StreamedCall:
        if self.calls:
            self.emit_call_started(self.calls[-1])  # IDs are allocated in call order.
        if self.provider.ending(self.reason) == "done":
            self.reason = ""  # An earlier finish reason does not show that this call is complete.
        return self.add_call(index, {"type": "function"})

    def extend_name(self, call: StreamedCall, name: str) -> None:
        if name != call.name and not (call.size and call.name):
            call.name += name

    def emit_start_if_ready(self, call: StreamedCall, arguments: Any) -> None:
        # CallStarted waits for arguments, because the name and the ID can arrive in separate fragments.
        if arguments and call.name:
            self.emit_call_started(call)

    def _is_complete(self, call: StreamedCall) -> bool:
        if not call.buffer or self.failed_parse_count > _MAX_FAILED_PARSES:  # The cap keeps the total time linear.
            return False
        last_chunk = call.buffer[-1].rstrip()
        if last_chunk and not last_chunk.endswith("}"):
            return False
        if is_json_object(str(call.buffer)):
            return True
        self.failed_parse_count += 1
        return False

    def is_interrupted(self) -> bool:
        # Some servers send no finish reason. Then usage marks a normal end, and each call is checked separately.
        # That check is impossible for a custom call, whose input is free text.
        has_custom_call = len(self.blocks) > len(self.calls)
        if self.finished or self.has_end_marker:
            return False
        return has_custom_call or not self.calls

    def build_response(self) -> Any:
        message = to_plain({**self.message, **self.get_call_fields()})
        return {"model": self.model, "choices": [{"message": message, "finish_reason": self.reason}]}

    def get_call_fields(self) -> Fields:
        return {"tool_calls": self.blocks}


class LegacyAccumulator(ChatAccumulator):
    def feed_tool_calls(self, fragments: Any) -> None:
        if fragments:
            raise ProviderError("This stream has tool_calls. Pass 'openai' as the provider.")

    def feed_function_call(self, function: Fields, delta: Fields) -> None:
        name = as_string(function.get("name"))
        arguments = function.get("arguments")
        if name or arguments:
            call = self.call_by_index.get(0) or self.add_call(0, {})
            self.extend_name(call, name)
            self.emit_start_if_ready(call, arguments)
            self.add_arguments(call, arguments)

    def get_call_fields(self) -> Fields:
        return {"function_call": {"arguments": "{}"}} if self.calls else {}


def _is_chunk(event: Fields) -> bool:
    return event.get("object") == "chat.completion.chunk"


def _as_parts(text: Any) -> list[Fields]:
    return [{"type": "text", "text": text}] if text else []
