"""The tools that format_1.sql was saved with. They represent users' stored data, so they must not change."""

from datetime import date

from pydantic import BaseModel

from toolwire import Context, Image, ToolRegistry


class Traveller(BaseModel):
    name: str
    bags: int = 0


def make_registry(url, **settings):
    tools = ToolRegistry(url, **settings)

    @tools.tool
    def seat_map():
        return ["Row 1", Image(b"\x89PNG\r\n\x1a\n")]

    @tools.tool.approval(label="Booking", approval_description="This charges your card.", editable=True)
    def book(traveller: Traveller, day: date, ctx: Context, cabin: str = "economy"):
        return {"name": traveller.name, "day": day, "cabin": cabin, "key": ctx.idempotency_key}

    @tools.tool(sequential=True)
    def send_receipt():
        return "sent"

    tools.tool.interactive(
        name="pick",
        input_schema={"type": "object", "properties": {"options": {"type": "array", "items": {"type": "string"}}}},
        output_schema={"type": "string"},
    )
    return tools
