"""A round trip with a real model. Set TOOLWIRE_MODEL_URL to a server such as llama.cpp's, without the /v1."""

import os

import pytest

import toolwire
from tests.providers.clients import send_request

URL = os.environ.get("TOOLWIRE_MODEL_URL")

pytestmark = pytest.mark.skipif(not URL, reason="no model: set TOOLWIRE_MODEL_URL")


@pytest.mark.parametrize("mode", ["whole", "stream"])
@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
def test_real_model_calls_tool_and_server_accepts_result(provider, mode):
    tools = toolwire.ToolRegistry()

    @tools.tool
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        return f"It is 21 degrees in {city}."

    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    token_limit = {"openai": {"max_tokens": 200}, "openai-responses": {"max_output_tokens": 200}}.get(provider, {})

    def run_turn():
        response = send_request(
            provider, URL, tools.export(provider), messages, mode, extra_body={"temperature": 0}, **token_limit
        )
        turn = tools.dispatch_all(provider, response)
        messages.extend(turn.messages)
        return turn

    first = run_turn()
    assert (first.stop, first.results[0].value) == ("tools", "It is 21 degrees in Paris.")
    second = run_turn()
    assert second.text or second.results
