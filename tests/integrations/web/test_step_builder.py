import pytest

from tests.integrations.web.shop import (
    GO,
    PAY,
    SEARCH,
    STREAMING_PROVIDERS,
    to_async_iterator,
)
from toolwire import testing


@pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
def test_step_builder_streams_every_provider(shop, page, provider):
    responses = [
        testing.stream(provider, SEARCH, PAY, GO, text="Let me look."),
        testing.stream(provider, text="All done."),
    ]

    async def run_reply(chat):
        await chat.step(provider, to_async_iterator(responses[chat.steps]))

    shop.serve(run_reply)
    view = page.run("send", "Buy")
    assert view.states == [("search", "ok"), ("pay", "approval-requested"), ("go", "open")]
    assert [call["input"] for call in view.calls] == [SEARCH[1], {"amount": 5, "currency": "EUR"}, GO[1]]
    page.run("answer", "go", "there")
    view = page.run("approve", "pay", True)
    assert (view.texts, view.error, shop.executions) == (["Let me look.", "All done."], None, ["search", 5])
    assert [call["output"] for call in view.calls] == [{"found": 2}, {"paid": 5}, "there"]


@pytest.mark.parametrize("registry_options", [{"text_calls": True}])
def test_step_builder_text_format_call_is_not_sent_as_text(shop, page):
    chunks = ["Shall I? <tool", '_call>{"name": "pay", "arguments": {"amount": 5}}', "</tool_call>"]
    shop.queue_responses(chunks, ["Paid, and 5 <", " 6."])
    view = page.run("send", "Buy")
    assert (view.texts, view.states) == (["Shall I? "], [("pay", "approval-requested")])
    assert "".join(page.run("approve", "pay", True).texts) == "Shall I? Paid, and 5 < 6."


@pytest.mark.parametrize("registry_options", [{"text_calls": True}])
def test_step_builder_untagged_call_after_blank_chunks_is_not_sent_as_text(shop, page):
    shop.queue_responses([" ", "\n", '{"name": "pay", ', '"parameters": {"amount": 5}}'], ["Paid:", " ", "{5}"])
    view = page.run("send", "Buy")
    assert ("".join(view.texts).strip(), view.states) == ("", [("pay", "approval-requested")])
    assert "".join(page.run("approve", "pay", True).texts).strip() == "Paid: {5}"


def test_step_builder_malformed_calls_and_results_do_not_break_stream(shop, page):
    shop.tools.tool(name="crm.find", execute=lambda: "found")
    legal_name = shop.tools.to_openai()[-1]["function"]["name"]
    malformed_calls = [("search", {"query": "crash"}), ("nope", {}), ("pay", '{"amount": '), ("go", '{"page": NaN}')]
    shop.queue_responses([*malformed_calls, ("search", {"query": ""}), (legal_name, ""), "Late text \ud83d"], "Done.")
    view = page.run("send", "Buy")
    assert view.states == [*((name, "error") for name, _ in malformed_calls), ("search", "ok"), ("crm.find", "ok")]
    assert (view.error, view.postCount, view.texts[-1]) == (None, 1, "Done.")
    assert "password" not in str(view.messages)
    shop.queue_responses("Hello.")
    assert page.run("send", "Hello").error is None
