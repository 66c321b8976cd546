"""`--context`, and `call` under guards and approvers."""

import pytest

FACTORIES = """
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

def plain(): return "ada"
async def awaited(): return "ada"
def yielding():
    yield "ada"
    Path("closed").touch()
async def async_yielding():
    yield "ada"
    Path("closed").touch()
managed = contextmanager(yielding)
async_managed = asynccontextmanager(async_yielding)
class Named:
    def __str__(self): return "ada"
def needs_a_request(request): ...
"""

DESK = """
from app import tools
tools.register(tools["pay"], approver=lambda call, by: by == "maria", replace=True)
tools.register(lambda: {"card": "4242", "total": 5}, name="bill", format_result=lambda bill: f"{bill['total']} EUR")
tools.guard(lambda run: run.context.value != "guest")
guest = "guest"
"""
PAY = ("pay", '{"to": "bo"}', "--yes", "--context")


@pytest.fixture(autouse=True)
def modules(working_directory):
    (working_directory / "factories.py").write_text(FACTORIES)
    (working_directory / "desk.py").write_text(DESK)


@pytest.mark.parametrize("name", ["plain", "awaited", "Named"])
def test_context_factory_is_called(toolwire, name):
    assert toolwire("call", "app:tools", *PAY, f"factories:{name}").out == "ada paid 100\n"


@pytest.mark.parametrize("name", ["yielding", "async_yielding", "managed", "async_managed"])
def test_context_factory_resource_is_closed(toolwire, working_directory, name):
    assert toolwire("call", "app:tools", *PAY, f"factories:{name}").out == "ada paid 100\n"
    assert (working_directory / "closed").exists()


def test_approve_after_context_factory_error_runs_call(toolwire, working_directory, monkeypatch):
    monkeypatch.setenv("APP_STORE", "sqlite:///calls.db")
    completed = toolwire("call", "desk:tools", *PAY, "app:user")
    assert (completed.status, (working_directory / "payments").exists()) == (1, False)

    approve = completed.error_line.partition("can run: toolwire ")[2].replace("NAME", "maria").split()
    assert "missing 1 required" in toolwire(*approve, "--context", "factories:needs_a_request").error_line
    assert toolwire(*approve, "--context", "factories:plain").out == "ada paid 100\n"


def test_call_with_approver_and_no_store_fails(toolwire):
    assert "has no store" in toolwire("call", "desk:tools", *PAY, "app:user").error_line


def test_call_rejected_by_guard_fails(toolwire):
    assert "not allowed" in toolwire("call", "desk:tools", *PAY, "desk:guest").error_line


def test_call_prints_formatted_result(toolwire):
    assert toolwire("call", "desk:tools", "bill").out == "5 EUR\n"
