import asyncio
import json
import random
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client

from tests.payloads import make_call_block, make_response
from tests.results.strategies import json_values
from toolwire import Answer, Approve, DefinitionError, Limits, MemoryStore, Row, StoreError, ToolRegistry
from toolwire.integrations.mcp import create_server
from toolwire.pagination.result_cache import CachedResult, ResultCache
from toolwire.storage.factory import open_store

ROWS = [{"id": n, "city": f"City {n}", "note": "é" * 20} for n in range(1000)]
PAGE = {"rows": ROWS, "next_cursor": "abc"}
LOG = "".join(f"line {n}\n" for n in range(5000))


def create_registry(value=PAGE, store=None, limit=2000, **options):
    settings = {"expires_in": options.pop("expires_in", 60), "limits": Limits(max_result_size=limit)}
    tools = ToolRegistry(store, page_results=True, **settings)
    tools.register(lambda: value, name="get", **options)
    return tools


def call_tool(tools, name, arguments, owner=None):
    return tools.dispatch("openai", make_call_block(name, arguments), owner=owner)


def set_cache_size(monkeypatch, row_count):
    monkeypatch.setattr("toolwire.pagination.result_cache._SHARD_COUNT", 1)
    monkeypatch.setattr("toolwire.pagination.result_cache._SHARD_SIZE", row_count)


def extract_result_id(result):
    return re.search(r"read_result with id (\w+)", result.text)[1]


def cache_result(tools, owner=None):
    return extract_result_id(call_tool(tools, "get", {}, owner))


def read_page(tools, result_id, owner=None, **arguments):
    result = call_tool(tools, "read_result", {"id": result_id, **arguments}, owner)
    assert result.status == "ok", result.text
    assert len(result.text) <= tools.limits.max_result_size
    return json.loads(result.text)


def iter_pages(tools, result_id, **arguments):
    page = read_page(tools, result_id, **arguments)
    yield page
    while page.get("end") != page.get("total"):
        page = read_page(tools, result_id, start=page["end"], **arguments)
        yield page


def read_text(tools, result_id, **arguments):
    return "".join(page["value"] for page in iter_pages(tools, result_id, **arguments))


def read_value(tools, result_id, path=""):
    """Reconstruct the value at `path` page by page, recursing into each member that exceeds a page."""
    parts = []
    for page in iter_pages(tools, result_id, path=path):
        value = page["value"]
        if "note" in page and isinstance(value, list):
            value = [read_value(tools, result_id, f"{path}/{page['start']}")]
        elif "note" in page:
            (key,) = value
            if "keys truncated" in str(value[key]):  # The key itself does not fit in a page.
                return json.loads(read_text(tools, result_id, path=path, as_text=True))
            value = {key: read_value(tools, result_id, f"{path}/{key.replace('~', '~0').replace('/', '~1')}")}
        parts.append(value)
    if isinstance(parts[0], dict):
        return {key: value for part in parts for key, value in part.items()}
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    if isinstance(parts[0], str) and "digits" in page:
        return int("".join(parts))
    return "".join(parts) if isinstance(parts[0], str) else parts[0]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(json_values.filter(lambda value: len(json.dumps(value)) < 15_000), st.integers(200, 1500))
def test_read_result_pages_reconstruct_any_json_value(value, limit):
    value = [value, "x" * limit]
    tools = create_registry(value, limit=limit)
    result = call_tool(tools, "get", {})
    assert len(result.text) <= limit
    assert isinstance(json.loads(result.text), list)
    assert read_value(tools, extract_result_id(result)) == value


def test_truncated_object_preserves_structure_and_includes_result_id():
    tools = create_registry()
    result = call_tool(tools, "get", {})
    truncated = json.loads(result.text)
    assert (truncated["rows"][0], truncated["next_cursor"], result.value) == (ROWS[0], "abc", PAGE)
    page = read_page(tools, extract_result_id(result), path="/rows", start=500, end=503)
    assert page == {"start": 500, "end": 503, "total": 1000, "value": ROWS[500:503]}
    assert read_page(tools, extract_result_id(result), path="/rows", start=-1)["value"] == ROWS[-1:]
    assert read_page(tools, extract_result_id(result), path="/rows/999/id") == {"value": 999}


def test_read_result_text_supports_range_and_search():
    tools = create_registry(LOG)
    result = call_tool(tools, "get", {})
    assert result.text.startswith("line 0\n")
    assert result.text.endswith("line 4999\n")
    assert read_text(tools, extract_result_id(result)) == LOG
    (match,) = read_page(tools, extract_result_id(result), search="LINE 2500")["value"]
    assert "line 2500" in match["text"]
    assert LOG[match["start"] :].startswith(match["text"])


def test_read_result_json_search_returns_paginated_paths():
    tools = create_registry()
    result_id = cache_result(tools)
    assert [match["path"] for match in read_page(tools, result_id, search="777")["value"]] == [
        "/rows/777/id",
        "/rows/777/city",
    ]
    assert read_page(tools, result_id, search="cursor")["value"] == [{"path": "/next_cursor"}]
    assert read_page(tools, result_id, search=".*")["total"] == 0
    matches = [match for page in iter_pages(tools, result_id, path="/rows", search="city 9") for match in page["value"]]
    assert len({match["path"] for match in matches}) == 111


@pytest.mark.parametrize("path", ["/row", "/rows/1000", "/rows/-1001", "/rows/²", "/next_cursor/0", "rows[*]"])
def test_read_result_invalid_path_returns_example_path(path):
    tools = create_registry()
    result = call_tool(tools, "read_result", {"id": cache_result(tools), "path": path})
    assert result.status == "error"
    assert "/rows/0/name" in result.text


@pytest.mark.parametrize(
    "path", ["rows[7].city", "$.rows.7.city", "rows/7/city", "$['rows'][7]['city']", "/rows/-993/city"]
)
def test_read_result_accepts_alternative_path_syntax(path):
    tools = create_registry()
    assert read_page(tools, cache_result(tools), path=path)["value"] == "City 7"


def test_read_result_rejects_other_owner_and_unknown_id(store):
    tools = create_registry(store=store)
    result_id = cache_result(tools, "ana")
    assert read_page(tools, result_id, "ana", path="/next_cursor")["value"] == "abc"
    attempts = [
        (result_id, "bob"),
        (result_id, None),
        (result_id, ""),
        ("r0_" + "0" * 20, "ana"),
        ("page:0", "ana"),
        ("", "ana"),
    ]
    error_texts = {call_tool(tools, "read_result", {"id": result_id}, owner).text for result_id, owner in attempts}
    assert error_texts == {"There is no result with this id, or it has expired. Call the tool that gave it again."}


def test_read_result_expired_id_returns_error(store):
    tools = create_registry(store=store, expires_in=0.05)
    result_id = cache_result(tools)
    time.sleep(0.1)
    assert "expired" in call_tool(tools, "read_result", {"id": result_id}).text


def test_result_cache_concurrent_writes_are_readable_from_other_registry(url):
    texts = [random.Random(seed).randbytes(300_000).hex() for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda text: cache_result(create_registry(text, url)), texts))
    other_registry = create_registry(None, url)
    assert [read_page(other_registry, result_id, start=-50)["value"] for result_id in ids] == [
        text[-50:] for text in texts
    ]
    assert other_registry.pending() == []


def test_read_result_works_from_other_process(url):
    block = make_call_block(
        "read_result", {"id": cache_result(create_registry(store=url), "ana"), "path": "/rows/999/id"}
    )
    program = f"""
from toolwire import ToolRegistry
print(ToolRegistry({url!r}, page_results=True).dispatch("openai", {block!r}, owner="ana").text)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == '{"value":999}\n'


def test_result_cache_full_evicts_oldest_results(store, monkeypatch):
    set_cache_size(monkeypatch, 8)
    tools = create_registry(LOG, store)
    ids = [cache_result(tools) for _ in range(20)]
    assert [call_tool(tools, "read_result", {"id": result_id}).status for result_id in ids] == ["error"] * 12 + [
        "ok"
    ] * 8
    assert len(tools.store.find("cache", None)) == 8


def test_result_cache_full_evicts_from_owner_who_holds_most(store, monkeypatch):
    set_cache_size(monkeypatch, 8)
    monkeypatch.setattr("toolwire.pagination.result_cache._CHUNK_SIZE", 8_000)
    tools = create_registry(LOG, store)
    first_id = cache_result(tools, "ana")
    bob_ids = [cache_result(tools, "bob") for _ in range(10)]
    last_id = cache_result(tools, "carl")
    assert len(tools.store.find("cache", None)) == 8
    for result_id, owner in [(first_id, "ana"), (bob_ids[-1], "bob"), (last_id, "carl")]:
        assert read_page(tools, result_id, owner, start=-10)["value"] == LOG[-10:]


def test_result_cache_reuses_expired_rows_before_evicting(monkeypatch):
    set_cache_size(monkeypatch, 3)
    tools = create_registry()
    first_id = cache_result(tools, "ana")
    cache_result(tools, "ana")
    cache_result(create_registry(store=tools.store, expires_in=0.01), "bob")
    monkeypatch.setattr("toolwire.pagination.result_cache.time", lambda: time.time() + 5)
    cache_result(tools, "ana")
    assert read_page(tools, first_id, "ana", path="/next_cursor")["value"] == "abc"


def test_format_2_result_is_readable_after_new_results_fill_the_cache(store, monkeypatch):
    set_cache_size(monkeypatch, 4)
    snapshot = json.loads(Path(__file__).with_name("format_2_cache.json").read_text())
    tools = create_registry(store=store)
    for row in snapshot["rows"]:
        assert tools.store.put(Row(*row)._replace(version=1))
    for _ in range(5):
        cache_result(tools, "ana")
    pages = iter_pages(tools, snapshot["id"], owner="ana")
    assert [number for page in pages for number in page["value"]] == list(range(200))
    assert call_tool(tools, "read_result", {"id": snapshot["id"]}, "bob").status == "error"


def test_save_all_keeps_ids_and_rows_of_cached_results(store):
    store = open_store(store)
    cache = ResultCache(store, 60)
    results = [CachedResult(f"result {number}", 500) for number in range(3)]
    result_ids = cache.save_all(results[:2], "ana")
    *repeated_ids, new_id = cache.save_all(results, "ana")
    assert repeated_ids == result_ids
    assert [cache.load(result_id, "ana") for result_id in (*result_ids, new_id)] == results
    assert not set(cache.save_all(results, "bob")) & {*result_ids, new_id}
    assert {row.version for row in store.find("cache", None)} == {1}


def test_save_all_renews_expiry(monkeypatch):
    cache, result = ResultCache(MemoryStore(), 60), CachedResult("text", 500)
    (result_id,) = cache.save_all([result], "ana")
    for elapsed in (40, 80, 120):
        monkeypatch.setattr("toolwire.pagination.result_cache.time", lambda elapsed=elapsed: time.time() + elapsed)
        assert cache.load(result_id, "ana") == result
        assert cache.save_all([result], "ana") == [result_id]


def test_save_all_beyond_owner_share_drops_its_first_results(monkeypatch):
    set_cache_size(monkeypatch, 4)
    cache, results = ResultCache(MemoryStore(), 60), [CachedResult(str(number), 500) for number in range(6)]
    other_id = cache.save(results[0], "bob")
    result_ids = cache.save_all(results, "ana")
    assert [result_id and cache.load(result_id, "ana") for result_id in result_ids] == [None] * 3 + results[3:]
    assert cache.load(other_id, "bob") == results[0]


def test_result_cache_flooded_by_one_owner_stays_bounded_and_keeps_other_results():
    store, result = MemoryStore(), CachedResult("text", 500)
    cache = ResultCache(store, 60)
    result_ids = [cache.save(result, "ana") for _ in range(100)]
    cache.save_all([CachedResult(str(number), 500) for number in range(4_000)], "bob")
    assert [cache.load(result_id, "ana") for result_id in result_ids] == [result] * 100
    assert len(store.find("cache", None)) == 2_048


def test_prune_deletes_expired_cached_results(store):
    tools = create_registry(store=store, expires_in=0.01)
    cache_result(tools)
    time.sleep(0.05)
    assert tools.prune(0) == 0
    assert tools.store.find("cache", None) == []


@pytest.mark.parametrize("kind", ["approval", "client", "interactive"])
def test_settled_result_is_cached_formatted_for_its_owner(kind):
    answer = {"log": LOG, "password": "hunter2"}
    tools = ToolRegistry(page_results=True)
    options = {"name": "get", "format_result": lambda value: value["log"], "max_result_size": 2000}
    if kind == "approval":
        tools.tool.approval(lambda: answer, approver=lambda call, by: True, **options)
        decision, by = Approve(), "maria"
    else:
        getattr(tools.tool, kind)(input_schema={"type": "object"}, **options)
        decision, by = Answer(answer), "ana"
    turn = tools.dispatch_all("openai", make_response(("get", {})), owner="ana")
    tools.settle(turn.pending[0].id, decision, owner="ana", by=by)
    result_id = extract_result_id(tools.turn(turn.id, "ana").results[0])
    assert read_text(tools, result_id, owner="ana") == LOG
    assert call_tool(tools, "read_result", {"id": result_id}, "maria").status == "error"


def test_subset_shares_result_cache():
    tools = create_registry()
    result_id = cache_result(tools.subset(["get"]))
    assert read_page(tools, result_id, path="/rows/1") == read_page(tools.subset([]), result_id, path="/rows/1")


def test_read_result_is_loaded_when_other_tools_are_deferred():
    tools = ToolRegistry(page_results=True, defer_loading=True)
    tools.register(lambda: PAGE, name="get", max_result_size=2000)
    assert {tool["function"]["name"] for tool in tools.export("openai")} == {"search_tools", "call_tool", "read_result"}
    (declared,) = [tool for tool in tools.export("anthropic") if tool["name"] == "read_result"]
    assert "defer_loading" not in declared
    result_id = extract_result_id(call_tool(tools, "call_tool", {"name": "get", "arguments": {}}))
    arguments = {"id": result_id, "path": "/rows/5/id"}
    assert call_tool(tools, "read_result", arguments).text == '{"value":5}'
    assert call_tool(tools, "call_tool", {"name": "read_result", "arguments": arguments}).text == '{"value":5}'


def test_read_result_accepts_strict_mode_nulls():
    tools = create_registry()
    declared = tools.export("openai", strict=True)[-1]["function"]
    assert (declared["name"], declared["strict"]) == ("read_result", True)
    arguments = dict.fromkeys(declared["parameters"]["required"]) | {"path": "/rows/5/id"}
    del arguments["id"]
    assert read_page(tools, cache_result(tools), **arguments) == {"value": 5}


def test_read_result_works_over_mcp():
    async def run_calls():
        async with Client(create_server(create_registry())) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            truncated = await client.call_tool("get", {})
            page = await client.call_tool(
                "read_result", {"id": extract_result_id(truncated.content[0]), "path": "/rows/5/id"}
            )
            return names, page.content[0].text

    assert asyncio.run(run_calls()) == (["get", "read_result"], '{"value":5}')


def test_result_cache_stores_only_format_result_output():
    tools = create_registry({"log": LOG, "password": "hunter2"}, format_result=lambda value: value["log"])
    assert read_text(tools, cache_result(tools)) == LOG


def test_read_result_page_respects_original_tool_size_limit():
    tools = create_registry(limit=100_000, max_result_size=500)
    page = call_tool(tools, "read_result", {"id": cache_result(tools), "path": "/rows", "end": 1000})
    assert 400 < len(page.text) <= 500


def test_store_failure_returns_truncated_result_without_id():
    class FailingStore(MemoryStore):
        def put(self, row):
            raise StoreError("The disk is full.")

    result = call_tool(create_registry(store=FailingStore()), "get", {})
    assert (result.status, json.loads(result.text)["next_cursor"]) == ("ok", "abc")
    assert "read_result" not in result.text


def test_adispatch_pagination_uses_store_off_event_loop():
    threads = set()

    class RecordingStore(MemoryStore):
        def get(self, id):
            threads.add(threading.current_thread())
            return super().get(id)

    async def run_calls(tools):
        result = await tools.adispatch("openai", make_call_block("get", {}))
        return await tools.adispatch("openai", make_call_block("read_result", {"id": extract_result_id(result)}))

    assert asyncio.run(run_calls(create_registry(store=RecordingStore()))).status == "ok"
    assert threads
    assert threading.current_thread() not in threads


def test_untruncated_result_is_not_cached():
    tools = create_registry({"a": 1})
    assert call_tool(tools, "get", {}).text == '{"a":1}'
    assert tools.store.find("cache", None) == []


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic", "gemini", "bedrock", "mcp"])
def test_read_result_is_exported_but_not_listed(provider):
    tools = create_registry()
    assert "read_result" in json.dumps(tools.export(provider, strict=True))
    assert "read_result" in json.dumps(tools.subset(["get"]).export(provider))
    assert [tool.name for tool in tools] == ["get"]
    assert "read_result" not in json.dumps(ToolRegistry().export(provider))


def test_register_read_result_name_raises():
    with pytest.raises(DefinitionError, match="read_result"):
        create_registry().register(lambda: 1, name="read_result")
