"""The tools that the commands work on. Each test copies this file into its own working directory."""

import os
from datetime import date
from typing import Annotated

from pydantic import Field

from toolwire import Context, Image, ToolError, ToolRegistry, ToolTimeout

print("loading")
tools = ToolRegistry(os.environ.get("APP_STORE"))
user = "ada"


@tools.tool
def forecast(city: str, day: date, hours: Annotated[int, Field(ge=1)] = 12, tags: dict[str, str] | None = None) -> dict:
    """Get the forecast for a café."""
    os.system("echo working")
    return {"city": city, "day": day, "hours": hours}


@tools.tool
def misbehave(how: str):
    match how:
        case "refuse":
            raise ToolError("Sold out.")
        case "hang":
            raise ToolTimeout
        case "interrupt":
            raise KeyboardInterrupt
        case "flood":
            return list(range(100_000))
        case "draw":
            return Image(b"\x89PNG")
        case "crash":
            raise ValueError("broken\x1b[2J")
    return how


@tools.tool.approval(label="Paying", approval_description="This charges your card.")
def pay(to: str, ctx: Context[str], cents: int = 100) -> str:
    with open("payments", "a") as file:
        file.write("paid\n")
    return f"{ctx.value} paid {cents}"


tools.tool.client(name="locate", input_schema={"type": "object"})
