"""The interface to the application's own storage of chat messages."""

from typing import Any, Protocol


class Histories(Protocol):
    """The application's storage for each chat's messages, in the provider's format."""

    async def load(self, owner: str, chat_id: str, /) -> list[Any]:
        """Return a chat's messages, or an empty list for a new chat.

        Args:
            owner: The user who owns the chat.
            chat_id: The client-generated chat id. It is unique only per owner.
        """

    async def save(self, owner: str, chat_id: str, messages: list[Any], /) -> None:
        """Replace a chat's messages.

        Args:
            owner: The user who owns the chat.
            chat_id: The client-generated chat id.
            messages: The whole history.
        """
