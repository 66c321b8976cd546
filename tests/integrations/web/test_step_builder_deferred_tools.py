"""Deferred tools in a chat, with the real clients."""

import json
import re

import httpx2
import pytest
from fastapi import FastAPI
from pydantic import BaseModel

from tests.integrations.web.shop import PAY, SEARCH
from toolwire import Approve, Limits, ToolError
from toolwire.integrations.openapi import import_openapi


@pytest.fixture
def registry_options():
    return {"defer_loading": True, "page_results": True, "limits": Limits(max_result_size=2000)}


def wrap_in_call_tool(name, arguments):
    return ("call_tool", {"name": name, "arguments": arguments})


def test_deferred_call_has_target_name_label_and_arguments(shop, page):
    strict_mode_call = wrap_in_call_tool("search", json.dumps(SEARCH[1]))
    calls = [wrap_in_call_tool(*SEARCH), strict_mode_call, wrap_in_call_tool(*PAY)]
    shop.queue_responses(("search_tools", {"query": "pay"}), calls, "Paid.")
    for view in (page.run("send", "Buy"), page.reload().get_view()):
        assert view.states == [
            ("search_tools", "ok"),
            ("search", "ok"),
            ("search", "ok"),
            ("pay", "approval-requested"),
        ]
        assert [call["metadata"]["label"] for call in view.calls] == ["Search tools", *["Searching"] * 2, "Paying"]
        assert [call["input"] for call in view.calls[1:]] == [SEARCH[1], SEARCH[1], {"amount": 5, "currency": "EUR"}]
    assert (page.run("approve", "pay", True).texts, shop.executions) == (["Paid."], ["search", "search", 5])


def test_invalid_deferred_call_has_target_arguments(shop, page):
    shop.queue_responses(wrap_in_call_tool("pay", {"amount": "many"}), "Sorry.")
    (call,) = page.run("send", "Buy").calls
    assert (call["name"], call["state"], call["input"]) == ("pay", "error", {"amount": "many"})


def test_deferred_call_with_duplicate_name_key_is_rejected(shop, page):
    shop.queue_responses(("call_tool", '{"name": "search", "arguments": {"amount": 5}, "name": "pay"}'), "Sorry.")
    view = page.run("send", "Buy")
    assert view.states == [("search", "error"), ("call_tool", "error")]
    assert "the key 'name' is given twice" in view.calls[1]["output"]
    assert (shop.tools.pending("ana"), shop.executions) == ([], [])


class Batch(BaseModel):
    customer: str
    count: int


def test_deferred_openapi_tool_applies_guard_approver_and_pagination(shop, page):
    service = FastAPI()
    issued = []

    @service.post("/vouchers", operation_id="issue_vouchers", summary="Issue gift vouchers")
    def create_vouchers(batch: Batch):
        issued.append(batch)
        return [f"VOUCHER-{number}" for number in range(batch.count)]

    def reject_own_account(run):
        if run.input["customer"] == run.context.value:
            raise ToolError("You may not issue vouchers to yourself.")

    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(service))
    with import_openapi(shop.tools, service.openapi(), base_url="http://service.test", client=client):
        tool = shop.tools["issue_vouchers"]
        shop.tools.register(tool, guard=reject_own_account, approver=lambda call, by: by == "maria", replace=True)
        shop.serve(context=lambda request: request.headers["x-user"])
        calls = [wrap_in_call_tool("issue_vouchers", {"customer": name, "count": 900}) for name in ("ana", "bo")]
        shop.queue_responses(("search_tools", {"query": "gift voucher"}), *calls)
        search_call, rejected_call, pending_call = page.run("send", "Vouchers, please").calls
        assert "issue_vouchers" not in [declaration["function"]["name"] for declaration in shop.offered_tools]
        assert search_call["output"]["tools"][0]["name"] == "issue_vouchers"
        assert rejected_call["output"] == "You may not issue vouchers to yourself."
        assert (pending_call["name"], pending_call["input"]) == ("issue_vouchers", {"customer": "bo", "count": 900})
        assert (pending_call["metadata"]["needsApprover"], issued) == (True, [])

        (call,) = shop.tools.pending(by="maria")
        (result,) = shop.tools.settle(call.id, Approve(), by="maria", context="ana", resume=False).results

    result_id = re.search(r"read_result with id ([\w-]+)", result.text)[1]
    shop.queue_responses(("read_result", {"id": result_id, "start": 500, "end": 501}), "Here they are.")
    view = page.run("retry")
    assert view.states[2:] == [("issue_vouchers", "ok"), ("read_result", "ok")]
    assert (view.texts, issued) == (["Here they are."], [Batch(customer="bo", count=900)])
    truncated, part = shop.summarize_model_input()[-3::2]
    assert "VOUCHER-500" not in truncated
    assert "VOUCHER-500" in part
