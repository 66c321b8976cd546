"""One tool of each kind. Guards reject an invalid call before the user is prompted."""

import unicodedata
from datetime import date
from typing import Annotated, Any

from agency import Agency, Booking, Flight, has_departed
from pydantic import AfterValidator, BaseModel, Field

from toolwire import Context, Execution, PendingCall, ToolError, ToolRegistry

MANAGER = "manager"


def normalize_name(name: str) -> str:
    # Unicode classifies the invisible Hangul fillers as letters.
    if not any(character.isalpha() and "FILLER" not in unicodedata.name(character, "") for character in name):
        raise ValueError("a name must contain a letter")
    # Equivalent encodings of an accent must compare equal, or a passenger could be booked twice.
    return " ".join(unicodedata.normalize("NFC", name).split())


type Name = Annotated[str, Field(min_length=1, max_length=80), AfterValidator(normalize_name)]


class Choice(BaseModel):
    flight_id: str


def get_available_flight(agency: Agency, flight_id: str) -> Flight:
    """Return a flight from an earlier search. Raise `ToolError` if it is unknown or has departed."""
    flight = agency.find_flight(flight_id)
    if flight is None:
        raise ToolError("No flight has that id. Search first.")
    if has_departed(flight):
        raise ToolError("That flight has already left.")
    return flight


def get_bookable_flight(agency: Agency, flight_id: str, passenger: str) -> Flight:
    """Return an available flight. Raise `ToolError` if `passenger` is already booked on it."""
    flight = get_available_flight(agency, flight_id)
    if booking := agency.find_booking(flight_id, passenger):
        raise ToolError(f"{passenger} is already booked on that flight, with reference {booking['reference']}.")
    return flight


def require_available_flights(run: Execution) -> None:
    for flight_id in run.input["flight_ids"]:
        get_available_flight(run.context.value, flight_id)


def require_bookable_flight(run: Execution) -> None:
    get_bookable_flight(run.context.value, run.input["flight_id"], run.input["passenger"])


def is_manager(call: PendingCall, by: str | None) -> bool:
    # A call that was made without --manager is its owner's to approve, whichever process reads it.
    return by == MANAGER and by != call.owner and not call.owner_may_approve


def create_registry(store: str, needs_manager: bool) -> ToolRegistry:
    tools = ToolRegistry(store)

    @tools.tool.server(label="Search flights")
    def search_flights(origin: Name, destination: Name, day: date, ctx: Context[Agency]) -> list[Flight]:
        """Search flights between two cities."""
        if day < date.today():
            raise ToolError(f"{day} is in the past.")
        if origin.casefold() == destination.casefold():
            raise ToolError("The origin and the destination are the same.")
        flights = ctx.value.search_flights(origin, destination, day)
        if not flights:
            raise ToolError("All of today's flights have left.")
        return flights

    @tools.tool.interactive(
        label="Choose a flight",
        guard=require_available_flights,
        check_answer=lambda arguments, choice: choice.flight_id in arguments["flight_ids"],
    )
    def pick_flight(flight_ids: Annotated[list[str], Field(min_length=1, max_length=6)]) -> Choice:
        """Show flights from a search as cards, for the traveller to pick one."""
        raise NotImplementedError

    @tools.tool.approval(
        label="Book this flight",
        approval_description="This charges the card on your account.",
        guard=require_bookable_flight,
        approver=is_manager if needs_manager else None,
    )
    def book_flight(flight_id: str, passenger: Name, ctx: Context[Agency]) -> Booking:
        """Book the flight that the traveller picked."""
        # Check again, because the call may have been pending for hours since the guard ran.
        flight = get_bookable_flight(ctx.value, flight_id, passenger)
        return ctx.value.create_booking(flight, passenger, key=ctx.idempotency_key)

    @tools.tool.client(label="Open your trips")
    def show_trips() -> Any:
        """Take the traveller to the page that lists their bookings."""
        raise NotImplementedError

    return tools
