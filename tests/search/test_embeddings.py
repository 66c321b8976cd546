"""Semantic search with `embed=`."""

import asyncio

import pytest

from tests.search.shop import create_shop_registry, dispatch_call
from toolwire import Tool, ToolwireError, testing

SYNONYM_GROUPS = [("weather", "umbrella"), ("money", "reimburse"), ("time", "hour")]


def embed(texts):
    return [[float(any(word in text for word in words)) for words in SYNONYM_GROUPS] for text in texts]


async def aembed(texts):
    await asyncio.sleep(0)
    return embed(texts)


@pytest.mark.parametrize("function", [embed, aembed])
def test_search_with_embed_matches_query_without_shared_keywords(function):
    assert create_shop_registry().search("umbrella") == []
    tools = create_shop_registry(embed=function)
    response = testing.response("openai", ("search_tools", {"query": "umbrella"}))
    assert tools.search("umbrella") == asyncio.run(tools.asearch("umbrella")) == [tools["get_forecast"]]
    for turn in (tools.dispatch_all("openai", response), asyncio.run(tools.adispatch_all("openai", response))):
        assert [tool["name"] for tool in turn.results[0].data["tools"]] == ["get_forecast"]
    assert tools.search("quasar") == []


def test_search_embeds_each_tool_once_on_first_use():
    texts = []
    tools = create_shop_registry(embed=lambda batch: texts.extend(batch) or embed(batch))
    tools.export("openai")
    assert texts == []
    tools.search("q")
    tools.subset(tags="weather").search("q")
    tools.register(Tool(name="new"))
    tools.search("q")
    assert len([text for text in texts if text != "q"]) == len(tools)


@pytest.mark.parametrize("output", [None, [], [["a"]] * 3, [[float("nan")]] * 3])
def test_search_invalid_embed_output_raises_and_search_tool_falls_back_to_keywords(output, caplog):
    tools = create_shop_registry(embed=lambda texts: output)
    with pytest.raises(ToolwireError, match="embed="):
        tools.search("weather")
    assert dispatch_call(tools, "search_tools", {"query": "weather"}).data["tools"][0]["name"] == "get_forecast"
    assert "keywords only" in caplog.text
