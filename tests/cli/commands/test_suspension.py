"""Questions, jobs, inner approvals, batches, grants and secrets on the command line."""

import sys

import pytest

from toolwire import ToolCall

DESK_MODULE = """
from decimal import Decimal
from pydantic import SecretStr
from toolwire import Context, ToolCall, ToolRegistry, ToolTimeout

tools = ToolRegistry("sqlite:///calls.db")
tools.register(lambda to: f"sent {to}", name="send", kind="approval")
tools.register(lambda to: f"pinged {to}", name="ping", kind="approval", rememberable=True)

def resume_order(resumption, ctx: Context):
    if resumption.state is None:
        return ctx.suspend_for_input("How much?", answer_type=Decimal | int, state=resumption.answer)
    return f"{ctx.owner}: {resumption.answer} {resumption.state}"

@tools.tool(on_resume=resume_order)
def order(ctx: Context):
    return ctx.suspend_for_input("Which item?")

@tools.tool.approval(suspendable=True)
def deploy(ctx: Context):
    return ctx.suspend_for_job(message="Deploying")

@tools.tool(on_resume=lambda resumption: f"agent {resumption.answer.results[0].text}")
def delegate(ctx: Context):
    return ctx.suspend_for_turn(tools.dispatch_calls([ToolCall("1", "send", {"to": "bo"})]))

@tools.tool.approval
def log_in(password: SecretStr, attempts: int = 1):
    raise ToolTimeout
"""


@pytest.fixture
def desk(toolwire, working_directory):
    (working_directory / "desk.py").write_text(DESK_MODULE)
    toolwire("pending", "desk:tools")
    return sys.modules.pop("desk").tools


def start_calls(tools, name, *arguments, **options):
    calls = [ToolCall(str(number), name, each) for number, each in enumerate(arguments or [{}])]
    return [call.id for call in tools.dispatch_calls(calls, **options).pending]


def test_call_prompts_for_each_question_as_owner(toolwire, desk):
    digits = "0.12345678901234567890123"
    completed = toolwire("call", "desk:tools", "order", "--owner", "ana", stdin=f"tea\nlots\n[]\n{digits}\n")
    assert (completed.out, completed.err.count("How much?")) == (f"ana: {digits} tea\n", 3)
    assert "started and was stopped" in toolwire("call", "desk:tools", "order", "--yes").err
    assert desk.pending() == []


def test_call_prompts_for_inner_approval(toolwire, desk):
    assert toolwire("call", "desk:tools", "delegate", "--owner", "ana", stdin="y\n").out == "agent sent bo\n"


def test_answer_settles_questions_in_turn(toolwire, desk):
    (first_id,) = start_calls(desk, "order", owner="ana")
    output = toolwire("pending", "desk:tools").out
    assert ('\n  input, owner "ana"' in output, 'Which item?\n  Answer schema: {"type": "string"}' in output) == (
        True,
        True,
    )
    assert "expected string" in toolwire("answer", "desk:tools", first_id, "--value", "[]").error_line
    second_id = toolwire("answer", "desk:tools", first_id, "--value", '"tea"').out.split()[-1]
    assert "No pending call" in toolwire("answer", "desk:tools", first_id, "--value", '"gin"').error_line
    assert toolwire("answer", "desk:tools", second_id, "--value", "2").out == "ana: 2 tea\n"


@pytest.mark.parametrize(("outcome", "status"), [(("--value", '"done"'), "ok"), (("--error", "done"), "error")])
def test_answer_settles_job(toolwire, desk, outcome, status):
    approval = toolwire("approve", "desk:tools", *start_calls(desk, "deploy"))
    job_id = approval.out.split()[-1]
    desk.report_progress(job_id, 1, 2, "Half\nway")
    output = toolwire("pending", "desk:tools").out
    assert (approval.status, "\n  job, " in output, "Deploying" in output, "Half\\nway" in output) == (
        0,
        True,
        True,
        True,
    )
    assert toolwire("answer", "desk:tools", job_id, *outcome).status == 0
    assert [(result.status, result.text) for result in desk.history()] == [(status, "done")]


def test_call_leaves_job_pending(toolwire, desk):
    line = toolwire("call", "desk:tools", "deploy", "--yes").error_line
    assert f"waits for the job {desk.pending()[0].id}" in line


def test_approve_and_deny_take_several_ids(toolwire, desk):
    ids = start_calls(desk, "send", {"to": 1}, {"to": 2}, {"to": 3}) + start_calls(desk, "delegate")
    assert "No stored call" in toolwire("approve", "desk:tools", *ids, ids[0][:-1]).error_line
    assert len(desk.pending()) == 4
    assert toolwire("approve", "desk:tools", ids[0], ids[3]).out == f"{ids[0]}\nsent 1\n{ids[3]}\nsent bo\n"
    denial = toolwire("deny", "desk:tools", *ids[:3])
    assert (denial.out.count("Denied"), ids[0] in denial.error_line, desk.pending()) == (2, True, [])
    assert "agent sent bo" in [result.text for result in desk.history()]


def test_approve_remember_needs_rememberable_call(toolwire, desk):
    ids = start_calls(desk, "ping", {"to": 1}, conversation_id="chat")
    for other_ids in (
        start_calls(desk, "send", {"to": 1}, conversation_id="chat"),
        start_calls(desk, "ping", {"to": 1}),
    ):
        assert "rememberable" in toolwire("approve", "desk:tools", *ids, *other_ids, "--remember", "tool").error_line
    assert (len(desk.pending()), desk.list_grants()) == (3, [])
    assert toolwire("approve", "desk:tools", *ids, "--remember", "tool").out == "pinged 1\n"
    assert start_calls(desk, "ping", {"to": 2}, conversation_id="chat") == []


def test_commands_mask_secrets(toolwire, desk):
    secret = {"password": "hunter2"}
    ids = start_calls(desk, "log_in", secret, secret | {"attempts": "x"}, secret)
    commands = [("pending",), ("pending", "--json"), ("approve", ids[0]), ("deny", ids[1])]
    commands += [("call", "log_in", '{"password": "hunter2"}')]
    commands += [(name, *option) for name in ("unknown", "history") for option in ((), ("--json",))]
    for name, *arguments in commands:
        completed = toolwire(name, "desk:tools", *arguments)
        output = completed.out + completed.err
        assert ("hunter2" in output, "*****" in output) == (False, name not in ("approve", "deny")), name
