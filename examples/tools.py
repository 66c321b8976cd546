"""Provider-independent tools, shared by all the example loops."""

from datetime import date
from typing import Literal, TypedDict

from toolwire import ToolError, ToolRegistry

QUESTION = "Which flights go from LIS to OSL on 2030-05-17, and what is the weather like there?"
MAX_STEPS = 8

tools = ToolRegistry()


class Flight(TypedDict):
    number: str
    day: date
    price_eur: int


@tools.tool
def search_flights(origin: str, destination: str, day: date, limit: int = 5) -> list[Flight]:
    """Search flights between two airports.

    Args:
        origin: IATA code, such as LIS.
        destination: IATA code, such as OSL.
    """
    if (origin, destination) != ("LIS", "OSL"):
        raise ToolError("The only route is LIS to OSL.")
    flights = [Flight(number="TP760", day=day, price_eur=184), Flight(number="DY1787", day=day, price_eur=129)]
    return flights[:limit]


@tools.tool
def get_weather(city: str, unit: Literal["C", "F"] = "C") -> str:
    """Get the weather in a city."""
    return f"{city}: {14 if unit == 'C' else 57} {unit}, light rain"
