"""A travel assistant. Start it with scripts/demo-web, which builds the page first.

If OPENAI_API_KEY or OPENAI_BASE_URL is set, it calls the model named by MODEL. Otherwise it uses a scripted model.
MODEL_TIMEOUT is the maximum number of seconds between stream events.
"""

import argparse
import os
import socket
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import uvicorn
from agency import DEFAULT_DATABASE, Agency, Database
from authentication import UserCookieMiddleware, get_user_id, get_user_name
from booking_requests import list_requests, withdraw_requests
from scripted_model import stream_scripted_response
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from travel_tools import create_registry
lazy from openai import AsyncOpenAI

from toolwire.integrations.web import Chat
from toolwire.integrations.web.starlette import chat_endpoint

EXAMPLE_DIRECTORY = Path(__file__).parent
MAX_STEPS = 8
CONTENT_SECURITY_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"
INSTRUCTIONS = (
    "You are a travel assistant. Today is {today:%A %Y-%m-%d}. Search flights, let the traveller choose with "
    "pick_flight, book the one they chose, then show their trips. Write briefly, in plain text."
)


class Assistant:
    """The model loop, configured from the environment."""

    def __init__(self) -> None:
        self.timeout = float(os.environ.get("MODEL_TIMEOUT", "30"))
        self.model = None
        if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
            self.model = os.environ.get("MODEL", "gpt-4.1-mini")
            self.client = AsyncOpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "unused")

    async def generate_reply(self, chat: Chat) -> None:
        if chat.message:
            chat.history.append({"role": "user", "content": chat.message.text})
        while chat.needs_model and chat.steps < MAX_STEPS:
            await chat.step("openai", self.call_model(chat), timeout=self.timeout)
        if chat.needs_model:
            chat.say("That took too many steps, so I stopped. What would you like to do?")

    async def call_model(self, chat: Chat) -> Any:
        if self.model is None:
            return stream_scripted_response(chat.history)
        instructions = {"role": "system", "content": INSTRUCTIONS.format(today=date.today())}
        return await self.client.chat.completions.create(
            model=self.model, messages=[instructions, *chat.history], tools=chat.tools.to_openai(), stream=True
        )


def create_app(path: str, assistant: Assistant, needs_manager: bool = False) -> Starlette:
    database = Database(path)
    tools = create_registry(f"sqlite:///{path}", needs_manager)

    def create_agency(request: Request) -> Agency:
        return Agency(database, get_user_id(request))

    def get_page(request: Request) -> Response:
        return FileResponse(
            EXAMPLE_DIRECTORY / "page/index.html", headers={"content-security-policy": CONTENT_SECURITY_POLICY}
        )

    def get_account(request: Request) -> Response:
        agency = create_agency(request)
        account = {
            "name": get_user_name(agency.user_id),
            "model": assistant.model,
            "needs_manager": needs_manager,
            "requests": list_requests(tools, agency),
            "trips": agency.list_bookings(),
        }
        return JSONResponse(account, headers={"cache-control": "no-store"})

    def delete_requests(request: Request) -> Response:
        """Withdraw a booking request. If the flight is already booked, return the booking's reference."""
        agency = create_agency(request)
        flight_id = request.query_params.get("flight_id", "")
        passenger = request.query_params.get("passenger", "")
        withdraw_requests(tools, agency, flight_id, passenger)
        booking = agency.find_booking(flight_id, passenger)
        return JSONResponse({"reference": booking["reference"] if booking else None})

    endpoint = chat_endpoint(
        tools, assistant.generate_reply, owner=get_user_id, histories=database, context=create_agency
    )
    return Starlette(
        routes=[
            Route("/", get_page),
            Route("/api/chat", endpoint, methods=["GET", "POST"]),
            Route("/api/account", get_account),
            Route("/api/requests", delete_requests, methods=["DELETE"]),
            Mount("/dist", StaticFiles(directory=EXAMPLE_DIRECTORY / "dist")),
        ],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
            Middleware(UserCookieMiddleware),
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo-web", description="Start the travel assistant.")
    parser.add_argument("--port", type=int, default=8000, help="0 selects a free port")
    parser.add_argument("--database", default=DEFAULT_DATABASE, help="the SQLite file")
    parser.add_argument("--manager", action="store_true", help="bookings wait for examples/travel/manager.py")
    options = parser.parse_args()
    assistant = Assistant()
    app = create_app(options.database, assistant, options.manager)
    try:
        listener = socket.create_server(("127.0.0.1", options.port))
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {options.port} ({error}). Choose another with --port.")
    print(f"Open http://127.0.0.1:{listener.getsockname()[1]} (model: {assistant.model or 'scripted'})", flush=True)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
