"""Parse a history into the neutral form, and write the neutral form for a provider."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from toolwire.calls import SEARCH_TOOLS, ToolCall, ToolResult
from toolwire.media import File
from toolwire.providers.call_ids import allocate_id
from toolwire.providers.history.base import HistoryFormat
from toolwire.providers.history.blocks import get_value
from toolwire.providers.history.neutral import CallExchange, Content, Link, Message, Opaque, format_json
from toolwire.providers.history.omissions import find_dropped_fields
from toolwire.providers.history.pairing import HistoryEntry, find_turns
from toolwire.providers.history.repair import UNKNOWN_OUTCOME
from toolwire.providers.media.media_filter import MediaFilter
from toolwire.providers.native_search import mark_native_search
from toolwire.providers.payload import view


@dataclass(frozen=True, slots=True)
class Omission:
    """A part of a history that has no form in the target's format."""

    index: int
    """The index of its message in the source."""
    value: Any
    """The source's own block, a field as `{key: value}`, a `File`, or the URL of a linked file."""


@dataclass(slots=True)
class ConvertedHistory:
    """The result of `convert_history`."""

    messages: list[Any] = field(default_factory=list)
    system: str | None = None
    """The system text, if the target takes it outside its messages."""
    omitted: list[Omission] = field(default_factory=list)


def parse_history(source: HistoryFormat, history: list[Any]) -> list[Message]:
    """Return `history` in the neutral form. Consecutive assistant messages are merged, and results join their calls."""
    turns, results = find_turns(source, history)
    exchanges: dict[int, list[CallExchange]] = {}
    consumed: set[tuple[int, int]] = set()
    for call in (call for turn in turns for call in turn.calls):
        if exchange := _parse_exchange(source, call):
            exchanges.setdefault(call.location.message, []).append(exchange)
            consumed |= {(entry.location.message, id(entry.block)) for entry in (call, *call.results[-1:])}

    result_indexes = {result.location.message for result in results if result.location.block is None}
    messages: list[Message] = []
    for index, original in enumerate(history):
        role = "user" if index in result_indexes else source.get_role(original)
        if not messages or not messages[-1].role == role == "assistant":
            messages.append(Message(role))
        messages[-1].exchanges += exchanges.get(index, [])
        parts: list[Content] = [Opaque(original)] if index in result_indexes else source.parse_message(original)
        earlier_parts = (part for _, part in reversed(messages[-1].content))
        if any(isinstance(part, str) for part in parts) and any(isinstance(part, str) for part in earlier_parts):
            parts.insert(0, source.message_separator)
        for part in parts:
            if not (isinstance(part, Opaque) and (index, id(part.block)) in consumed):
                messages[-1].content.append((index, part))
    return messages


def _parse_exchange(source: HistoryFormat, entry: HistoryEntry) -> CallExchange | None:
    """Return the call in `entry` with its last result, or None if only its own provider has such a call."""
    block = view(entry.block)
    if entry.info.is_open_ended and not entry.results:
        return None
    if entry.info.arguments_path:
        call = entry.to_call(source.provider)
        call.raw_arguments = get_value(block, entry.info.arguments_path)
    elif custom_call := source.provider.to_custom_call(block):
        call = ToolCall(entry.id, custom_call.name, {"input": custom_call.raw_arguments})
    elif source.provider.to_search_call(block):
        call = ToolCall(entry.id, SEARCH_TOOLS, block.get("arguments"))
    else:
        return None
    if not entry.results:
        return CallExchange(call, [UNKNOWN_OUTCOME], True, entry.location.message)
    result = entry.results[-1]
    return CallExchange(call, *source.parse_result(view(result.block)), result.location.message)


def add_dropped_fields(
    omitted: list[Omission], messages: Iterable[tuple[int, Any]], target: HistoryFormat
) -> list[Omission]:
    """Return `omitted` and the fields of the indexed `messages` that the neutral form lacks, ordered by index."""
    omitted_ids = {id(omission.value) for omission in omitted}
    fields = [
        Omission(index, value)
        for index, message in messages
        for value in find_dropped_fields(message, omitted_ids, parses_numbers=not target.has_text_arguments)
    ]
    return sorted(omitted + fields, key=lambda omission: omission.index)


def list_removed_parts(history_format: HistoryFormat, original: list[Any], repaired: list[Any]) -> list[Omission]:
    """Return the provider-specific blocks and fields of `original` that are not in `repaired`."""

    def list_parts(history: list[Any]) -> list[Omission]:
        content = [entry for message in parse_history(history_format, history) for entry in message.content]
        blocks = [Omission(index, part.block) for index, part in content if isinstance(part, Opaque)]
        return add_dropped_fields(blocks, enumerate(history), history_format)

    remaining = Counter(format_json(part.value) for part in list_parts(repaired))
    removed = []
    for part in list_parts(original):
        remaining[text := format_json(part.value)] -= 1
        if remaining[text] < 0:
            removed.append(part)
    return removed


class HistoryWriter:
    """Writes neutral messages in the format of `target`. The output must still be repaired."""

    def __init__(self, target: HistoryFormat) -> None:
        self._target = target
        self._output = ConvertedHistory()
        self._used_ids: set[str] = set()

    def write_history(self, messages: list[Message]) -> ConvertedHistory:
        system_texts = []
        for message in messages:
            if message.role == "user":
                self._write_user_message(message)
                continue
            text = self._extract_text(message)
            if message.role == "assistant":
                self._write_turn(text, message.exchanges)
            elif text and self._target.has_system_messages:
                self._output.messages.append({"role": "system", "content": text})
            elif text:
                system_texts.append(text)
        self._output.system = "\n\n".join(system_texts) or None
        return self._output

    def _omit_part(self, index: int, part: Content) -> None:
        self._output.omitted.append(Omission(index, part[0] if isinstance(part, (Opaque, Link)) else part))

    def _extract_text(self, message: Message) -> str:
        """Return the text of a system or assistant `message`, and omit its other content."""
        for index, part in message.content:
            if not isinstance(part, str):
                self._omit_part(index, part)
        separator = "" if message.role == "assistant" else "\n\n"
        text = separator.join(part for _, part in message.content if isinstance(part, str))
        return text if text.strip() else ""

    def _write_user_message(self, message: Message) -> None:
        media_filter = MediaFilter(self._target.provider.media_format)
        parts: list[Any] = []
        for number, (index, part) in enumerate(message.content):
            if isinstance(part, str):
                parts += [part] if part.strip() else []
            elif isinstance(part, Link) and (link := self._target.write_link(part)):
                parts.append(link)
            else:
                call = self._target.make_call(f"{index}.{number}", "", None)  # The ID makes a file's name unique.
                result = self._make_result(CallExchange(call, [part], False, index), media_filter)
                parts += [self._target.write_file(file, call) for file in result.media]
                parts += [result.text.strip()] if result.text else []
        if parts:
            self._output.messages.append(self._target.write_user_message(parts))

    def _write_turn(self, text: str, exchanges: list[CallExchange]) -> None:
        for exchange in exchanges:
            call = exchange.call
            call_id = allocate_id(call.id or None, self._used_ids, None, call.raw_arguments, globally_unique=False)
            exchange.call = self._target.make_call(call_id, call.name, call.raw_arguments)
            if exchange.kind == "search":
                mark_native_search(exchange.call)
        media_filter = MediaFilter(self._target.provider.media_format)
        results = [self._make_result(exchange, media_filter) for exchange in exchanges]
        if text or exchanges:
            self._output.messages += self._target.write_turn(text, exchanges, results)

    def _make_result(self, exchange: CallExchange, media_filter: MediaFilter) -> ToolResult:
        """Return the result of `exchange` with the files that the target accepts. Its text mentions the others."""
        parts = [part.url if isinstance(part, Link) else part for part in exchange.result]
        result = ToolResult(exchange.call, exchange.call.name, self._target.provider, sys.maxsize)
        result.status = "error" if exchange.is_error else "ok"
        result.text = "\n".join(part for part in parts if isinstance(part, str))
        result.is_json = True
        data = result.data
        result.is_json = not isinstance(data, str) and format_json(data) == result.text
        result.media = tuple(part for part in exchange.result if isinstance(part, File))
        result = media_filter.apply(result)
        sent_files = set(map(id, result.media))
        for part in exchange.result:
            if not (isinstance(part, str) or id(part) in sent_files or (isinstance(part, File) and part.is_text)):
                self._omit_part(exchange.result_index, part)
        return result
