"""A registry with deferred tools, and helpers to dispatch calls to it."""

from toolwire import ToolRegistry, testing

NATIVE_PROVIDERS = ["anthropic", "openai-responses", "gemini-interactions"]
PORTABLE_PROVIDERS = ["openai", "openai-functions", "gemini", "gemini-openapi", "bedrock", "ollama", "mcp"]


def create_shop_registry(**settings):
    tools = ToolRegistry(defer_loading=True, **settings)

    @tools.tool(defer_loading=False)
    def clock() -> str:
        """Tell the time."""
        return "noon"

    @tools.tool(tags=["weather"], label="Forecast")
    def get_forecast(city: str, days: int = 1) -> dict:
        """Get the weather forecast for a city."""
        return {"city": city, "days": days}

    @tools.tool.approval(name="billing/refund", tags=["billing"], label="Refund")
    def refund(order: str, amount: int) -> str:
        """Give a customer their money back."""
        return f"Refunded {amount} on {order}."

    return tools


def dispatch_call(tools, name, arguments, provider="openai"):
    return tools.dispatch_all(provider, testing.response(provider, (name, arguments))).results[0]


def make_search_response(provider, query, *calls):
    """Return a response that searches for `query` in the form that the export to `provider` declares."""
    if provider != "openai-responses":
        return testing.response(provider, ("search_tools", {"query": query}), *calls)
    response = testing.response(provider, *calls)
    item = {"type": "tool_search_call", "id": "tsc_1", "call_id": "s1", "execution": "client", "status": "completed"}
    response["output"].insert(0, item | {"arguments": {"query": query}})
    return response
