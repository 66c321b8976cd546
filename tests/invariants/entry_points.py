"""Every entry point, and the marks that select those to which a test applies.

A test that uses the `driver` fixture runs through all of them. To add an entry point, list its `Driver` here.
"""

import pytest

from tests.invariants.drivers import cli, frameworks, mcp, registry, web

DRIVER_TYPES = {
    "call": registry.CallDriver,
    "dispatch": registry.DispatchDriver,
    "adispatch": registry.AsyncDispatchDriver,
    "call_tool": registry.CallToolDriver,
    "bus": registry.BusDriver,
    "mcp": mcp.McpDriver,
    "mcp+call_tool": mcp.McpCallToolDriver,
    "mcp-legacy": mcp.LegacyMcpDriver,
    "ai-sdk": web.AiSdkDriver,
    "ag-ui": web.AgUiDriver,
    "pydantic-ai": frameworks.PydanticAIDriver,
    "langchain": frameworks.LangChainDriver,
    "openai-agents": frameworks.OpenAIAgentsDriver,
    "cli-call": cli.CliCallDriver,
    "cli-operator": cli.CliOperatorDriver,
}


def select_drivers(predicate):
    names = [name for name, driver_type in DRIVER_TYPES.items() if predicate(driver_type)]
    assert names, "predicate matches no driver"
    return pytest.mark.parametrize("driver_type", names, indirect=True)


def requires(*capabilities):
    """Run the test through each entry point that declares no limitation for `capabilities`."""
    return select_drivers(lambda driver_type: driver_type.limitations.keys().isdisjoint(capabilities))
