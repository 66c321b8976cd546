"""The approver's CLI for `scripts/demo-web --manager`. It prompts for each pending booking, in a separate process."""

import argparse
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

from agency import DEFAULT_DATABASE, Agency, Database
from authentication import get_user_name
from travel_tools import MANAGER, create_registry

from toolwire import Approve, Deny, PendingCall, ToolRegistry, ToolResult

REQUEST_TEMPLATE = """
{requester} asks to book:
  Passenger  {passenger}
  Route      {origin} to {destination}
  Flight     {airline}, {date:%a %d %b %Y}, {departs} to {arrives}
  Total      {price_eur} EUR"""


def escape_text(text: str) -> str:
    """Escape the control characters in text from a user or a model, which a terminal would interpret."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_request(call: PendingCall, agency: Agency) -> str:
    flight = agency.find_flight(call.arguments["flight_id"])
    assert flight is not None  # The tool's guard has checked it.
    fields = {name: escape_text(str(value)) for name, value in (flight | call.arguments).items()}
    return REQUEST_TEMPLATE.format(
        **fields, requester=get_user_name(agency.user_id), date=date.fromisoformat(flight["day"])
    )


def format_outcome(result: ToolResult) -> str:
    """Describe what happened to the call. The first decision wins, so it may not be this manager's."""
    match result.status:
        case "ok":
            return f"Booked, with reference {result.value['reference']}."
        case "denied" if result.decision and result.decision.by == MANAGER:
            return "Denied. Nothing was booked."
        case "denied" | "cancelled":
            return "The traveller has withdrawn this request. Nothing was booked."
        case "expired":
            return "The request has expired. Nothing was booked."
        case "error":
            return f"Not booked. {escape_text(result.text)}"
        case _:
            return "The outcome is not known yet. Check the traveller's trips."


def read_decision() -> Approve | Deny | None:
    match input("Approve? [y]es, [n]o, or Enter to skip: ").strip().lower():
        case "y" | "yes":
            return Approve()
        case "n" | "no":
            return Deny(input("Why not? ").strip())
        case _:
            return None


def review_request(tools: ToolRegistry, call: PendingCall, agency: Agency) -> None:
    print(format_request(call, agency))
    decision = read_decision()
    if decision is None:
        print("Skipped. The request is still waiting.")
        return
    # The tool runs with the context of the call's owner. With resume=False, the owner's browser resumes the chat.
    turn = tools.settle(call.id, decision, by=MANAGER, context=agency, resume=False)
    # The id of a call that needs a new approval starts with its previous id.
    print(format_outcome(next(result for result in turn.results if (result.stored_id or "").startswith(call.id))))


def main() -> None:
    parser = argparse.ArgumentParser(description="Approve or deny the bookings that wait for the manager.")
    parser.add_argument("--database", default=DEFAULT_DATABASE, help="the SQLite file")
    path = parser.parse_args().database
    try:
        # Read-only mode, because SQLite would otherwise create a missing file.
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("SELECT 1 FROM bookings")
    except sqlite3.Error as error:
        parser.error(f"{path} is not a database of scripts/demo-web ({error}).")

    database = Database(path)
    tools = create_registry(f"sqlite:///{path}", needs_manager=True)
    # `pending(by=...)` also lists that user's own calls.
    calls = [call for call in tools.pending(by=MANAGER) if call.owner != MANAGER]
    print(f"Requests waiting for you: {len(calls)}")
    try:
        for call in calls:
            assert call.owner is not None
            review_request(tools, call, Agency(database, call.owner))
    except EOFError, KeyboardInterrupt:
        print("\nStopped. The remaining requests are still waiting.")


if __name__ == "__main__":
    main()
