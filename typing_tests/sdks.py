"""Exports, tool choices and messages match the SDKs' signatures. This file is type-checked, never run."""

from typing import assert_type

import anthropic
import ollama
import openai
from anthropic.types import MessageParam
from google import genai
from google.genai.types import ContentUnionDict, GenerateContentConfig
from mypy_boto3_bedrock_runtime import BedrockRuntimeClient
from mypy_boto3_bedrock_runtime.type_defs import MessageUnionTypeDef
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputParam

from toolwire import Stream, ToolRegistry

tools = ToolRegistry()


def check_openai_chat(client: openai.OpenAI, messages: list[ChatCompletionMessageParam]) -> None:
    response = client.chat.completions.create(
        model="m", messages=messages, tools=tools.to_openai(), tool_choice=tools.tool_choice("openai", "required")
    )
    messages += tools.dispatch_all("openai", response).messages
    for call in response.choices[0].message.tool_calls or []:
        messages.append(tools.dispatch("openai", call).block)


def check_openai_functions(client: openai.OpenAI, messages: list[ChatCompletionMessageParam]) -> None:
    functions, choice = tools.export("openai-functions"), tools.tool_choice("openai-functions", "auto")
    response = client.chat.completions.create(model="m", messages=messages, functions=functions, function_call=choice)
    messages += tools.dispatch_all("openai-functions", response).messages


def check_openai_responses(client: openai.OpenAI, items: ResponseInputParam) -> None:
    exported, choice = tools.export("openai-responses"), tools.tool_choice("openai-responses", tools["search"])
    response = client.responses.create(model="m", input=items, tools=exported, tool_choice=choice)
    turn = tools.dispatch_all("openai-responses", response)
    items += turn.messages
    client.responses.create(model="m", previous_response_id=response.id, input=turn.result_messages)


def check_anthropic(client: anthropic.Anthropic, messages: list[MessageParam]) -> None:
    choice = tools.tool_choice("anthropic", "auto")
    response = client.messages.create(
        model="m", max_tokens=1, messages=messages, tools=tools.to_anthropic(), tool_choice=choice
    )
    messages += tools.dispatch_all("anthropic", response).messages


def check_gemini(client: genai.Client, contents: list[ContentUnionDict]) -> None:
    config = GenerateContentConfig(tools=tools.to_gemini(), tool_config=tools.tool_choice("gemini", "none"))
    response = client.models.generate_content(model="m", contents=contents, config=config)
    contents += tools.dispatch_all("gemini", response).messages


def check_gemini_interactions(client: genai.Client) -> None:
    exported, choice = tools.export("gemini-interactions"), tools.tool_choice("gemini-interactions", "auto")
    response = client.interactions.create(
        model="m", input="Hi", tools=exported, generation_config={"tool_choice": choice}
    )
    client.interactions.create(model="m", input=tools.dispatch_all("gemini-interactions", response).messages)


def check_bedrock(client: BedrockRuntimeClient, messages: list[MessageUnionTypeDef]) -> None:
    response = client.converse(
        modelId="m",
        messages=messages,
        toolConfig={"tools": tools.export("bedrock"), "toolChoice": tools.tool_choice("bedrock", "auto")},
    )
    messages += tools.dispatch_all("bedrock", response).messages
    list(Stream("bedrock").wrap(client.converse_stream(modelId="m", messages=messages)["stream"]))


def check_ollama(client: ollama.Client, messages: list[ollama.Message]) -> None:
    response = client.chat(model="m", messages=messages, tools=tools.export("ollama"))  # pyright: ignore[reportUnknownMemberType]
    messages += tools.dispatch_all("ollama", response).messages


async def check_anthropic_stream(client: anthropic.AsyncAnthropic, messages: list[MessageParam]) -> None:
    stream = Stream("anthropic")
    events = await client.messages.create(model="m", max_tokens=1, messages=messages, stream=True)
    async for event in stream.awrap(events):
        if event.type == "text":
            assert_type(event.text, str)
        elif event.type == "call_started":
            assert_type(event.name, str)
    messages += (await tools.adispatch_all("anthropic", stream)).messages
