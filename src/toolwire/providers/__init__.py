"""Provider wire formats: tool declarations, responses, streams and results. No other package depends on a format."""

from typing import Literal

from toolwire.providers.base import (
    PROVIDERS,
    Provider,
    function_fields,
    get_provider,
    register_provider,
    register_provider_factory,
    unregister_provider,
)
lazy from toolwire.providers.anthropic import Anthropic
lazy from toolwire.providers.bedrock import Bedrock
lazy from toolwire.providers.gemini.generate_content import Gemini, GeminiOpenApi
lazy from toolwire.providers.gemini.interactions import Interactions
lazy from toolwire.providers.mcp import Mcp
lazy from toolwire.providers.ollama import Ollama
lazy from toolwire.providers.openai.chat_completions import Chat, LegacyFunctions
lazy from toolwire.providers.openai.responses import Responses
lazy from toolwire.providers.parsing import parse, parse_response
lazy from toolwire.providers.payload import tool_call, view, views
lazy from toolwire.providers.replay import replay_object
lazy from toolwire.providers.response import ParsedResponse
lazy from toolwire.providers.streaming.events import CallDelta, CallEnded, CallStarted, StreamEvent, TextDelta
lazy from toolwire.providers.streaming.stream import Stream
lazy from toolwire.schema.lowering.dialects import Dialect

ProviderName = Literal[
    "openai",
    "openai-responses",
    "openai-functions",
    "anthropic",
    "gemini",
    "gemini-openapi",
    "gemini-interactions",
    "bedrock",
    "ollama",
    "mcp",
]

# Each lambda defers the lazy import until the provider is first used.
register_provider_factory("openai", lambda name: Chat(name))
register_provider_factory("openai-responses", lambda name: Responses(name))
register_provider_factory("openai-functions", lambda name: LegacyFunctions(name))
register_provider_factory("anthropic", lambda name: Anthropic(name))
register_provider_factory("gemini", lambda name: Gemini(name))
register_provider_factory("gemini-openapi", lambda name: GeminiOpenApi(name))
register_provider_factory("gemini-interactions", lambda name: Interactions(name))
register_provider_factory("bedrock", lambda name: Bedrock(name))
register_provider_factory("ollama", lambda name: Ollama(name))
register_provider_factory("mcp", lambda name: Mcp(name))

__all__ = [
    "PROVIDERS",
    "CallDelta",
    "CallEnded",
    "CallStarted",
    "Chat",
    "Dialect",
    "ParsedResponse",
    "Provider",
    "ProviderName",
    "Stream",
    "StreamEvent",
    "TextDelta",
    "function_fields",
    "get_provider",
    "parse",
    "parse_response",
    "register_provider",
    "replay_object",
    "tool_call",
    "unregister_provider",
    "view",
    "views",
]
