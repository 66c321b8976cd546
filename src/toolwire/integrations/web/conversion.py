"""Convert a chat's history to another provider's format, and keep its stored indexes valid."""

import json
from itertools import pairwise
from typing import Any

from toolwire._registry import ToolRegistry
from toolwire.history import convert_history
from toolwire.integrations.web.steps import ChatStep
from toolwire.providers import PROVIDERS, get_provider
from toolwire.providers.history.base import HistoryFormat
from toolwire.providers.history.blocks import REMOVED
from toolwire.providers.history.convert import parse_history
from toolwire.providers.history.formats import FORMATS, get_history_format
from toolwire.providers.history.neutral import Opaque
from toolwire.providers.history.repair import repair, repair_call_ids
from toolwire.providers.payload import view
from toolwire.schema import to_wire_name


def convert_segments(
    history: list[Any], indexes: list[int], source: str, target: str, tools: ToolRegistry
) -> tuple[list[Any], list[int], list[Any]]:
    """Convert the messages between the sorted `indexes`. Return the history, the new indexes and what was omitted."""
    converted: list[Any] = []
    new_indexes = [0]
    omitted = []
    for start, end in pairwise(indexes):
        messages = history[start:end]
        # The application may have appended the user's message in the format of `target`.
        segment_source = select_format(messages, [source, target])
        segment = convert_history(messages, source=segment_source, target=target, tools=tools, partial=start > 0)
        # The target may have no system messages.
        messages = _format_text(target, "user", segment.system) if segment.system else []
        messages += segment.messages
        if messages and view(messages[0]).get("role") == "user":
            converted += create_separator(converted, target)
        converted += messages
        omitted += [omission.value for omission in segment.omitted]
        new_indexes.append(len(converted))
    return deduplicate_call_ids(converted, target), new_indexes, omitted


def format_text_messages(messages: list[Any], provider: str) -> list[Any]:
    """Return `messages`, with each user message whose `content` is a string in a form that `provider` accepts."""
    history_format = _find_history_format(provider)
    if history_format is None or history_format.accepts_string_content:
        return messages
    return [
        history_format.write_user_message([text])
        if view(message).get("role") == "user" and isinstance(text := view(message).get("content"), str)
        else message
        for message in messages
    ]


def find_model_message(history: list[Any], start: int, provider: str | None) -> int:
    """Return the index of the model's first message from `start` on, or the length of `history` if there is none."""
    history_format = _find_history_format(provider) if provider else None
    if history_format is None:
        return start
    indexes = range(start, len(history))
    return next((index for index in indexes if history_format.get_role(history[index]) == "assistant"), len(history))


def count_turn_messages(history: list[Any], messages: list[Any], provider: str | None) -> int:
    """Return how many messages at the start of `history` are the turn `messages`, possibly with other results."""
    if provider and (history_format := _find_history_format(provider)):
        for index, (saved, message) in enumerate(zip(history, messages, strict=False)):
            blocks = [history_format.describe_block(view(saved)), *history_format.describe_blocks(view(saved))]
            if saved != message and not any(blocks):
                return index
    return len(messages)


def format_step(step: ChatStep, provider: str, tools: ToolRegistry) -> list[Any]:
    """Return the messages of a finished `step` whose turn was deleted, or none if `provider` has no history format."""
    if not _find_history_format(provider):
        return []
    tool_calls: list[Any] = []
    messages: list[Any] = [{"role": "assistant", "content": step.text or None, "tool_calls": tool_calls}]
    for call in step.calls:
        function = {"name": to_wire_name(call.name), "arguments": json.dumps(call.input or {})}
        tool_calls.append({"id": call.id, "type": "function", "function": function})
        content = call.output if isinstance(call.output, str) else json.dumps(call.output, separators=(",", ":"))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    return convert_history(messages, source="openai", target=provider, tools=tools, partial=True).messages


def create_separator(history: list[Any], provider: str) -> list[Any]:
    """Return the assistant message, if any, that `provider` requires between `history` and a user message."""
    history_format = _find_history_format(provider)
    if history_format and history_format.alternates_roles and history and view(history[-1]).get("role") == "user":
        return _format_text(provider, "assistant", "[No reply.]")
    return []


def deduplicate_call_ids(history: list[Any], provider: str) -> list[Any]:
    """Segments are converted separately, so their call ids may collide."""
    history_format = _find_history_format(provider)
    return repair_call_ids(history_format, history) if history_format else history


def select_format(messages: list[Any], providers: list[str]) -> str:
    """Return the first of `providers` that parses the most calls of `messages`, and then the most content."""

    def score_format(provider: str) -> tuple[int, int, bool]:
        history_format = get_history_format(get_provider(provider))
        parsed = parse_history(history_format, messages)
        call_count = sum(len(message.exchanges) for message in parsed)
        part_count = sum(not isinstance(part, Opaque) for message in parsed for _, part in message.content)
        # Related formats, such as Ollama's and OpenAI's, parse each other's calls but do not accept them.
        return call_count, part_count, call_count > 0 and repair(history_format, messages, partial=True) == messages

    return max(providers, key=score_format)


def detect_format(history: list[Any], default: str) -> str:
    """Return the format of a `history` whose provider is not on record."""
    providers = [name for name in PROVIDERS if _find_history_format(name)]
    return select_format(history, [default, *providers]) if _find_history_format(default) else default


def remove_bound_reasoning(messages: list[Any], provider: str) -> list[Any]:
    """Return `messages`, at the same indexes, without the reasoning that an edit before them invalidates."""
    if not (history_format := _find_history_format(provider)):
        return messages
    edited = [history_format.remove_bound_reasoning(message, 0) for message in messages]
    # A message with only reasoning is replaced, since its removal would shift the indexes.
    (placeholder,) = _format_text(provider, "assistant", "[Reasoning was left out.]")
    return [placeholder if message is REMOVED else message for message in edited]


def _format_text(provider: str, role: str, text: str) -> list[Any]:
    return convert_history([{"role": role, "content": text}], source="openai", target=provider, partial=True).messages


def _find_history_format(name: str) -> HistoryFormat | None:
    provider = get_provider(name)
    return get_history_format(provider) if isinstance(provider, tuple(FORMATS)) else None
