from typing import Any

import pytest

from tests.integrations.web.http_client import (
    AG_UI_BODY,
    post_and_parse_events,
    post_chat,
)
from tests.integrations.web.pages import ag_ui_only
from tests.integrations.web.shop import (
    PAY,
    SEARCH,
)

pytestmark = pytest.mark.anyio


@ag_ui_only
def test_ag_ui_approval_interrupt_is_closed_by_new_message(shop, approval_page):
    (interrupt,) = approval_page.get_view().interrupts
    assert (interrupt["reason"], interrupt["message"]) == ("tool_call", "This charges your card.")
    shop.queue_responses("As you wish.")
    view = approval_page.run("send", "Forget it")
    assert (view.interrupts, view.calls[0]["output"]) == ([], "The call was cancelled and did not run.")


@ag_ui_only
@pytest.mark.parametrize(("editable", "expected_executions"), [(False, []), (True, [7])])
def test_ag_ui_edited_arguments_require_editable_tool(shop, page, editable, expected_executions):
    shop.tools.register(shop.tools["pay"], editable=editable, replace=True)
    shop.queue_responses(PAY, "Paid.")
    page.run("send", "Buy")
    view = page.run("approve", "pay", True, None, {"amount": 7})
    assert (shop.executions, view.error is None) == (expected_executions, editable)


@ag_ui_only
@pytest.mark.parametrize("page_tools", [False, True])
def test_ag_ui_page_tools_are_opt_in_and_never_replace_server_tools(shop, open_page, page_tools):
    shop.serve(page_tools=page_tools)
    page = open_page(tools=[{"name": name, "description": "The page's"} for name in ("search", "pay", "dim")])
    shop.queue_responses([SEARCH, PAY, ("dim", {})], "Done.")
    view = page.run("send", "Buy")
    assert view.states == [("search", "ok"), ("pay", "approval-requested"), ("dim", "open" if page_tools else "error")]
    functions = [declaration["function"] for declaration in shop.offered_tools]
    page_tool_names = [function["name"] for function in functions if function.get("description") == "The page's"]
    assert (page_tool_names, "dim" in shop.tools) == (["dim"] * page_tools, False)
    page.run("answer", "dim", "dimmed")
    assert page.run("approve", "pay", True).texts == ["Done."]
    assert (shop.summarize_model_input()[-1] == "dimmed") == page_tools


@pytest.mark.parametrize("output", [Any, object])
async def test_ag_ui_image_in_tool_message_is_sent_to_model(shop, output):
    @shop.tools.tool.client
    def screenshot() -> output: ...

    shop.queue_responses(("screenshot", {}), "I see.")
    started, call, *_ = await post_and_parse_events(shop, AG_UI_BODY)
    assert started["protocolVersion"] == "1.0"
    image = {"type": "image", "source": {"type": "data", "value": "iVBORw0KGgo=", "mimeType": "image/png"}}
    reply = {"id": call["parentMessageId"], "role": "assistant", "toolCalls": [{"id": call["toolCallId"]}]}
    answer = {"id": "t1", "role": "tool", "toolCallId": call["toolCallId"], "content": [image]}
    await post_chat(shop, {**AG_UI_BODY, "messages": [*AG_UI_BODY["messages"], reply, answer]})
    assert "data:image/png;base64,iVBORw0KGgo=" in str(shop.model_inputs[-1])
