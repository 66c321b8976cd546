"""Requests through the official SDKs."""

import toolwire


def make_user_message(provider, text="Hi"):
    if provider == "gemini":
        return {"role": "user", "parts": [{"text": text}]}
    if provider == "gemini-interactions":
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}
    return {"role": "user", "content": [{"text": text}] if provider == "bedrock" else text}


def send_request(provider, url, tools, messages, mode="whole", choice=None, **options):
    """Send one request through the provider's official SDK, and return the payload for `dispatch_all`.

    `mode` is "whole", "stream", "helper" (the events of the SDK's `.stream()`) or "final" (its final object).
    """
    is_streaming = mode == "stream"
    options |= {"model": "m", "tools": tools}
    match provider:
        case "openai" | "openai-responses":
            import openai

            client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
            api = client.chat.completions if provider == "openai" else client.responses
            options |= {"messages" if provider == "openai" else "input": messages}
            final_method = "get_final_completion" if provider == "openai" else "get_final_response"
        case "anthropic" | "anthropic-beta":
            import anthropic

            client = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)
            api = client.messages if provider == "anthropic" else client.beta.messages
            options |= {"messages": messages, "max_tokens": 200}
            provider, final_method = "anthropic", "get_final_message"
        case "gemini" | "gemini-openapi":
            client = _create_google_client(url)
            send = client.models.generate_content_stream if is_streaming else client.models.generate_content
            return _read_response(
                provider,
                send(model="m", contents=messages, config={"tools": tools, "tool_config": choice}),
                is_streaming,
            )
        case "gemini-interactions":
            client, config = _create_google_client(url), {"tool_choice": choice}
            response = client.interactions.create(
                input=messages, stream=is_streaming, generation_config=config, **options
            )
            return _read_response(provider, response, is_streaming)
        case "bedrock":
            import boto3

            client_options = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "us-east-1"}
            client = boto3.client("bedrock-runtime", endpoint_url=url, **client_options)
            send = client.converse_stream if is_streaming else client.converse
            response = send(modelId="m", messages=messages, toolConfig={"tools": tools, "toolChoice": choice})
            return _read_response(provider, response["stream"] if is_streaming else response, is_streaming)
        case "ollama":
            import ollama

            return _read_response(
                provider, ollama.Client(host=url).chat(messages=messages, stream=is_streaming, **options), is_streaming
            )
    options |= {"tool_choice": choice} if choice else {}
    if mode in ("whole", "stream"):
        return _read_response(provider, api.create(stream=is_streaming, **options), is_streaming)
    with api.stream(**options) as helper:
        return getattr(helper, final_method)() if mode == "final" else _read_response(provider, helper, True)


def _create_google_client(url):
    from google import genai

    return genai.Client(api_key="none", vertexai=False, http_options={"base_url": url})


def _read_response(provider, response, is_streaming):
    if not is_streaming:
        return response
    stream = toolwire.Stream(provider)
    list(stream.wrap(response))
    return stream
