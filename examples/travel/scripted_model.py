"""A rule-based fake model that reads the history and streams Chat Completions chunks."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from agency import Flight
from trip_request import TripParseError, TripRequest, parse_trip_request

WORD_DELAY_SECONDS = 0.015
PARSE_ERROR_TEXT = (
    "I didn't understand that, since I only follow a script. "
    "Try “New York to Oslo on 17 May for Ada Lovelace”, or “Show my trips”."
)


@dataclass
class ScriptedResponse:
    """The response text, optionally followed by a tool call."""

    text: str
    tool_name: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)


async def stream_scripted_response(history: list[Any]) -> AsyncIterator[dict[str, Any]]:
    response = generate_response(history)
    for word in re.findall(r"\S+\s*", response.text):
        await asyncio.sleep(WORD_DELAY_SECONDS)
        yield build_chunk({"content": word})

    if response.tool_name:
        function = {"name": response.tool_name, "arguments": json.dumps(response.arguments)}
        yield build_chunk({"tool_calls": [{"id": "call_0", "function": function}]}, "tool_calls")
    else:
        yield build_chunk({}, "stop")


def build_chunk(delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def generate_response(history: list[Any]) -> ScriptedResponse:
    if history[-1]["role"] == "user":
        return handle_user_message(history[-1]["content"], find_last_search_results(history))
    tool_name = history[-2]["tool_calls"][0]["function"]["name"]
    return handle_tool_result(tool_name, history[-1]["content"], find_last_passenger(history))


def handle_user_message(text: str, flights: list[Flight]) -> ScriptedResponse:
    with suppress(TripParseError):
        return build_search_response(parse_trip_request(text))
    if contains_pattern(text, r"\b(trips|bookings)\b"):
        return ScriptedResponse("", "show_trips")
    if re.fullmatch(r"(book|find)( me)? a flight\W*", text, re.IGNORECASE):
        example = build_search_response(TripRequest("Oslo", "Lisbon", date.today() + timedelta(7), None))
        return ScriptedResponse(
            "You named no route, so here is Lisbon to Oslo in a week.", example.tool_name, example.arguments
        )

    # Text that contains "to" may be an unparsed route, so the previous search results do not apply.
    if flights and not contains_pattern(text, r"\bto\b"):
        answer = generate_answer(text, flights)
        if answer:
            return build_picker_response(answer, flights)
    return ScriptedResponse(PARSE_ERROR_TEXT)


def handle_tool_result(tool_name: str, content: str, passenger: str) -> ScriptedResponse:
    if tool_name == "show_trips":
        return ScriptedResponse("Your trips are on the Trips page. Where to next?")
    if content.startswith("The user denied"):
        text = "Understood, nothing was booked."
        reason = content.partition("Reason: ")[2]
        if reason:
            text += f" I've noted your reason: “{reason}”."
        return ScriptedResponse(f"{text} Would you like to see the flights again?")
    if content.startswith("An approver denied"):
        return ScriptedResponse("Your manager said no, so nothing was booked. Would you like to see the flights again?")
    if content.startswith("The call was not answered in time"):
        return ScriptedResponse("That expired, so nothing was booked. Would you like to see the flights again?")
    if not content.startswith(("[", "{")):
        return ScriptedResponse(f"That didn't work. {content}")

    result = json.loads(content)
    if tool_name == "search_flights":
        return build_picker_response("Here is what I found.", result)
    if tool_name == "book_flight":
        return ScriptedResponse(f"You're booked. Your reference is {result['reference']}.", "show_trips")
    if "flight_id" not in result:
        return ScriptedResponse("Of course. What would you like to know? I can compare prices, times and bags.")
    booking = {"flight_id": result["flight_id"], "passenger": passenger}
    return ScriptedResponse("Good choice. Here are the details.", "book_flight", booking)


def build_search_response(request: TripRequest) -> ScriptedResponse:
    """Build a `search_flights` call, with a note for each default value that it uses."""
    notes = []
    if request.origin is None:
        notes.append("You didn't say where from, so I assumed Lisbon.")
    if request.day is None:
        notes.append("You didn't say when, so I assumed a week from today.")
    day = request.day or date.today() + timedelta(7)
    route = {"origin": request.origin or "Lisbon", "destination": request.destination, "day": day.isoformat()}
    return ScriptedResponse(" ".join(notes), "search_flights", route)


def build_picker_response(text: str, flights: list[Flight]) -> ScriptedResponse:
    return ScriptedResponse(text, "pick_flight", {"flight_ids": [flight["id"] for flight in flights]})


def generate_answer(question: str, flights: list[Flight]) -> str | None:
    if contains_pattern(question, "bag|luggage|suitcase"):
        airlines = [flight["airline"] for flight in flights if flight["bag_included"]]
        return f"A checked bag is included with {' and '.join(airlines)}."
    if contains_pattern(question, "cheap|price|cost|expensive"):
        best = min(flights, key=lambda flight: flight["price_eur"])
        return f"{best['airline']} is the cheapest, at €{best['price_eur']}."
    if contains_pattern(question, "fast|quick|short|long|time"):
        best = min(flights, key=lambda flight: flight["minutes"])
        return f"{best['airline']} is the quickest, and leaves at {best['departs']}."
    if contains_pattern(question, r"\b(yes|ok|sure|again|flights)\b"):
        return "Here are the flights again."
    return None


def find_last_search_results(history: list[Any]) -> list[Flight]:
    for message in reversed(history):
        if message["role"] == "tool" and message["content"].startswith("["):
            return json.loads(message["content"])
    return []


def find_last_passenger(history: list[Any]) -> str:
    """Return the passenger of the most recent trip request."""
    for message in reversed(history):
        if message["role"] == "user":
            with suppress(TripParseError):
                return parse_trip_request(message["content"]).passenger or "Demo Traveller"
    return "Demo Traveller"


def contains_pattern(text: str, pattern: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None
