import asyncio
import json
from datetime import date

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE
from opentelemetry.trace import SpanKind, StatusCode
from pydantic import SecretStr

from toolwire import Answer, Approve, Context, Deny, Image, ToolRegistry
from toolwire.integrations.otel import instrument, trace_tools


class TracedRegistry:
    def __init__(self, **options):
        self.exporter, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.provider = provider
        self.tracer = provider.get_tracer("test")
        self.tools = ToolRegistry(middleware=[trace_tools(provider, **options)])

    def dispatch(self, name, **arguments):
        return self.tools.dispatch_all("openai", build_message((name, arguments)))

    @property
    def spans(self):
        return self.exporter.get_finished_spans()


def build_message(*calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return {
        "role": "assistant",
        "tool_calls": [{"id": f"call_{index}", "function": item} for index, item in enumerate(functions)],
    }


def reserve_day(day: date, card: SecretStr) -> dict:
    """Book a day."""
    return {"day": day, "ticket": Image(b"\x89PNG")}


def raise_error() -> None:
    raise RuntimeError("password=example")


def test_span_follows_conventions_and_omits_content():
    traced = TracedRegistry()
    traced.tools.register(reserve_day)
    traced.dispatch("reserve_day", day="2030-01-02", card="4242")
    [span] = traced.spans
    assert (span.name, span.kind, span.status.status_code) == (
        "execute_tool reserve_day",
        SpanKind.INTERNAL,
        StatusCode.UNSET,
    )
    assert dict(span.attributes) == {
        gen_ai.GEN_AI_OPERATION_NAME: gen_ai.GenAiOperationNameValues.EXECUTE_TOOL.value,
        gen_ai.GEN_AI_TOOL_NAME: "reserve_day",
        gen_ai.GEN_AI_TOOL_TYPE: "function",
        gen_ai.GEN_AI_TOOL_DESCRIPTION: "Book a day.",
        gen_ai.GEN_AI_TOOL_CALL_ID: "call_0",
        "toolwire.status": "ok",
    }


@pytest.mark.parametrize(
    ("option", "attribute", "recorded"),
    [
        ("record_arguments", gen_ai.GEN_AI_TOOL_CALL_ARGUMENTS, {"card": "**********"}),
        ("record_results", gen_ai.GEN_AI_TOOL_CALL_RESULT, {"ticket": "Image(4 bytes, 'image/png', '')"}),
    ],
)
def test_span_records_content_when_enabled(option, attribute, recorded):
    traced = TracedRegistry(**{option: True})
    traced.tools.register(reserve_day)
    traced.dispatch("reserve_day", day="2030-01-02", card="4242")
    [span] = traced.spans
    assert json.loads(span.attributes[attribute]) == {"day": "2030-01-02", **recorded}
    assert len(span.attributes) == 7


def test_span_recording_does_not_fail_call_or_exhaust_iterator():
    traced, opaque = TracedRegistry(record_results=True), object()
    traced.tools.register(lambda: opaque, name="opaque")
    traced.tools.register(lambda: {"rows": map(abs, [-1, 2])}, name="lazy")
    traced.tools.register(lambda: {"rows": (item for item in [1, 2])}, name="generated")
    assert traced.tools.call("opaque", {}) is opaque
    assert list(traced.tools.call("lazy", {})["rows"]) == [1, 2]
    assert traced.dispatch("generated").results[0].text == '{"rows":[1,2]}'


@pytest.mark.parametrize("record_exceptions", [False, True])
def test_span_records_exception_message_only_when_enabled(record_exceptions):
    traced = TracedRegistry(record_arguments=True, record_results=True, record_exceptions=record_exceptions)
    traced.tools.register(raise_error)
    assert traced.dispatch("raise_error").results[0].status == "error"
    [span] = traced.spans
    assert (span.status.status_code, span.attributes[ERROR_TYPE]) == (StatusCode.ERROR, "RuntimeError")
    assert ("password" in span.to_json()) is record_exceptions


def test_span_for_timeout_has_error_type():
    traced = TracedRegistry()

    @traced.tools.tool(timeout=0.01)
    async def stall() -> None:
        await asyncio.sleep(30)

    traced.dispatch("stall")
    assert traced.spans[0].attributes[ERROR_TYPE] == "toolwire.errors.ToolTimeout"


def test_span_for_approved_call_is_created_on_execution():
    traced = TracedRegistry()
    traced.tools.register(lambda: "paid", name="pay", kind="approval")
    [pending] = traced.dispatch("pay").pending
    assert traced.spans == ()
    traced.tools.settle(pending.id, Approve())
    assert [item.attributes[gen_ai.GEN_AI_TOOL_CALL_ID] for item in traced.spans] == ["call_0"]


@pytest.mark.parametrize("timeout", [None, 30])
@pytest.mark.parametrize("mode", ["in order", "threads", "tasks"])
def test_spans_nest_across_threads_and_tasks(mode, timeout):
    traced = TracedRegistry()

    @traced.tools.tool(timeout=timeout)
    def blocking() -> None:
        traced.tracer.start_span("inside blocking").end()

    @traced.tools.tool(timeout=timeout)
    async def awaiting() -> None:
        await asyncio.sleep(0.01)
        traced.tracer.start_span("inside awaiting").end()

    calls = build_message(("awaiting", {}), ("blocking", {}))
    with traced.tracer.start_as_current_span("turn"):
        if mode == "tasks":
            asyncio.run(traced.tools.adispatch_all("openai", calls))
        else:
            traced.tools.dispatch_all("openai", calls, concurrency=2 if mode == "threads" else 1)
    names = {item.context.span_id: item.name for item in traced.spans}
    assert {item.name: names[item.parent.span_id] for item in traced.spans if item.parent} == {
        "execute_tool blocking": "turn",
        "execute_tool awaiting": "turn",
        "inside blocking": "execute_tool blocking",
        "inside awaiting": "execute_tool awaiting",
    }


def test_instrument_traces_every_call_and_decision_once():
    traced, tools = TracedRegistry(), ToolRegistry()
    instrument(tools, traced.provider)
    tools.register(lambda amount: "paid", name="pay", kind="approval", approver=lambda call, by: by == "maria")
    calls = build_message(("pay", {"amount": 1}), ("pay", {"amount": 2}), ("pay", {}), ("made up", {}))
    first, second = tools.dispatch_all("openai", calls, owner="ana").pending
    tools.settle(first.id, Approve(), by="maria")
    tools.settle(second.id, Deny(), by="maria")

    def summarize_span(span):
        call_id = span.attributes[gen_ai.GEN_AI_TOOL_CALL_ID]
        return call_id, span.name, span.attributes["toolwire.status"], span.attributes.get("toolwire.decided_by")

    assert sorted(map(summarize_span, traced.spans)) == [
        ("call_0", "execute_tool pay", "ok", "maria"),
        ("call_0", "execute_tool pay", "pending", None),
        ("call_1", "execute_tool pay", "denied", "maria"),
        ("call_1", "execute_tool pay", "pending", None),
        ("call_2", "execute_tool pay", "error", None),
        ("call_3", "execute_tool", "error", None),
    ]
    assert {span.attributes["toolwire.owner"] for span in traced.spans} == {"ana"}


def test_suspended_step_has_one_pending_span_without_state():
    traced, tools = TracedRegistry(), ToolRegistry()
    instrument(tools, traced.provider, record_results=True)

    @tools.tool(on_resume=lambda resumption: resumption.answer)
    def ask(ctx: Context):
        return ctx.suspend_for_input("Which city?", state="private")

    [pending] = tools.dispatch_all("openai", build_message(("ask", {}))).pending
    tools.settle(pending.id, Answer("Porto"))
    names = ("toolwire.status", "toolwire.pending_reason", gen_ai.GEN_AI_TOOL_CALL_RESULT)
    attributes = [[span.attributes.get(name) for name in names] for span in traced.spans]
    assert attributes == [["pending", "input", None], ["ok", None, "Porto"]]


@pytest.mark.parametrize("is_async", [False, True])
def test_program_calls_are_children_of_its_span_and_are_not_replayed(bank, is_async):
    traced, tools = TracedRegistry(), bank.make_registry(code_mode=True)
    instrument(tools, traced.provider)
    message = build_message(("run_code", {"code": "await balance()\nawait pay(amount=1)"}))
    turn = asyncio.run(tools.adispatch_all("openai", message)) if is_async else tools.dispatch_all("openai", message)
    tools.settle(turn.pending[0].id, Approve())
    names = {span.context.span_id: span.attributes[gen_ai.GEN_AI_TOOL_NAME] for span in traced.spans}
    assert [
        (names[span.context.span_id], span.attributes["toolwire.status"], span.parent and names[span.parent.span_id])
        for span in traced.spans
    ] == [
        ("balance", "ok", "run_code"),
        ("run_code", "pending", None),
        ("pay", "pending", "run_code"),
        ("run_code", "pending", None),
        ("pay", "ok", None),
        ("run_code", "ok", None),
    ]
