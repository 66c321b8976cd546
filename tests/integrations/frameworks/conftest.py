from dataclasses import dataclass, field
from typing import Annotated

import pytest
from pydantic import AfterValidator

from toolwire import Context, ToolRegistry

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


@dataclass
class Bank:
    """A factory of registries with an approval tool, and a log of tool executions."""

    executions: list = field(default_factory=list)

    def make_registry(self, store=None, code_mode=False, **options):
        tools = ToolRegistry(store, code_mode=code_mode)

        @tools.tool.approval(**options)
        def pay(amount: Cents, ctx: Context, memo: str = "none") -> str:
            """Pay."""
            self.executions.append(amount)
            return f"Paid {amount}" + (f" for {ctx.value['user']}" if ctx.value else "")

        @tools.tool
        def balance() -> int:
            self.executions.append("balance")
            return 7

        return tools


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture(autouse=True)
def disable_trace_uploads(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")


@pytest.fixture
def client_tools():
    tools = ToolRegistry()
    tools.tool.interactive(
        name="pick",
        input_schema={"type": "object", "properties": {"seats": {"type": "array"}}},
        output_schema=str,
        check_answer=lambda arguments, seat: seat in arguments["seats"],
    )
    tools.tool.client(name="battery", input_schema={"type": "object"}, output_schema=int)
    return tools
