"""List and withdraw a traveller's pending booking requests, from all of their chats."""

from typing import Any

from agency import Agency

from toolwire import Deny, PendingCall, ToolRegistry


def list_requests(tools: ToolRegistry, agency: Agency) -> list[dict[str, Any]]:
    return [
        {
            "chat_id": call.metadata["chat_id"],
            "flight": agency.find_flight(call.arguments["flight_id"]),
            "passenger": call.arguments["passenger"],
            "needs_manager": not call.owner_may_approve,
        }
        for call in list_pending_bookings(tools, agency)
    ]


def withdraw_requests(tools: ToolRegistry, agency: Agency, flight_id: str, passenger: str) -> None:
    """Deny every pending request to book `passenger` on this flight. Repeating it has no effect."""
    for call in list_pending_bookings(tools, agency):
        if call.arguments == {"flight_id": flight_id, "passenger": passenger}:
            # With resume=False, the call's own chat resumes the reply.
            tools.settle(call.id, Deny(), owner=agency.user_id, resume=False)


def list_pending_bookings(tools: ToolRegistry, agency: Agency) -> list[PendingCall]:
    return [call for call in tools.pending(agency.user_id) if call.name == "book_flight"]
