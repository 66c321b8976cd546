"""Keep a chat's history, stored turns and `ChatState` consistent."""

import asyncio
from contextlib import suppress
from typing import Any

from toolwire._registry import ToolRegistry
from toolwire._utils.ids import hash_parts
from toolwire.dispatch.turn import Turn
from toolwire.errors import UnknownCall
from toolwire.history import convert_history
from toolwire.integrations.web import conversion
from toolwire.integrations.web.chat_state import ChatState
from toolwire.integrations.web.chat_store import ChatStore
from toolwire.integrations.web.event_writer import EventWriter
from toolwire.integrations.web.histories import Histories
from toolwire.integrations.web.step_updates import update_step
from toolwire.integrations.web.steps import ChatStep
from toolwire.pending.record import compute_turn_id


class ChatSession:
    """One chat, locked by one request. `history` is always valid input for the provider."""

    def __init__(
        self, writer: EventWriter, tools: ToolRegistry, histories: Histories, owner: str, context: Any
    ) -> None:
        self.writer = writer
        self.tools = tools
        self.owner = owner
        self.context = context
        self.id = writer.request.chat_id
        self.store = ChatStore(tools.store, owner, self.id)
        self.state = ChatState()
        self.history: list[Any] = []
        self.seen_call_ids = set(writer.request.received_call_ids)
        """The calls that the user could see before making this request."""
        self._histories = histories

    async def load(self, state: ChatState) -> None:
        """Load the history, and apply the changes to open calls since `state` was saved."""
        self.history = list(await self._histories.load(self.owner, self.id))
        # A crash between the history save and the state save leaves the messages of a step that `state` lacks.
        is_between_steps = state.needs_model and state.reply_steps and not (state.open_steps or state.conversion)
        if state.running_step or is_between_steps:
            start = conversion.find_model_message(self.history, state.history_length, state.provider)
            del self.history[start : self.store.interrupted_length]
        self.state = state.reconcile(self.history)
        self.seen_call_ids.update(call.id for call in self.state.client_pending_calls)
        await self.reload_open_steps()

    async def save(self) -> None:
        """Save the history, and then the state."""
        await self.store.save(saving_length=len(self.history))  # Also verifies the lease before the overwrite.
        await self._histories.save(self.owner, self.id, list(self.history))
        self.state.history_length = len(self.history)
        await self.store.save(self.state, saving_length=0)

    async def save_running_step(self, step: ChatStep) -> None:
        """Save `step` before its tools start, with the ID that its turn has if it is dispatched with `key=step.id`."""
        step.open_turn_id = compute_turn_id(self.owner, step.id)
        self.state.running_step = step
        await (self.store.save(self.state) if self.state.history_length == len(self.history) else self.save())

    async def use_provider(self, provider: str) -> list[Any]:
        """Convert the history in place to the format of `provider`, and save it. Return what was omitted."""
        state = self.state
        if state.provider is None:
            state.provider = conversion.detect_format(self.history[: state.history_length] or self.history, provider)
        start = state.history_length
        self.history[start:] = conversion.format_text_messages(self.history[start:], state.provider)
        if state.provider == provider:
            return []
        indexes = sorted({*state.history_indexes, len(self.history)})
        history, new_indexes, omitted = await asyncio.to_thread(
            conversion.convert_segments, self.history, indexes, state.provider, provider, self.tools
        )
        state.conversion = provider, new_indexes
        await self.store.save(state)
        self.history[:] = history
        state.apply_conversion(provider, new_indexes)
        await self.save()
        return omitted

    async def read_turn(self, step: ChatStep) -> Turn:
        return await self.tools.aturn(step.turn_id, self.owner, context=self.context)

    async def reload_open_steps(self) -> None:
        for step in self.state.open_steps:
            try:
                turn = await self.read_turn(step)
            except UnknownCall:
                self._record_deleted_turn(step)
                continue

            if step.provisional_index is None:
                await self.record_turn(step, await self._wait_for_running_tools(step, turn))
            else:
                await update_step(step, turn, self.tools, self.owner, self.context)
                self._replace_provisional_messages(step, step.provisional_index, turn)

    async def record_turn(self, step: ChatStep, turn: Turn) -> None:
        """Update `step`, the last of the reply, from `turn`. Append the turn to the history if it is finished."""
        await update_step(step, turn, self.tools, self.owner, self.context)
        if turn.finished:
            self._append_messages(step, self._format_turn(step, turn))
        elif len(self.history) > self.state.history_length:
            self._remove_duplicate_turn(step, self._format_turn(step, turn))
        step.open_turn_id = None if turn.finished else turn.id
        self.state.needs_model = turn.finished and (bool(turn.results) or turn.stop == "continue")

    async def append_provisional_messages(self, step: ChatStep) -> None:
        """Append placeholder results for the open `step`, so that the chat can continue before it is settled."""
        turn = await self.read_turn(step)
        step.provisional_index = self._append_messages(step, self._format_turn(step, turn))
        step.provisional_hash = hash_parts(repr(turn.provisional_messages))

    async def _wait_for_running_tools(self, step: ChatStep, turn: Turn) -> Turn:
        """Wait for tools that another caller started by settling `turn`."""
        while not turn.finished and not turn.pending:
            if self.writer.is_disconnected:
                raise asyncio.CancelledError
            with suppress(TimeoutError):
                await self.tools.wait(turn.id, self.owner, timeout=1, context=self.context)
            turn = await self.read_turn(step)
            # A suspended call may be waiting for an operator, or for a process that has its tool.
            if any(result.status == "pending" and result.has_started for result in turn.results):
                break
        return turn

    def _record_deleted_turn(self, step: ChatStep) -> None:
        """Write the calls of `step` as the client last saw them, so that the model neither awaits nor repeats one."""
        for call in step.unfinished_calls:
            call.close_deleted()
        provider = self.state.provider or conversion.detect_format(self.history, "openai")
        messages = conversion.format_step(step, provider, self.tools)
        if step.provisional_index is None:
            self._append_messages(step, messages)
        else:
            self._replace_messages(step, step.provisional_index, messages, provider)
        step.open_turn_id = step.provisional_index = None

    def _append_messages(self, step: ChatStep, messages: list[Any]) -> int:
        """Append the `messages` of `step`, and return the index of the first."""
        self._remove_duplicate_turn(step, messages)
        start = len(self.history)
        self.history += messages
        self._deduplicate_call_ids(step)
        step.history_length = len(self.history)
        return start

    def _remove_duplicate_turn(self, step: ChatStep, messages: list[Any]) -> None:
        """Remove the copy of `messages` that a crash between the history save and the state save has left."""
        start = self.state.history_length
        if step.open_turn_id and self.history[start : start + 1] == messages[:1]:
            count = conversion.count_turn_messages(self.history[start:], messages, self.state.provider)
            del self.history[start : start + count]

    def _replace_provisional_messages(self, step: ChatStep, start: int, turn: Turn) -> None:
        """Write the current results directly after their calls, as providers require."""
        provisional_hash = hash_parts(repr(turn.provisional_messages))
        if provisional_hash != step.provisional_hash:
            step.provisional_hash = provisional_hash
            self._replace_messages(step, start, self._format_turn(step, turn), self.state.provider or turn.provider)
        if turn.finished:
            step.open_turn_id = step.provisional_index = None

    def _replace_messages(self, step: ChatStep, start: int, messages: list[Any], provider: str) -> None:
        end, new_end = step.history_length, start + len(messages)
        # A process that crashed between the history save and the state save has already replaced them.
        if not messages or self.history[start:new_end] != messages:
            self.history[start:] = messages + conversion.remove_bound_reasoning(self.history[end:], provider)
            open_steps = self.state.open_steps
            for later_step in open_steps[open_steps.index(step) + 1 :]:
                later_step.has_stale_reasoning = True
            self._deduplicate_call_ids(step)
        self.state.update_indexes(lambda index: index + new_end - end if index >= end else index)

    def _deduplicate_call_ids(self, step: ChatStep) -> None:
        """A conversion while `step` was open may have given the ids of its calls to others."""
        if step.has_stale_reasoning and self.state.provider:
            self.history[:] = conversion.deduplicate_call_ids(self.history, self.state.provider)

    def _format_turn(self, step: ChatStep, turn: Turn) -> list[Any]:
        """Return the messages of `turn`, with a placeholder for each missing result, as the history needs them."""
        messages = turn.provisional_messages
        provider = self.state.provider or turn.provider
        if provider != turn.provider:
            converted = convert_history(messages, source=turn.provider, target=provider, tools=self.tools, partial=True)
            return converted.messages
        return conversion.remove_bound_reasoning(messages, provider) if step.has_stale_reasoning else messages
