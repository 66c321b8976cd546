"""Validate a history with the request types of each provider's SDK."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter


@cache
def _get_validator(provider):
    match provider:
        case "openai" | "openai-functions":
            from openai.types.chat import ChatCompletionMessageParam as Message
        case "openai-responses":
            from openai.types.responses import ResponseInputItemParam as Message
        case "anthropic":
            from anthropic.types import MessageParam as Message
        case "gemini":
            from google.genai.types import Content as Message
        case "gemini-interactions":
            from google.genai.interactions import Step as Message
        case "ollama":
            from ollama._client import _copy_messages

            return lambda messages: list(_copy_messages(messages))
        case "bedrock":
            from botocore.session import get_session
            from botocore.validate import validate_parameters

            shape = get_session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape
            return lambda messages: validate_parameters({"modelId": "m", "messages": messages}, shape)
    return TypeAdapter(list[Message]).validate_python


def _consume_iterables(value):
    """Pydantic validates an `Iterable` field only when it is iterated."""
    assert not getattr(value, "is_unknown", False), f"the SDK has no type for {value}"
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            _consume_iterables(item)


def assert_loads_in_sdk(provider, messages):
    _consume_iterables(_get_validator(provider)(messages))
