"""`tools.subset(tools.search(message))`, which selects the tools of a request for a small model."""

import pytest

from tests.schema.provider_rules import get_declarations
from toolwire import Approve, ToolRegistry, testing


@pytest.fixture
def tools():
    tools = ToolRegistry()

    @tools.tool
    def get_forecast(city: str) -> str:
        """Get the weather forecast for a city."""
        return f"Sunny in {city}."

    @tools.tool.approval
    def refund(order: str) -> str:
        """Give a customer their money back."""
        return f"Refunded {order}."

    return tools


@pytest.mark.parametrize("provider", ["openai", "ollama"])
def test_subset_of_search_exports_and_dispatches_only_matches(tools, provider):
    selected = tools.subset(tools.search("What's the weather like in Oslo today?", limit=3))
    assert [tool["name"] for tool in get_declarations(selected.export(provider))] == ["get_forecast"]
    response = testing.response(provider, ("get_forecast", {"city": "Oslo"}), ("refund", {"order": "A1"}))
    forecast, refund = selected.dispatch_all(provider, response).results
    assert (forecast.text, refund.status) == ("Sunny in Oslo.", "error")


def test_subset_of_search_pending_call_is_settled_by_registry(tools):
    selected = tools.subset(tools.search("I want my money back"))
    [pending] = selected.dispatch_all("openai", testing.response("openai", ("refund", {"order": "A1"}))).pending
    assert tools.settle(pending.id, Approve()).results[0].text == "Refunded A1."


def test_subset_of_empty_search_exports_no_tools(tools):
    assert tools.subset(tools.search("Hello!")).export("openai") == []
