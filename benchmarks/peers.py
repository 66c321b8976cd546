"""The most direct public API of each peer library, with no agent loop.

A runner wraps a function, and maps JSON argument text to result text. A peer that has only an async API gets an async
tool, so that it is not charged for a thread.
"""

import functools
import json

lazy import agents
lazy import anthropic
lazy import fastmcp.tools
lazy import langchain_core.tools
lazy import pydantic_ai
lazy import toolregistry
lazy from agents.tool_context import ToolContext
lazy from pydantic_ai.messages import ToolReturnPart
lazy from pydantic_ai.models.test import TestModel

from benchmarks.timing import LOOP


def make_async(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def wrap_with_json(call):
    return lambda arguments: json.dumps(call(json.loads(arguments)))


def create_anthropic_async_runner(function):
    tool = anthropic.beta_async_tool(make_async(function))

    async def run_tool(arguments):
        return json.dumps(await tool.call(json.loads(arguments)))

    return run_tool


def create_openai_agents_runner(function):
    tool = agents.function_tool(make_async(function), strict_mode=False, failure_error_function=None)
    context = ToolContext(None, tool_name=tool.name, tool_call_id="1", tool_arguments="{}")

    async def run_tool(arguments):
        return json.dumps(await tool.on_invoke_tool(context, arguments))

    return run_tool


def create_pydantic_ai_runner(function):
    name = function.__name__
    toolset = pydantic_ai.FunctionToolset([make_async(function)])
    context = pydantic_ai.RunContext(deps=None, model=TestModel(), usage=pydantic_ai.RunUsage())
    tool = LOOP.run_until_complete(toolset.get_tools(context))[name]

    async def run_tool(arguments):
        value = await toolset.call_tool(name, tool.args_validator.validate_json(arguments), context, tool)
        return ToolReturnPart(name, value, "1").model_response_str()

    return run_tool


def create_fastmcp_runner(function):
    tool = fastmcp.tools.Tool.from_function(make_async(function))

    async def run_tool(arguments):
        result = await tool.run(json.loads(arguments))
        return result.content[0].text

    return run_tool


RUNNERS = {
    "anthropic": lambda function: wrap_with_json(anthropic.beta_tool(function).call),
    "openai-agents": create_openai_agents_runner,
    "pydantic-ai": create_pydantic_ai_runner,
    "langchain-core": lambda function: wrap_with_json(langchain_core.tools.tool(function).invoke),
    "fastmcp": create_fastmcp_runner,
    "toolregistry": lambda function: wrap_with_json(toolregistry.Tool.from_function(function).run),
}
ASYNC_RUNNERS = {
    "anthropic": create_anthropic_async_runner,
    **{name: RUNNERS[name] for name in ("openai-agents", "pydantic-ai", "fastmcp")},
}

# Each program defines `f` as a tool, exports it, and sets `out` by calling it with the arguments `A`.
COLD_START_PROGRAMS = {
    "anthropic": """
from anthropic import beta_tool
tool = beta_tool(f)
tool.to_dict()
out = tool.call(A)
""",
    "openai-agents": """
import asyncio, json, agents
from agents.tool_context import ToolContext
tool = agents.function_tool(f)
context = ToolContext(None, tool_name="f", tool_call_id="1", tool_arguments=json.dumps(A))
out = asyncio.run(tool.on_invoke_tool(context, json.dumps(A)))
""",
    "pydantic-ai": """
from pydantic_ai import Tool
tool = Tool(f)
tool.tool_def
out = f(**tool.function_schema.validator.validate_python(A))
""",
    "langchain-core": """
from langchain_core.tools import tool as make_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
tool = make_tool(f)
convert_to_openai_tool(tool)
out = tool.invoke(A)
""",
    "fastmcp": """
import asyncio
from fastmcp.tools import Tool
tool = Tool.from_function(f)
tool.to_mcp_tool()
out = asyncio.run(tool.run(A)).structured_content
""",
    "toolregistry": """
from toolregistry import ToolRegistry
tools = ToolRegistry()
tools.register(f)
tools.get_schemas()
out = tools.get_tool("f").run(A)
""",
}
