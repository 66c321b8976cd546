"""The registry that the MCP tests serve."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from datetime import date, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, computed_field

from toolwire import Context, File, Image, Limits, ToolError, ToolRegistry

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


class Flight(BaseModel):
    code: str
    day: date
    seen: datetime = datetime(2030, 1, 1)

    @computed_field
    @property
    def weekday(self) -> str:
        return f"{self.day:%A}"


class Tree(BaseModel):
    kids: list[Tree] = []


def parse_result_request(text):
    """Return the tool name and the arguments with which `text` tells the model to get a result."""
    name, arguments = re.search(r"For its result, call (\S+) with (.*)", text).groups()
    return name, json.loads(arguments)


def make_tools(store=None):
    tools = ToolRegistry(store, limits=Limits(max_result_size=500))
    recipients = []

    @tools.tool(label="Adding up", annotations={"readOnlyHint": True})
    def add(a: int, b: int = 1) -> int:
        """Add two numbers."""
        return a + b

    @tools.tool
    def flight(day: date) -> Flight:
        return Flight(code="TP1", day=day)

    @tools.tool
    def flights(count: int) -> list[Flight]:
        return [Flight(code=f"TP{number}", day=date(2030, 1, 2)) for number in range(count)]

    @tools.tool
    def tree(grown: bool) -> Tree | None:
        return Tree(kids=[Tree()]) if grown else None

    @tools.tool
    def return_wrong_type() -> Flight:
        return {"code": 7}

    @tools.tool
    def chart():
        return ["Sales", Image(PNG), File(b"a,b", "text/csv", "sales.csv")]

    @tools.tool
    def count(to: int, ctx: Context) -> str:
        for done in range(1, to + 1):
            ctx.progress(done, to, f"step {done}")
        ctx.progress("tidying up")
        return f"counted for {ctx.value}"

    @tools.tool
    def noisy() -> str:
        print("print output")
        print("unfinished line", end="", file=sys.__stdout__)
        subprocess.run([sys.executable, "-S", "-c", "print('child output')"], check=True)
        return "quiet"

    @tools.tool
    def fail(expose_error: bool):
        raise ToolError("Sold out.") if expose_error else RuntimeError("password=example")

    @tools.tool.approval(label="Paying", approval_description="This charges your card.")
    async def pay(
        to: str, cents: Annotated[int, AfterValidator(lambda euros: euros * 100)], note: str = "none"
    ) -> dict:
        recipients.append(to)
        await asyncio.sleep(0.1 if note == "slow" else 0)
        return {"to": to, "cents": cents}

    @tools.tool.approval(when=lambda arguments: arguments["path"] == "ALL")
    def delete(path: str = "ALL") -> str:
        return f"deleted {path}"

    @tools.tool
    def count_payments(to: str) -> int:
        return recipients.count(to)

    @tools.tool
    def count_pending() -> int:
        return len(tools.pending())

    @tools.tool
    def sleep(seconds: float) -> int:
        time.sleep(seconds)
        return os.getpid()

    @tools.tool
    def crash():
        os._exit(1)

    tools.tool.client(name="locate", input_schema={"type": "object"})
    return tools
