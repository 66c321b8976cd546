"""The parser and the formatter of one provider's history, and the provider's rules for it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from toolwire.calls import ToolCall, ToolResult
from toolwire.media import File
from toolwire.providers.base import Provider
from toolwire.providers.history.blocks import REMOVED, list_items, with_items, with_value
from toolwire.providers.history.neutral import CallExchange, Content, HistoryBlock, Link, Opaque, Role, format_json
from toolwire.providers.payload import Fields, as_string, get_type, to_plain, view
from toolwire.providers.replay import UNNAMED, replay_name

EMPTY_RESULT = "(no output)"
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant", "model": "assistant"}


@dataclass
class HistoryFormat(ABC):
    """A history in the format of `provider`, for a request to `model`, which is empty if it is unknown."""

    provider: Provider
    model: str = ""
    tool_names: Container[str] | None = None
    """The wire names of the tools that still exist, or None if they are unknown."""

    blocks_key: ClassVar[str] = ""
    """The message field that lists calls. Empty if each call is a top-level item of the history."""
    content_key: ClassVar[str] = "content"
    accepts_string_content: ClassVar[bool] = True
    """Whether `{"role": "user", "content": "text"}` is a valid message."""
    has_system_messages: ClassVar[bool] = False
    """Whether the system text is a message, not a parameter of the request."""
    id_patterns: ClassVar[Mapping[str, str]] = frozendict()
    """Maps a pattern of model names to that of a valid call ID. The first match applies. Empty if IDs are optional."""
    validates_names: ClassVar[bool] = False
    has_text_arguments: ClassVar[bool] = False
    alternates_roles: ClassVar[bool] = False
    message_separator: ClassVar[str] = "\n\n"
    """The text between consecutive assistant messages when they are merged."""

    # Calls and results

    def get_id_pattern(self) -> str | None:
        """Return the regular expression for a valid call ID, or None if IDs are optional."""
        return next((pattern for models, pattern in self.id_patterns.items() if re.search(models, self.model)), None)

    @abstractmethod
    def describe_block(self, block: Fields) -> HistoryBlock | None:
        """Describe a message or block that is a client-side call or its result. Return None for any other."""

    def list_blocks(self, message: Any) -> list[Any]:
        return list_items(message, self.blocks_key)

    def describe_blocks(self, message: Fields) -> list[HistoryBlock | None]:
        return [self.describe_block(view(block)) for block in self.list_blocks(message)]

    def is_turn_continuation(self, first_call: Fields, message: Fields) -> bool:
        """Return whether `message` belongs to the turn of `first_call`, and so may precede that call's result."""
        return False

    # Parser

    def get_role(self, message: Any) -> Role:
        return _ROLES.get(as_string(view(message).get("role")), "user")

    def parse_message(self, message: Any) -> list[Content]:
        """Return the content of `message`. Its calls and results are among the opaque parts."""
        return self.parse_content(view(message).get(self.content_key, message))

    def parse_content(self, content: Any) -> list[Content]:
        """Parse `content`, which is None, a string, one part or a list of parts."""
        parts = content if isinstance(content, (list, tuple)) else [content]
        parsed = [
            part if isinstance(part, str) else self.parse_part(view(part)) or Opaque(part)
            for part in parts
            if part is not None and view(part).get("text") != ""
        ]
        return [to_plain(part) if isinstance(part, str) else part for part in parsed]

    @abstractmethod
    def parse_part(self, part: Fields) -> Content | None:
        """Return the text, file or link in `part`, or None."""

    @abstractmethod
    def parse_result(self, block: Fields) -> tuple[list[Content], bool]:
        """Return the content of a result `block`, and whether it is an error."""

    # Formatter

    def write_file(self, file: File, call: ToolCall) -> Any:
        """Return the part of a user message for a `file` that the provider accepts in the result of `call`."""
        media_format = self.provider.media_format
        return media_format.to_user_part(file, call) or media_format.to_result_part(file, call)

    def write_link(self, link: Link) -> Any:
        """Return the content part for `link`, or None if the provider does not fetch URLs."""
        return None

    def write_user_message(self, parts: list[Any]) -> Any:
        """Return the message for `parts`, each a string or a content part."""
        media_format = self.provider.media_format
        return media_format.to_user_message(
            [media_format.to_text_part(part) if isinstance(part, str) else part for part in parts]
        )

    def write_calls(self, text: str, exchanges: list[CallExchange]) -> list[Any]:
        """Return the assistant messages that hold `text` and the calls of `exchanges`."""
        content = self.provider.with_text_calls({}, text, len(exchanges))
        return self.provider.replay(content, [exchange.call for exchange in exchanges], "done")

    def write_turn(self, text: str, exchanges: list[CallExchange], results: list[ToolResult]) -> list[Any]:
        return self.write_calls(text, exchanges) + self.provider.write_results(results)

    def write_result(self, call_block: Fields, result: ToolResult) -> Any:
        """Return the result block for `call_block`, which need not be a function call."""
        return self.provider.write_block(result)

    def make_call(self, call_id: str, name: str, arguments: Any) -> ToolCall:
        """Return a call that `model` is taken to have made, so that its result holds only what `model` accepts."""
        call = ToolCall(call_id, name, arguments)
        self.provider.add_model_metadata([call], self.model)
        return call

    # Rules

    def to_valid_name(self, name: str) -> str:
        return replay_name(name) if self.validates_names else name or UNNAMED

    def is_tool_removed(self, name: Any) -> bool:
        return self.tool_names is not None and as_string(name) not in self.tool_names

    def is_removed_definition(self, part: Any) -> bool:
        """Return whether a `part` of a search result defines a tool that no longer exists."""
        return view(part).get("type") in ("function", "custom") and self.is_tool_removed(view(part).get("name"))

    def encode_result_content(self, block: Any, key: str) -> Any:
        """Return a result `block` whose value at `key` is text or content parts. Other data becomes JSON text."""
        content = view(block).get(key)
        parts = list_items(block, key)
        if isinstance(content, str) or (parts and all(get_type(view(part)) for part in parts)):
            return block
        return with_value(block, (key,), EMPTY_RESULT if content in (None, []) else format_json(content))

    def remove_rejected_audio(self, message: Any, key: str) -> Any:
        """Replace the audio parts at `key` with a notice, if `model` is one of OpenAI's that rejects them."""
        if not re.match(r"(openai/)?(gpt-|o\d)", self.model) or self.provider.get_model_metadata(self.model):
            return message
        notice = self.provider.media_format.to_text_part("[Audio was left out: this model does not take it.]")
        parts = [notice if view(part).get("type") == "input_audio" else part for part in list_items(message, key)]
        return with_items(message, key, parts)

    def requires_preceding_user_message(self, message: Fields) -> bool:
        return False

    def split_message(self, message: Any) -> list[Any]:
        """Split `message` if it exceeds the provider's limit on calls per message."""
        return [message]

    def clean_history(self, history: list[Any]) -> list[Any]:
        """Return `history` without the content that the provider rejects. An emptied message becomes `REMOVED`."""
        return [self.clean_message(message) for message in history]

    def clean_message(self, message: Any) -> Any:
        content = view(message).get(self.content_key, True)
        if not (content.strip() if isinstance(content, str) else content):
            return REMOVED
        blocks = list_items(message, self.content_key)
        return with_items(message, self.content_key, [self.clean_block(block) for block in blocks])

    def clean_block(self, block: Any) -> Any:
        return block

    def sign_call(self, block: Any) -> Any:
        """Return the first call `block` of a turn with a placeholder signature, if `model` needs one."""
        return block

    def apply_model_rules(self, history: list[Any]) -> list[Any]:
        """Return the otherwise valid `history` with the changes that `model` needs."""
        return history

    def remove_bound_reasoning(self, message: Any, first_block: int) -> Any:
        """Return `message` without reasoning, from index `first_block`, that an edit before it has invalidated."""
        return message
