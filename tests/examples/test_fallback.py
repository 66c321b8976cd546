"""examples/fallback.py, through the real SDKs. Set TOOLWIRE_MODEL_URL for a real model as the last provider."""

import json
import os
import runpy
from pathlib import Path

from tests.providers.history_rules import assert_valid_history
from tests.providers.loopback import serve_responses
from tests.providers.traffic import make_provider_response


def test_fallback_example_carries_pending_approval_across_three_providers(monkeypatch, capsys):
    refund = make_provider_response("anthropic", ("x", "refund_order", {"order_id": "A17"}), thinking="Private.")
    delay = make_provider_response("openai-responses", text="Three days.", thinking="Private.")
    confirmation = make_provider_response("openai", text="Yes.")
    with (
        serve_responses("anthropic", refund, 529) as (anthropic_url, _),
        serve_responses("openai-responses", delay, 503) as (openai_url, openai_requests),
        serve_responses("openai", confirmation) as (local_url, local_requests),
    ):
        real_url = os.environ.get("TOOLWIRE_MODEL_URL")
        urls = {"ANTHROPIC_BASE_URL": anthropic_url, "OPENAI_BASE_URL": openai_url}
        keys = {"ANTHROPIC_API_KEY": "none", "OPENAI_API_KEY": "none"}
        for name, value in (urls | keys | {"LOCAL_MODEL_URL": f"{real_url or local_url}/v1"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("builtins.input", lambda prompt: "y")
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fallback.py"))

    assert "openai-responses: Three days.\nopenai: " in capsys.readouterr().out
    assert_valid_history("openai-responses", openai_requests[0]["input"])
    assert "has not run yet" in json.dumps(openai_requests[0])
    assert "Private." not in json.dumps([openai_requests[0], local_requests])
    if not real_url:
        messages = local_requests[0]["messages"]
        assert_valid_history("openai", messages)
        assert [message["content"] for message in messages[3:6:2]] == ["Order A17 was refunded.", "Three days."]
