"""The tokens that tools add to each request, beside the peers.

They are counted in compact JSON with an open model's tokenizer. Provider tokenizers differ, so compare the rows.
"""

import json
from datetime import date
from statistics import mean
from typing import Literal

import agents
import anthropic
import fastmcp
import langchain_core.tools
import pydantic_ai
import toolregistry
from fastmcp.server.transforms.search import BM25SearchTransform
from huggingface_hub import hf_hub_download
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel
from tokenizers import Tokenizer

from benchmarks.search import RESULT_LIMIT, create_registry, load_datasets, sample_specs
from benchmarks.timing import LOOP, print_table
from toolwire import Tool, ToolRegistry, testing

TOKENIZER = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")).compile()


def count_tokens(data):
    text = data if isinstance(data, str) else json.dumps(data, separators=(",", ":"), ensure_ascii=False)
    return len(TOKENIZER.encode(text).ids)


class Passenger(BaseModel):
    name: str
    birth_date: date
    seat: str | None = None


def book(flight: str, passengers: list[Passenger], cabin: Literal["economy", "first"] = "economy", bags: int = 0):
    """Book a flight."""


SCHEMAS = {
    "toolwire": lambda: Tool(execute=book).input_schema,
    "anthropic": lambda: anthropic.beta_tool(book).input_schema,
    "openai-agents": lambda: agents.function_tool(book, strict_mode=False).params_json_schema,
    "pydantic-ai": lambda: pydantic_ai.Tool(book).tool_def.parameters_json_schema,
    "langchain-core": lambda: convert_to_openai_tool(langchain_core.tools.tool(book))["function"]["parameters"],
    "fastmcp": lambda: fastmcp.tools.Tool.from_function(book).parameters,
    "toolregistry": lambda: toolregistry.Tool.from_function(book).get_schema()["function"]["parameters"],
}


def count_loaded_tokens(specs):
    tools = ToolRegistry()
    for tool in create_registry(specs):
        tools.register(tool, defer_loading=False)
    return count_tokens(tools.export("openai", dialect={"max_tools": None}))


# Each of these returns the token count of the tool list, and the mean token count of a search result.


def measure_toolwire(specs, queries):
    tools = create_registry(specs)
    results = []
    for query in queries:
        turn = tools.dispatch_all("openai", testing.response("openai", ("search_tools", {"query": query})))
        results.append(turn.results[0].text)
    return count_tokens(tools.export("openai")), mean(map(count_tokens, results))


def measure_fastmcp(specs, queries):
    server = fastmcp.FastMCP(transforms=[BM25SearchTransform(max_results=RESULT_LIMIT)])
    for spec in specs:
        tool = fastmcp.tools.Tool(name=spec["name"], description=spec["description"], parameters=spec["input_schema"])
        server.add_tool(tool)

    async def measure_tokens():
        listed = []
        for tool in await server.list_tools():
            function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            listed.append({"type": "function", "function": function})
        results = []
        for query in queries:
            result = await server.call_tool("search_tools", {"query": query})
            results.append("".join(block.text for block in result.content))
        return count_tokens(listed), mean(map(count_tokens, results))

    return LOOP.run_until_complete(measure_tokens())


def main():
    print_table(
        ["One typed function's schema", "Tokens"],
        ([name, count_tokens(get_schema())] for name, get_schema in SCHEMAS.items()),
    )

    _, specs, queries = load_datasets()
    loaded_tokens = count_loaded_tokens(sample_specs(specs, 500))
    rows = [["500 tools, all loaded", f"{loaded_tokens:,}", "", "100%"]]
    for name, measure in {"toolwire": measure_toolwire, "fastmcp": measure_fastmcp}.items():
        for count in (500, 10_000):
            listed, result_tokens = measure(sample_specs(specs, count), queries)
            rows.append(
                [
                    f"{name}, {count:,} deferred",
                    listed,
                    f"{result_tokens:,.0f}",
                    f"{(listed + result_tokens) / loaded_tokens:.1%}",
                ]
            )
    print_table(["Real tools", "The tool list", "One search", "Both, of the first row"], rows)


if __name__ == "__main__":
    main()
