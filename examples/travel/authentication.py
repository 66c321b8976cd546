"""Placeholder authentication. The example listens only on loopback and has no accounts, so each browser is a user."""

from hashlib import sha256
from secrets import token_hex

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

COOKIE_TEMPLATE = "traveller={id}; Max-Age=31536000; Path=/; HttpOnly; SameSite=Lax"


def get_user_id(request: Request) -> str:
    """Return the user id. A real application returns its authenticated user, or None."""
    return request.state.user_id


def get_user_name(user_id: str) -> str:
    """Return the name to display. A real application looks it up. Here the id is a credential, so it is hashed."""
    return f"Traveller {sha256(user_id.encode()).hexdigest()[:4].upper()}"


class UserCookieMiddleware:
    """Reads the user id from a cookie, and sets a new one if the request has none."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return

        request = Request(scope)
        cookie_user_id = request.cookies.get("traveller")
        request.state.user_id = cookie_user_id or token_hex(16)

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start" and not cookie_user_id:
                MutableHeaders(scope=message).append("set-cookie", COOKIE_TEMPLATE.format(id=request.state.user_id))
            await send(message)

        await self.app(scope, receive, send_with_cookie)
