"""The `Provider` base class, and the lookup of providers by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal

from toolwire.calls import Stop, ToolCall, ToolResult
from toolwire.errors import CallPending, ExportError, ProviderError
from toolwire.providers.finish_reasons import FINISH_REASONS, FinishReason
from toolwire.schema.lowering.dialects import Dialect
lazy from toolwire.providers.diagnostics import make_payload_error
lazy from toolwire.providers.media import MediaFormat
lazy from toolwire.providers.media.media_filter import MediaFilter
lazy from toolwire.providers.native_search import NativeSearch, mark_native_search
lazy from toolwire.providers.payload import Fields, view
lazy from toolwire.providers.response import ParsedResponse
lazy from toolwire.schema.lowering.declaration import Declaration

ToolChoiceMode = Literal["auto", "none", "required"]


class Provider(ABC):
    """A wire format. Subclasses implement `declare_one`, `is_call`, `to_call`, `read`, `replay` and `write_block`.

    Args:
        name: The name that selects this provider in `export` and `dispatch_all`.
    """

    dialect: Dialect = Dialect()
    """The constraints on tool names and schemas."""
    strict_dialect: Dialect | None = None
    """The constraints under `strict=True`, or None if the provider has no strict mode."""
    tool_choices: ClassVar[Mapping[ToolChoiceMode, Any]] = {}
    """The value of the SDK's tool choice parameter for each supported mode."""
    native_search: ClassVar[NativeSearch | None] = None
    """Set if the provider loads deferred tools natively. Otherwise the model calls them through `call_tool`."""
    examples_key: ClassVar[str | None] = None
    """The declaration field for example inputs. If None, they are appended to the description."""
    output_schema_key: ClassVar[str | None] = None
    """The declaration field for the JSON Schema of the result."""
    endings: ClassVar[Mapping[str, FinishReason]] = FINISH_REASONS
    """Maps the provider's lowercase finish reasons to normalized ones. Every normal reason maps to "done"."""
    detects_truncation: ClassVar[bool] = False
    """Whether arguments are the model's raw text, so that a truncated call can be told from a complete one."""
    requires_unique_ids: ClassVar[bool] = False
    """Whether a call ID must be unique in the conversation, not only in its turn."""
    groups_results: ClassVar[bool] = False
    """Whether all results of a turn go in one user message."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._get_cached_metadata = lru_cache(self.get_model_metadata)

    @property
    def media_format(self) -> MediaFormat:
        """The encoding of content parts. The default supports no file type."""
        return MediaFormat()

    @property
    def accumulator(self) -> type[Any] | None:
        """The `StreamAccumulator` subclass for `Stream`, or None if the provider does not stream."""
        return None

    # Required methods

    @abstractmethod
    def declare_one(self, tool: Declaration) -> Any:
        """Return the wire form of `tool`, whose name and schema already conform to the dialect."""

    @abstractmethod
    def is_call(self, block: Fields) -> bool:
        """Return whether `block` calls a client-side function tool."""

    @abstractmethod
    def to_call(self, block: Fields) -> ToolCall:
        """Parse a `block` for which `is_call` is true."""

    @abstractmethod
    def read(self, response: Any) -> ParsedResponse | None:
        """Parse a response or an assistant message. Return None if `response` is neither in this format."""

    @abstractmethod
    def replay(self, content: Any, calls: list[ToolCall], stop: Stop) -> list[Any]:
        """Return the assistant messages for the next request. `content` and `calls` come from `read`."""

    @abstractmethod
    def write_block(self, result: ToolResult) -> Any:
        """Return the wire form of `result`, whose `media` holds only files that the provider accepts."""

    # Tool declarations

    def group_tools(self, declared: list[Any]) -> list[Any]:
        """Return the value of the SDK's `tools` parameter, given the outputs of `declare_one`."""
        return declared

    def get_fixed_name(self, options: Mapping[str, Any]) -> str | None:
        """Return the wire name that a tool's `provider_options` impose, if any."""
        return options.get("name")

    def is_custom_tool(self, options: Mapping[str, Any]) -> bool:
        """Return whether a tool's `provider_options` declare a custom tool, whose input is free text."""
        return False

    def add_cache_marker(self, declared: list[Any]) -> None:  # noqa: B027 - optional hook
        """Add a prompt cache breakpoint at the end of `declared`, if the provider supports one."""

    def force_tool(self, tool: Declaration) -> Any:
        """Return the tool choice that requires a call to `tool`, or None if the provider has none."""
        return None

    def choose_tools(self, tools: Sequence[Declaration], mode: ToolChoiceMode) -> Any:
        """Return the tool choice that allows only `tools`. `mode` is "auto" or "required"."""
        if len(tools) == 1 and mode == "required" and (forced := self.force_tool(tools[0])):
            return forced
        raise ExportError(f"{self.name} can force one tool, but has no tool choice for a list. Export a subset.")

    # Responses

    def read_call(self, block: Any) -> ToolCall:
        """Parse a standalone call block. Raise `ProviderError` for any other payload."""
        fields = block if type(block) is dict else view(block)
        if not self.is_standalone_call(fields):
            raise make_payload_error(self, PROVIDERS.values(), block, "call")
        return self.to_call(fields)

    def is_standalone_call(self, block: Fields) -> bool:
        """Like `is_call`, for a `block` that came without a response and so may belong to a similar format."""
        return self.is_call(block)

    def calls_in(self, blocks: list[Fields]) -> list[ToolCall]:
        """Parse the function calls among `blocks`."""
        return [self.to_call(block) for block in blocks if self.is_call(block)]

    def get_model_metadata(self, model: str) -> Fields | None:
        """Return the `provider_metadata` that records which files `model` accepts in a result, if any is needed."""
        return None

    def add_model_metadata(self, calls: list[ToolCall], model: Any) -> None:
        if isinstance(model, str) and (metadata := self._get_cached_metadata(model)):
            for call in calls:
                call.provider_metadata = (call.provider_metadata or {}) | metadata

    def ending(self, reason: str) -> FinishReason:
        """Normalize the provider's finish `reason`."""
        return self.endings.get(reason.lower(), "failed") if reason else "unstated"

    def get_blocks(self, content: Any) -> list[Fields]:
        """Return the blocks of `ParsedResponse.content`, in formats that have custom calls or search calls."""
        return []

    def to_custom_call(self, block: Fields) -> ToolCall | None:
        """Parse a call to a custom tool, with its text as `raw_arguments`. Return None for any other `block`."""
        return None

    def to_search_call(self, block: Fields) -> ToolCall | None:
        """Parse a client-side tool search call. Return None for any other `block`."""
        return None

    def accept_search(self, call: ToolCall) -> bool:
        """Mark a search `call` so that its result loads tools natively. Return False if its result cannot."""
        mark_native_search(call)
        return True

    def with_text_calls(self, content: Any, text: str, count: int) -> Any:
        """Return `content` with its text replaced by `text` and `count` empty call blocks, or None if unsupported."""
        return None

    # Messages for the next request

    def get_replay_messages(self, parsed: ParsedResponse) -> list[Any]:
        """Return the result of `replay`, which is computed on first use and cached on `parsed`."""
        if parsed.messages is None:
            calls = parsed.calls if parsed.replayed_calls is None else parsed.replayed_calls
            stop: Any = parsed.finish_reason  # `parse_response` has narrowed it to `Stop`.
            parsed.messages = self.replay(parsed.content, calls, stop)
        return parsed.messages

    def filter_media(self, result: ToolResult) -> ToolResult:
        """Return a standalone `result` with only the files that this format accepts."""
        return MediaFilter(self.media_format).apply(result)

    def write_results(self, results: Sequence[ToolResult]) -> list[Any]:
        """Return the messages that hold a turn's `results`. Raise `CallPending` if one is pending."""
        blocks = []
        attachments: list[Any] = []
        media_filter = None
        for result in results:
            if result.status == "pending":
                raise CallPending(f"The call to {result.name!r} has no result yet. Settle or cancel it first.")
            if result.media:
                media_filter = media_filter or MediaFilter(self.media_format)
                result = media_filter.apply(result)
                attachments += self.media_format.to_attachments(result)
            blocks.append(self.write_block(result))

        messages = self.to_result_messages(blocks)
        if attachments:
            messages.append(self.media_format.to_user_message(attachments))
        return messages

    def to_result_messages(self, blocks: list[Any]) -> list[Any]:
        """Return the messages that hold the result `blocks` of one turn."""
        return [self.media_format.to_user_message(blocks)] if self.groups_results and blocks else blocks

    def write_turn(self, parsed: ParsedResponse, results: Sequence[ToolResult]) -> list[Any]:
        """Return the assistant messages followed by the result messages."""
        return self.get_replay_messages(parsed) + self.write_results(results)


_factories: dict[str, Callable[[str], Provider]] = {}
_instances: dict[str, Provider] = {}


class _ProviderMapping(Mapping[str, Provider]):
    def __getitem__(self, name: str) -> Provider:
        return _instances.get(name) or _instances.setdefault(name, _factories[name](name))

    def __iter__(self) -> Iterator[str]:
        return iter(_factories)

    def __len__(self) -> int:
        return len(_factories)


PROVIDERS: Mapping[str, Provider] = _ProviderMapping()
"""The registered providers by name. Each is loaded on first access."""


def register_provider(provider: Provider) -> None:
    """Register a wire format, so that its name is accepted wherever a built-in provider's is.

    Args:
        provider: An instance of a `Provider` subclass, with a name that is not yet registered.
    """
    if not isinstance(provider, Provider):
        raise ProviderError(f"provider must be an instance of a Provider subclass, got {provider!r}.")
    register_provider_factory(provider.name, lambda name: provider)


def register_provider_factory(name: str, factory: Callable[[str], Provider]) -> None:
    """Register a provider that is created by `factory(name)` on first use."""
    if name in _factories:
        raise ProviderError(f"A provider named {name!r} is already registered.")
    _factories[name] = factory


def unregister_provider(name: str) -> None:
    """Remove a wire format, for example in a test's teardown.

    Args:
        name: The provider's name.
    """
    get_provider(name)
    del _factories[name], _instances[name]


def get_provider(name: str) -> Provider:
    """Return the provider registered as `name`, or raise `ProviderError`."""
    try:
        return _instances[name]
    except KeyError, TypeError:
        pass
    if isinstance(name, str) and name in _factories:
        return PROVIDERS[name]
    actual = repr(name) if isinstance(name, str) else f"a {type(name).__name__}, where its name should be"
    raise ProviderError(f"Unknown provider: {actual}. The providers are {', '.join(_factories)}.")


def function_fields(tool: Declaration, schema_key: str, *, strict: bool = False, schema_needed: bool = False) -> Fields:
    """Return the name, description, schema and provider options of `tool` as a dict.

    Args:
        tool: The tool to declare.
        schema_key: The key for the input schema.
        strict: Whether the format has a `strict` flag.
        schema_needed: Whether the format requires a schema for a tool without parameters.
    """
    fields: Fields = {"name": tool.name}
    if tool.description:
        fields["description"] = tool.description
    if tool.parameters is not None or schema_needed:
        fields[schema_key] = tool.parameters or {"type": "object", "properties": {}}
    if strict and tool.strict:
        fields["strict"] = True
    fields.update(tool.options)
    return fields
