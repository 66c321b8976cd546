"""The `Chat` object that is passed to the application's reply function."""

import asyncio
from collections.abc import Awaitable, Callable
from inspect import iscoroutine
from typing import Any

from toolwire._utils.log import log_warning
from toolwire.dispatch.turn import Turn
from toolwire.errors import CallPending, ProviderError
from toolwire.integrations.web.chat_request import ChatError, UserMessage
from toolwire.integrations.web.chat_session import ChatSession
from toolwire.integrations.web.step_builder import StepBuilder
from toolwire.integrations.web.steps import ChatStep
from toolwire.providers import get_provider
from toolwire.providers.finish_reasons import NO_FINISH_REASON

type ReplyFunction = Callable[[Chat], Awaitable[object]]


class Chat:
    """One request's view of a chat that needs a model response."""

    def __init__(self, session: ChatSession, message: UserMessage | None) -> None:
        self.owner = session.owner
        self.id = session.id
        self.context = session.context
        self.tools = session.tools
        self.message = message
        """The user message to append to `history`, or None if it is already there."""
        self._session = session
        self._dispatch_task: asyncio.Task[Turn] | None = None

    @property
    def history(self) -> list[Any]:
        """The messages in the provider's format. Append only."""
        return self._session.history

    @history.setter
    def history(self, messages: list[Any]) -> None:
        if messages is not self._session.history:  # `+=` assigns the same list.
            raise AttributeError("chat.history is append-only. To send the model other messages, pass it a copy.")

    @property
    def provider(self) -> str | None:
        """The format of `history`, or None before the first step."""
        return self._session.state.provider

    async def use_provider(self, provider: str) -> list[Any]:
        """Convert `history` in place to the format of `provider`, unless it has that format. `step` also does this.

        Args:
            provider: The name of the next request's wire format.

        Returns:
            The blocks and files that have no form in that format, such as reasoning, and were removed.
        """
        return await self._session.use_provider(get_provider(provider).name)

    @property
    def needs_model(self) -> bool:
        """False after the model finishes its reply, or while a call is pending."""
        return self._session.state.needs_model

    @property
    def steps(self) -> int:
        """The number of steps since the last user message, across requests."""
        return len(self._session.state.reply_steps)

    async def step(self, provider: str, response: Any, *, timeout: float | None = 300) -> Turn:
        """Stream `response` to the client, dispatch its calls, and append it to `history` once they have results.

        A failed, timed out, incomplete or empty response raises, and the client receives a retryable error.

        Args:
            provider: The name of the response's wire format.
            response: The SDK's async stream or complete response, or an awaitable that returns one.
            timeout: Maximum seconds before the first event and between events. None disables the timeout.
        """
        self._raise_if_pending()
        builder = StepBuilder(self._session.writer, self.tools, timeout)
        try:
            if omitted := await self.use_provider(provider):
                log_warning("Converting chat %r to %s removed %d blocks or files", self.id, provider, len(omitted))
            received = await builder.receive(provider, response)
            # A client disconnect cancels the model stream, but never a running tool.
            self._dispatch_task = asyncio.create_task(self._dispatch(provider, received, builder))
            return await asyncio.shield(self._dispatch_task)
        except Exception:
            if iscoroutine(response):  # It has not started if the conversion failed.
                response.close()
            builder.close_started_calls()
            raise

    def say(self, text: str) -> None:
        """Send `text` to the client without adding it to `history`.

        Args:
            text: The text, which becomes a separate step.
        """
        self._raise_if_pending()
        step = ChatStep(text=text)
        self._session.state.reply_steps.append(step)
        self._session.writer.sync_step(step)

    async def _dispatch(self, provider: str, response: Any, builder: StepBuilder) -> Turn:
        key = None
        if running_step := builder.create_running_step(provider, response):
            await self._session.save_running_step(running_step)
            # A key makes the turn stored, so it is passed only for the tools whose turns are stored anyway.
            tools = filter(None, (self.tools.toolset.find(call.name) for call in running_step.calls))
            key = running_step.id if any(tool.kind != "server" or tool.suspendable for tool in tools) else None
        turn = await self.tools.adispatch_all(
            provider,
            response,
            context=self.context,
            owner=self.owner,
            metadata={"chat_id": self.id},
            key=key,
            conversation_id=self.id,
        )
        self._session.state.running_step = None
        self._raise_if_unusable(turn)

        step = builder.finish(turn)
        self._session.state.reply_steps.append(step)
        await self._session.record_turn(step, turn)
        await self._session.save()
        self._session.writer.sync_step(step)
        return turn

    def _raise_if_unusable(self, turn: Turn) -> None:
        """Raise if the response is unusable, so that it is excluded from the history and can be retried."""
        # An accepted call may have side effects, so its turn is saved regardless of the finish reason.
        if any(result.call.refusal is None for result in turn.results):
            return
        if turn.stop == "failed":
            raise ProviderError(f"The model's response failed: {turn.stop_detail}")
        if turn.stop_detail == NO_FINISH_REASON:
            log_warning("The model's response in chat %r ended without a finish reason", self.id)
            raise ChatError("The model did not finish its reply. Please try again.")
        # An empty response is valid after tool results.
        if turn.stop == "done" and not turn.messages and not self.steps:
            log_warning("The model's response in chat %r was empty", self.id)
            raise ChatError("The model gave no reply. Please try again.")

    def _raise_if_pending(self) -> None:
        if self._session.state.blocking_step:
            raise CallPending("A call is pending. Call step() or say() only while chat.needs_model is true.")


async def run_reply(reply: ReplyFunction, session: ChatSession, message: UserMessage | None) -> None:
    """Run the application's `reply` function. On cancellation, wait for running tools."""
    chat = Chat(session, message)
    try:
        await reply(chat)
        # If `reply` returns while `needs_model` is true, it has reached its step limit.
        session.state.needs_model = False
    finally:
        if chat._dispatch_task and not chat._dispatch_task.done():
            await chat._dispatch_task
