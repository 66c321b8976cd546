"""Requests over a real socket, verified against what FastAPI parsed."""

import asyncio
import socket
import threading
import time
from base64 import b64encode

import httpx2
import pytest
import uvicorn
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.integrations.openapi.app import PNG, app, received
from tests.integrations.openapi.specs import call_tool
from tests.payloads import make_response
from toolwire import Approve, DefinitionError, File, Image, InvalidArguments, ToolRegistry
from toolwire.integrations.openapi import aimport_openapi, import_openapi


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def import_api(url, **options):
    tools = ToolRegistry()
    import_openapi(tools, f"{url}/openapi.json", **{"approval": False, **options})
    return tools


@pytest.fixture(scope="module")
def tools(url):
    return import_api(url)


def test_parameters_arrive_in_declared_locations(tools):
    arguments = {"shop": "a b?#é", "q": "x&y=z+%", "tag": ["a,b", "c"], "in_stock": False, "limit": 5}
    echoed = tools.call("find_items", arguments | {"x-trace": "t 1", "theme": "dark"})
    assert echoed == arguments | {"trace": "t 1", "theme": "dark"}


def test_omitted_or_null_parameter_is_not_sent(tools):
    echoed = tools.call("find_items", {"shop": "s", "q": None})
    assert (echoed["q"], echoed["limit"]) == (None, 10)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(shop=st.text() | st.text("./\\%2eF?#;", max_size=5), q=st.text(min_size=1))
def test_string_parameter_round_trips_or_is_rejected(tools, shop, q):
    result = call_tool(tools, "find_items", {"shop": shop, "q": q})
    if shop in ("", ".", "..") or "/" in shop or "\\" in shop:
        assert "Nothing was sent" in result.text
    else:
        assert (result.value["shop"], result.value["q"]) == (shop, q)


def test_json_body_fields_become_arguments(tools):
    parts = [{"name": "leg", "parts": [{"name": "foot"}]}]
    item = {"name": "stool ✓", "price": 9.5, "made": None, "parts": parts, "pet": {"kind": "cat", "lives": 9}}
    assert tools.call("add_item", item | {"notify": True}) == {"item": item, "notify": True}
    assert isinstance(call_tool(tools, "add_item", item | {"price": 0}).error, InvalidArguments)
    assert "id" not in tools["add_item"].input_schema["properties"]


def test_colliding_or_non_object_body_is_one_argument(tools):
    assert tools.call("rename_item", {"name": "a", "body": {"name": "b", "price": 1}}) == {"old": "a", "new": "b"}
    assert tools.call("add_sizes", {"body": [1, 2]}) == [1, 2]


def test_form_body_is_parsed(tools):
    note = {"text": "a&b=c+d é\n", "labels": ["x", "y z"], "urgent": True}
    assert tools.call("add_note", note) == note


def test_multipart_files_accept_text_and_data_urls(tools):
    files = ["héllo", f"data:image/png;name=cat.png;base64,{b64encode(PNG).decode()}"]
    assert tools.call("upload", {"title": "Two", "files": files}) == {
        "title": "Two",
        "files": [["files.txt", "text/plain", "héllo".encode().hex()], ["cat.png", "image/png", PNG.hex()]],
    }
    assert "valid base64" in call_tool(tools, "upload", {"title": "", "files": ["data:image/png;base64,?"]}).text


def test_multipart_upload_overrides_application_content_type(url):
    tools = import_api(url, headers={"Content-Type": "application/json"})
    assert tools.call("upload", {"title": "One", "files": ["a"]})["title"] == "One"


def test_responses_convert_to_result_values(tools):
    assert tools.call("picture", {}) == Image(PNG, "image/png")
    assert tools.call("report", {}) == File(b"%PDF-1.7", "application/pdf", "résumé.pdf")
    assert tools.call("remove_item", {"name": "a"}) == {"status": 204}
    assert tools.call("moved", {})["shop"] == "main"


def test_http_error_includes_status_and_body(tools):
    result = call_tool(tools, "remove_item", {"name": "missing"})
    assert result.status == "error"
    assert 'HTTP 404 Not Found: {"detail":"No such item."}' in result.text


def test_approval_is_required_for_writes_only(url):
    tools = ToolRegistry()
    with import_openapi(tools, app.openapi(), base_url=url, prefix="shop_", tags=["shop"]) as imported:
        calls = ("shop_find_items", {"shop": "s"}), ("shop_add_item", {"name": "approved", "price": 1})
        turn = tools.dispatch_all("openai", make_response(*calls))
        assert [result.status for result in turn.results] == ["ok", "pending"]
        assert "approved" not in received
        tools.settle(turn.pending[0].id, Approve())
        assert received.count("approved") == 1
        assert tools["shop_find_items"].tags == ("catalogue", "shop")
        assert imported.skipped == []
    assert len(tools) == 0


def test_per_user_headers_do_not_share_cookies(url):
    async def get_token(context):
        return {"X-Shop-Pass": f"{context.value}-0123456789"}

    for client in (None, httpx2.Client()):
        tools = import_api(url, headers=get_token, client=client)
        for user in ("ana", "bob"):
            assert tools.call("me", {}, context=user) == {"user": user, "key": "[redacted]", "has_session": False}


@pytest.mark.parametrize("make_client", [lambda: None, httpx2.AsyncClient])
def test_write_timeout_is_unknown_and_not_retried(url, make_client):
    received.clear()
    tools = ToolRegistry()
    import_openapi(tools, app.openapi(), base_url=url, client=make_client(), approval=False, timeout=1)
    assert call_tool(tools, "pay").status == "unknown"
    assert received.count("payment") == 1


@pytest.mark.parametrize("make_client", [lambda: None, httpx2.AsyncClient])
def test_response_timeout_and_size_limit_are_enforced(url, make_client):
    tools = ToolRegistry()
    import_openapi(tools, app.openapi(), base_url=url, client=make_client(), timeout=0.3, prefix="slow_")
    import_openapi(tools, app.openapi(), base_url=url, client=make_client(), max_response_size=5000)
    slow = call_tool(tools, "slow_endless", {"pause": 0.05})
    assert (slow.status, "did not answer in time" in slow.text) == ("error", True)
    assert "larger than the limit of 5,000 bytes" in call_tool(tools, "endless", {"pause": 0.001}).text


def test_connection_is_not_reused_near_server_keep_alive_timeout(url, monkeypatch):
    tools, addresses = import_api(url), set()
    send_request = httpx2.HTTPTransport.handle_request

    def record_address(transport, request):
        response = send_request(transport, request)
        addresses.add(response.extensions["network_stream"].get_extra_info("client_addr"))
        return response

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", record_address)
    tools.call("find_items", {"shop": "first"})
    time.sleep(1.5)
    tools.call("find_items", {"shop": "second"})
    assert len(addresses) == 2


def test_write_connection_failure_is_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        tools = ToolRegistry()
        import_openapi(tools, app.openapi(), base_url=f"http://127.0.0.1:{unused.getsockname()[1]}", approval=False)
        result = call_tool(tools, "pay")
    assert (result.status, "Nothing was sent" in result.text) == ("error", True)


def test_tools_run_on_any_event_loop(url):
    tools = ToolRegistry()
    asyncio.run(aimport_openapi(tools, f"{url}/openapi.json"))
    for shop in ("a", "b"):
        assert asyncio.run(tools.acall("find_items", {"shop": shop}))["shop"] == shop
    assert tools.call("find_items", {"shop": "c"})["shop"] == "c"


@pytest.mark.parametrize(
    "client", [TestClient(app), httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://app.test")]
)
def test_in_process_client_needs_no_socket(client):
    tools = ToolRegistry()
    with import_openapi(tools, app.openapi(), client=client):
        assert tools.call("find_items", {"shop": "s"})["shop"] == "s"
    assert not client.is_closed


def test_import_missing_spec_url_raises(url):
    with pytest.raises(DefinitionError, match=r"/nothing\.json: HTTP 404\.$"):
        import_openapi(ToolRegistry(), f"{url}/nothing.json?token=0123456789")
