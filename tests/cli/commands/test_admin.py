"""The admin commands for stored calls."""

import json
import time
from datetime import datetime

import pytest

from tests.payloads import make_response
from toolwire import Approve, ToolTimeout

APPROVER_MODULE = """
from app import tools
tools.register(tools["pay"], approver=lambda call, by: by == "maria", replace=True)
"""
REDEPLOYED_MODULE = """
from app import tools
def pay(to: str, cents: int = 100, fee: int = 5): return cents + fee
tools.register(pay, kind="approval", replace=True)
"""


@pytest.fixture
def pending_call(tools):
    return tools.dispatch_all("openai", make_response(("pay", {"to": "bo\x1b[2J"})), owner="cy\n").pending[0]


def test_pending_lists_calls_as_text_and_json(toolwire, pending_call):
    output = toolwire("pending", "app:tools").out
    assert output.startswith(f'{pending_call.id}\n  approval, owner "cy\\n", expires ')
    assert r'"to": "bo\u001b[2J"' in output
    (entry,) = toolwire("pending", "app:tools", "--json").json
    assert (entry["id"], entry["arguments"], entry["owner"]) == (pending_call.id, pending_call.arguments, "cy\n")


def test_approve_runs_once_without_resuming_turn(toolwire, tools, pending_call, count_payments):
    assert "--context" in toolwire("approve", "app:tools", pending_call.id).error_line
    assert "No stored call" in toolwire("approve", "app:tools", pending_call.id[:-1]).error_line
    for _ in range(2):
        assert toolwire("approve", "app:tools", pending_call.id, "--context", "app:user").out == "ada paid 100\n"
    assert "already decided" in toolwire("deny", "app:tools", pending_call.id).error_line
    assert count_payments() == 1
    assert tools.turn(pending_call.turn_id, "cy\n").just_finished


def test_deny_records_reason_and_blocks_approval(toolwire, tools, pending_call, count_payments):
    assert toolwire("deny", "app:tools", pending_call.id, "--reason", "Too dear").status == 0
    assert "denied" in toolwire("approve", "app:tools", pending_call.id, "--context", "app:user").error_line
    turn = tools.turn(pending_call.turn_id, "cy\n")
    assert (turn.just_finished, turn.results[0].text.endswith("Too dear"), count_payments()) == (True, True, 0)


@pytest.mark.parametrize(("outcome", "status"), [(("--value", '"done"'), "ok"), (("--error", "done"), "error")])
def test_record_resolves_unknown_outcome(toolwire, tools, outcome, status):
    turn = tools.dispatch_all(
        "openai", make_response(("misbehave", {"how": "hang"}), ("pay", {"to": "bo"})), owner="cy"
    )
    assert isinstance(turn.results[0].error, ToolTimeout)
    (entry,) = toolwire("unknown", "app:tools", "--json").json
    assert toolwire("unknown", "app:tools").out == f'{entry["id"]}\n  misbehave {{"how": "hang"}}\n\n'
    assert toolwire("record", "app:tools", entry["id"], *outcome).status == 0
    result = tools.turn(turn.id, "cy").results[0]
    assert (result.status, result.text, toolwire("unknown", "app:tools", "--json").json) == (status, "done", [])


def test_approve_requires_authorized_approver(toolwire, working_directory, pending_call, count_payments):
    (working_directory / "desk.py").write_text(APPROVER_MODULE)
    approve = ("approve", "desk:tools", pending_call.id, "--context", "app:user")
    assert "--by" in toolwire(*approve).error_line
    assert "may not decide" in toolwire(*approve, "--by", "bob").error_line
    assert "may not decide" in toolwire("deny", "desk:tools", pending_call.id, "--by", "bob").error_line
    assert [len(toolwire("pending", "desk:tools", "--by", by, "--json").json) for by in ("bob", "maria")] == [0, 1]
    assert (toolwire(*approve, "--by", "maria").out, count_payments()) == ("ada paid 100\n", 1)


def test_approve_changed_tool_reissues_request(toolwire, working_directory, pending_call):
    (working_directory / "deployed.py").write_text(REDEPLOYED_MODULE)
    completed = toolwire("approve", "deployed:tools", pending_call.id)
    assert '"fee": 5' in completed.out
    assert toolwire("approve", "deployed:tools", completed.error_line.split()[-1]).out == "105\n"


def test_history_lists_and_filters_decisions(toolwire, tools, pending_call):
    tools.register(tools["pay"], editable=True, replace=True)
    (edited,) = tools.dispatch_all("openai", make_response(("pay", {"to": "di"})), owner="ed").pending
    tools.settle(edited.id, Approve({"to": "di", "cents": 7}), owner="ed", context="ed")
    toolwire("deny", "app:tools", pending_call.id, "--by", "maria", "--reason", "No\nway")

    output = toolwire("history", "app:tools").out
    assert output.startswith(f'{pending_call.id}\n  denied, owner "cy\\n", ')
    for text in (r'pay {"to": "bo\u001b[2J"}', 'decided by "maria"', r'"No\nway"', 'edit: {"to": "di", "cents": 100}'):
        assert text in output

    denied, paid = map(json.loads, toolwire("history", "app:tools", "--json").out.splitlines())
    assert (denied["decision"]["by"], denied["arguments"], paid["status"]) == ("maria", {"to": "bo\x1b[2J"}, "ok")
    assert datetime.fromisoformat(denied["at"]) < datetime.fromisoformat(denied["decision"]["at"])
    assert toolwire("history", "app:tools", "--json", "--owner", "ed").json == paid
    assert toolwire("history", "app:tools", "--json", "--since", paid["at"]).json == paid
    assert toolwire("history", "app:tools", "--json", "--since", "2999-01-01").out == ""
    assert "--since must be" in toolwire("history", "app:tools", "--since", "Monday").error_line


def test_history_excludes_listener_stdout(toolwire, working_directory, tools):
    (working_directory / "noisy.py").write_text("from app import tools\ntools.bus.subscribe('tool:*:result', print)")
    tools.register(tools["pay"], expires_in=0.2, replace=True)
    tools.dispatch_all("openai", make_response(("pay", {"to": "bo"})))
    time.sleep(0.2)
    assert toolwire("history", "noisy:tools", "--json").json["status"] == "expired"
