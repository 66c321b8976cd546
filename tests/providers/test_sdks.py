"""The official SDKs complete an exchange with a loopback server, and send exports and messages unchanged."""

import base64
import json
import runpy
from pathlib import Path

import pytest

import toolwire
from tests.providers.clients import make_user_message, send_request
from tests.providers.loopback import serve_responses
from tests.providers.traffic import STREAMING_PROVIDERS, find_values, make_provider_response, make_registry

HISTORY_KEYS = ("messages", "input", "contents")
SDK_MODES = [(provider, mode) for provider in STREAMING_PROVIDERS for mode in ("whole", "stream")]
SDK_MODES += [
    (sdk, mode) for sdk in ("openai", "openai-responses", "anthropic", "anthropic-beta") for mode in ("helper", "final")
]


@pytest.fixture(autouse=True)
def disable_aws_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def normalize_request(provider, data):
    """Return `data` as JSON data, normalized for the encodings that the SDK applies to every request."""
    text = json.dumps(data, default=lambda binary: base64.b64encode(binary).decode(), sort_keys=True)
    if provider == "gemini":  # The SDK sends URL-safe base64 and some snake_case keys. The API accepts both forms.
        text = text.replace("c2ln-_8=", "c2ln+/8=").replace("parameters_json_schema", "parametersJsonSchema")
        text = text.replace("inline_data", "inlineData").replace("mime_type", "mimeType")
    return json.loads(text)


@pytest.mark.parametrize(("sdk", "mode"), SDK_MODES)
def test_sdk_two_request_exchange_sends_tools_and_messages_unchanged(sdk, mode):
    provider = sdk.removesuffix("-beta")
    tools, ran = make_registry()

    @tools.tool
    def snap() -> list:
        """Take a picture."""
        return [toolwire.Image(b"\x89PNG pixels"), toolwire.File(b"%PDF", name="a.pdf")]

    ids = [None] * 3 if provider == "ollama" else "xyz"  # The Ollama client drops ids.
    calls = zip(ids, ["note", "snap", "nope"], [{"a": 1, "path": "é"}, {}, {}], strict=True)
    first = make_provider_response(provider, *calls, text="On it.", thinking="Hm.")
    exported = tools.export(provider, strict=provider in ("openai", "openai-responses"))
    choice = None if provider == "ollama" else tools.tool_choice(provider, tools["note"])
    messages = [make_user_message(provider)]
    with serve_responses(provider, first, make_provider_response(provider, text="Done.")) as (url, requests):
        for _ in range(2):
            turn = tools.dispatch_all(provider, send_request(sdk, url, exported, messages, mode, choice))
            messages += turn.messages

    assert (ran, turn.text, turn.stop) == ([(1, "é")], "Done.", "done")
    expected = [make_user_message(provider), *tools.dispatch_all(provider, first).messages]
    [sent] = [requests[1][key] for key in HISTORY_KEYS if key in requests[1]]
    assert normalize_request(provider, sent) == normalize_request(provider, expected)
    if provider == "ollama":  # The Ollama client also drops most schema keywords.
        assert find_values(requests[0]["tools"], "name") == ["note", "ping", "snap"]
    else:
        assert normalize_request(provider, exported) in normalize_request(provider, find_values(requests[0], "tools"))
        assert find_values(requests[0], "tool_choice", "toolChoice", "toolConfig")[-1] == choice


def test_gemini_sdk_accepts_openapi_export():
    tools, _ = make_registry()
    with serve_responses("gemini", make_provider_response("gemini", (None, "note", {"a": 1}))) as (url, requests):
        response = send_request("gemini-openapi", url, tools.export("gemini-openapi"), [make_user_message("gemini")])
    assert tools.dispatch_all("gemini-openapi", response).results[0].value == {"a": 1}
    assert tools.dispatch("gemini-openapi", response.function_calls[0]).value == {"a": 1}
    assert find_values(requests[0], "parameters")[0]["type"] == "OBJECT"


@pytest.mark.anyio
async def test_awrap_consumes_async_sdk_stream():
    import openai

    tools, ran = make_registry()
    with serve_responses("openai", make_provider_response("openai", ("x", "note", {"a": 1}), text="Hi")) as (url, _):
        async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
            response = await client.chat.completions.create(model="m", messages=[], stream=True)
            with pytest.raises(toolwire.ProviderError, match="wrap"):
                await tools.adispatch_all("openai", response)
            stream = toolwire.Stream("openai")
            events = [event.type async for event in stream.awrap(response)]
    await tools.adispatch_all("openai", stream)
    assert (events[0], events[-1], ran) == ("text", "call_ended", [(1, "ALL")])


@pytest.mark.parametrize(
    ("provider", "url_variable"),
    [("openai", "OPENAI_BASE_URL"), ("anthropic", "ANTHROPIC_BASE_URL"), ("gemini", "GOOGLE_GEMINI_BASE_URL")],
)
def test_example_loop_completes_against_loopback_server(provider, url_variable, monkeypatch, capsys):
    examples = Path(__file__).parents[2] / "examples"
    search = ("x", "search_flights", {"origin": "LIS", "destination": "OSL", "day": "2030-05-17"})
    responses = (
        make_provider_response(provider, search, ("y", "get_weather", {"city": "Oslo"})),
        make_provider_response(provider, text="Take DY1787."),
    )
    with serve_responses(provider, *responses) as (url, requests):
        monkeypatch.setenv(url_variable, url)
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "none")
        monkeypatch.delenv("GOOGLE_GENAI_USE_VERTEXAI", raising=False)
        monkeypatch.syspath_prepend(examples)
        runpy.run_path(str(examples / f"{provider}_loop.py"))
    assert capsys.readouterr().out == "Take DY1787.\n"
    assert "TP760" in json.dumps(requests[1])
    assert "light rain" in json.dumps(requests[1])
