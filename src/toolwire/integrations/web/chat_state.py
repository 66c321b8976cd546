"""The chat state that persists between requests: the client's view of the messages, and positions in the history."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from toolwire._utils.ids import hash_parts
from toolwire.integrations.web.chat_request import UserMessage
from toolwire.integrations.web.conversion import select_format
from toolwire.integrations.web.steps import ChatCall, ChatStep


@dataclass(slots=True)
class Exchange:
    """One user message and its reply."""

    message_id: str
    message_hash: str
    """The hash of the message content, which distinguishes an edit from a retry."""
    history_index: int
    """The index of the user message in the history."""
    message: UserMessage | None = None
    """None if migrated from format 1, which did not store the message."""
    steps: list[ChatStep] = field(default_factory=list)


@dataclass(slots=True)
class ChatState:
    """The state of one chat. The application stores the provider-format history separately."""

    exchanges: list[Exchange] = field(default_factory=list)
    needs_model: bool = False
    history_length: int = 0
    """The length of the history when it was last saved."""
    provider: str | None = None
    """The format of the history. None until the first step in format 3."""
    conversion: tuple[str, list[int]] | None = None
    """While a converted history is being saved, its provider and the new value of each of `history_indexes`."""
    running_step: ChatStep | None = None
    """The step that is being dispatched. It is saved before its tools start, so that it survives a crash."""

    @property
    def reply_steps(self) -> list[ChatStep]:
        """The steps since the last user message."""
        return self.exchanges[-1].steps if self.exchanges else []

    @property
    def steps(self) -> list[ChatStep]:
        """The steps of every reply, oldest first."""
        return [step for exchange in self.exchanges for step in exchange.steps]

    @property
    def open_steps(self) -> list[ChatStep]:
        """The steps whose final results are not yet in the history."""
        return [step for step in self.steps if step.open_turn_id]

    @property
    def blocking_step(self) -> ChatStep | None:
        """The last step, if the reply is blocked until its calls have results."""
        step = self.reply_steps[-1] if self.reply_steps else None
        return step if step and step.open_turn_id and step.provisional_index is None else None

    @property
    def client_pending_calls(self) -> list[ChatCall]:
        """The calls that need the client's decision. Only a nested call can be in a step before the last."""
        return [call for step in self.open_steps for call in step.all_calls if call.needs_client_decision]

    @property
    def displayed_exchanges(self) -> list[Exchange]:
        """The exchanges as a client displays them, with the calls that it must decide in the last step.

        `useChat` can answer only the calls of its last message, and an earlier call may ask at any time.
        """
        exchanges = [replace(exchange, steps=list(map(replace, exchange.steps))) for exchange in self.exchanges]
        if exchanges and exchanges[-1].steps and not self.needs_model:
            for step in (step for exchange in exchanges for step in exchange.steps):
                step.nested_calls = [call for call in step.nested_calls if not call.needs_client_decision]
            exchanges[-1].steps[-1].nested_calls += [call for call in self.client_pending_calls if call.parent_id]
        return exchanges

    @property
    def displayed_reply_steps(self) -> list[ChatStep]:
        return self.displayed_exchanges[-1].steps if self.exchanges else []

    @property
    def history_indexes(self) -> list[int]:
        """Every stored history index, and 0, in ascending order."""
        indexes = {0, self.history_length, *(exchange.history_index for exchange in self.exchanges)}
        for step in self.steps:
            indexes |= {step.history_length, step.provisional_index or 0}
        return sorted(indexes)

    @property
    def last_pending_expiry(self) -> float:
        """The latest expiry of any pending call, in seconds since the epoch, or 0."""
        calls = [call for step in self.open_steps for call in step.unfinished_calls]
        expiries = [datetime.fromisoformat(call.expires_at).timestamp() for call in calls if call.expires_at]
        return max(expiries, default=0)

    def find_exchange(self, message_id: str) -> Exchange | None:
        return next((exchange for exchange in reversed(self.exchanges) if exchange.message_id == message_id), None)

    def update_indexes(self, get_new_index: Callable[[int], int]) -> None:
        self.history_length = get_new_index(self.history_length)
        for exchange in self.exchanges:
            exchange.history_index = get_new_index(exchange.history_index)
        for step in self.steps:
            step.history_length = get_new_index(step.history_length)
            if step.provisional_index is not None:
                step.provisional_index = get_new_index(step.provisional_index)

    def apply_conversion(self, provider: str, new_indexes: list[int]) -> None:
        """Record that the history has been converted, and that `new_indexes` replace `history_indexes`."""
        self.update_indexes(dict(zip(self.history_indexes, new_indexes, strict=False)).__getitem__)
        self.provider, self.conversion = provider, None
        for step in self.open_steps:
            step.has_stale_reasoning = True

    def recover_running_step(self) -> None:
        """Make the step of a dispatch that never returned the last open step."""
        if self.running_step:
            self.reply_steps.append(self.running_step)
            self.running_step = None

    def reconcile(self, history: list[Any]) -> ChatState:
        """Return the state that matches the loaded `history`."""
        self.recover_running_step()
        if self.conversion and self.provider:
            provider, new_indexes = self.conversion
            # A process that crashed between the history save and the state save has already converted it.
            if len(history) == new_indexes[-1] and select_format(history, [provider, self.provider]) == provider:
                self.apply_conversion(provider, new_indexes)
            self.conversion = None
        # If the application deleted or truncated the history, the state is reset.
        return self if len(history) >= self.history_length else ChatState()


def hash_message(message: UserMessage) -> str:
    return hash_parts(message.text, repr(message.attachments))
