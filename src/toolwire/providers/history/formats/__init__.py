"""The history format of each built-in provider. A provider subclass uses the format of its base."""

from collections.abc import Container

from toolwire.errors import ProviderError
from toolwire.providers.anthropic import Anthropic
from toolwire.providers.base import Provider
from toolwire.providers.bedrock import Bedrock
from toolwire.providers.gemini.generate_content import Gemini
from toolwire.providers.gemini.interactions import Interactions
from toolwire.providers.history.base import HistoryFormat
from toolwire.providers.history.formats.chat import ChatHistory, LegacyHistory, OllamaHistory
from toolwire.providers.history.formats.claude import AnthropicHistory, BedrockHistory
from toolwire.providers.history.formats.gemini import GeminiHistory, InteractionsHistory
from toolwire.providers.history.formats.responses import ResponsesHistory
from toolwire.providers.ollama import Ollama
from toolwire.providers.openai.chat_completions import Chat, LegacyFunctions
from toolwire.providers.openai.responses import Responses

FORMATS: dict[type, type[HistoryFormat]] = {
    Chat: ChatHistory,
    Responses: ResponsesHistory,
    LegacyFunctions: LegacyHistory,
    Anthropic: AnthropicHistory,
    Gemini: GeminiHistory,
    Interactions: InteractionsHistory,
    Bedrock: BedrockHistory,
    Ollama: OllamaHistory,
}


def get_history_format(provider: Provider, model: str = "", tool_names: Container[str] | None = None) -> HistoryFormat:
    for provider_class in type(provider).__mro__:
        if provider_class in FORMATS:
            return FORMATS[provider_class](provider, model.lower(), tool_names)
    raise ProviderError(f"Provider {provider.name!r} has no history format.")
