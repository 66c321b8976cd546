import logging

import pytest

from toolwire import Context, ToolError, ToolRegistry


@pytest.mark.parametrize(
    ("value", "status"),
    [*[(value, "error") for value in (False, 0, "", set(), [])], (None, "ok"), (1, "ok"), ({"admin"}, "ok")],
)
def test_guard_allows_only_with_none_or_true_value(run_turn, value, status):
    tools = ToolRegistry()
    tools.register(lambda: "Deleted.", name="delete", guard=lambda run: value)
    assert run_turn(tools, ("delete", {})).results[0].status == status


def test_guard_that_is_generator_rejects_every_call(run_turn):
    def yield_false(run):
        yield False

    tools = ToolRegistry()
    tools.register(lambda: "Deleted.", name="delete", guard=yield_false)
    assert run_turn(tools, ("delete", {})).results[0].status == "error"


def test_call_log_has_error_type_and_stage(run_turn, caplog):
    tools = ToolRegistry(concurrency=1)

    @tools.tool(guard=lambda run: run.input["number"] != 1)
    def get_invoice(number: int):
        raise ToolError("No such invoice.")

    with caplog.at_level(logging.INFO, "toolwire.calls"):
        run_turn(tools, *[("get_invoice", {"number": number}) for number in ("x", 1, 2)])
    assert [(record.error_type, record.stage) for record in caplog.records] == [
        ("InvalidArguments", "prepare"),
        ("ToolError", "check"),
        ("ToolError", "execute"),
    ]


def test_context_has_owner_metadata_and_conversation_id(run_turn):
    tools = ToolRegistry()

    @tools.tool
    def describe_caller(ctx: Context):
        return [ctx.owner, ctx.metadata, ctx.conversation_id]

    turn = run_turn(tools, ("describe_caller", {}), owner="ana", metadata={"a": 1}, conversation_id="c1")
    assert turn.results[0].value == ["ana", {"a": 1}, "c1"]
    assert tools.call("describe_caller", {}, owner="ana") == ["ana", None, None]


def test_guard_that_returns_exception_rejects_call(run_turn):
    tools = ToolRegistry()
    tools.register(lambda: "Deleted.", name="delete", guard=lambda run: ToolError("Staff only."))
    (result,) = run_turn(tools, ("delete", {})).results
    assert (result.status, result.text) == ("error", "Staff only.")
