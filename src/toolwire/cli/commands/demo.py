"""`demo`: a walkthrough that runs the real pipeline on scripted model responses."""

import inspect
import json
import textwrap
from datetime import date
from typing import Annotated, Any

from pydantic import Field

from toolwire import Approve, ToolRegistry, Turn, testing
from toolwire.cli.terminal import print_text

_PROVIDERS = ("openai", "anthropic", "gemini")

tools = ToolRegistry()


@tools.tool
def forecast(city: str, day: date, hours: Annotated[int, Field(le=24)] = 12) -> str:
    """Get the weather forecast."""
    return f"Sunny in {city} on {day:%A}, for {hours} hours"


@tools.tool.approval(approval_description="This charges your card.")
def book_hotel(city: str, nights: int) -> dict[str, Any]:
    """Book a hotel."""
    return {"city": city, "total": 90 * nights}


def run_demo(options: object) -> None:
    """Print a short tour of defining, exporting, dispatching and approving."""
    _print_heading("1. Define the tools once")
    print_text(textwrap.indent(f"{inspect.getsource(forecast)}\n{inspect.getsource(book_hotel)}".rstrip(), "   "))

    _print_heading("2. Export them to each provider (the first tool is shown)")
    for provider in _PROVIDERS:
        _print_field(provider, tools.subset(["forecast"]).export(provider))

    _print_heading("3. Dispatch each provider's calls (the models' replies are scripted)")
    for provider, city in zip(_PROVIDERS, ("Lisbon", "Oslo", "Kyoto"), strict=True):
        turn = _dispatch_call(provider, "forecast", {"city": city, "day": "2030-05-17"})
        _print_field("result", turn.results[0].block)
        print_text()

    print_text("4. A bad call never reaches the function. The model is told what to fix\n")
    turn = _dispatch_call("openai", "forecast", {"city": "Lisbon", "day": "tomorrow", "hours": 48})
    _print_field(turn.results[0].status, turn.results[0].text)

    _print_heading("5. A call that needs approval waits, and then runs once")
    (call,) = _dispatch_call("anthropic", "book_hotel", {"city": "Oslo", "nights": 2}).pending
    _print_field("waiting", call.display.description)
    _print_field("approved", tools.settle(call.id, Approve()).results[0].block)

    print_text("\nNext, with your own tools: toolwire check your_module:tools")


def _dispatch_call(provider: str, name: str, arguments: dict[str, Any]) -> Turn:
    _print_field(provider, f"{name} {json.dumps(arguments)}")
    return tools.dispatch_all(provider, testing.response(provider, (name, arguments, "call_1")))


def _print_heading(text: str) -> None:
    print_text(f"\n{text}\n")


def _print_field(label: str, value: Any) -> None:
    text = value if isinstance(value, str) else json.dumps(value)
    print_text(textwrap.fill(text, 80, initial_indent=f"   {label:<11}", subsequent_indent=" " * 14))
