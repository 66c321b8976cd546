"""Synchronize a client by sending the events that it lacks, from this request or an earlier one."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from toolwire.integrations.web.chat_request import ChatRequest
from toolwire.integrations.web.chat_state import ChatState
from toolwire.integrations.web.steps import ChatCall, ChatStep


class EventWriter(ABC):
    """Tracks one client's state and selects the events to send. Subclasses implement the wire protocol."""

    headers: ClassVar[dict[str, str]] = {
        "content-type": "text/event-stream; charset=utf-8",
        "cache-control": "no-cache, no-transform",
        "x-accel-buffering": "no",
    }
    can_replace_arguments: ClassVar[bool]
    """Whether a call's streamed arguments can be replaced by the validated ones."""

    def __init__(self, request: ChatRequest, write: Callable[[bytes], None]) -> None:
        self.request = request
        self.write = write
        self.is_disconnected = False
        self.hide_denials = False
        """Set while the client must resend a decision, which `useChat` never does next to a denied call."""
        self._received_texts = dict(request.received_texts)
        self._received_call_ids = set(request.received_call_ids)
        self._decided_call_ids = set(request.decisions)
        self._finished_call_ids: set[str] = set()
        self._sent_jobs: dict[str, list[dict[str, Any]]] = {}
        self._current_step_id: str | None = None
        self._open_text_step: ChatStep | None = None

    def update_stale_calls(self, state: ChatState, reply_steps: list[ChatStep]) -> None:
        """Send the outcome of each call outside `reply_steps` that the client still displays as open."""
        reply_call_ids = {call.id for step in reply_steps for call in step.all_calls}
        calls_by_id = {call.id: call for step in state.steps for call in step.all_calls}
        replaced_call_ids = {call_id for call in calls_by_id.values() for call_id in call.previous_ids}
        for call_id in self.request.open_call_ids:
            if call_id in reply_call_ids:
                continue
            call = calls_by_id.get(call_id, ChatCall(call_id, ""))
            if call_id in replaced_call_ids:
                call.close("cancelled", "This call has changed since it was shown, and needs a new approval.")
            elif call_id not in calls_by_id:
                call.close("cancelled", "This call was broken off, or is no longer on record.")
            if call.status != "pending":
                self.send_outcome(call)
            elif call.is_running:
                self._sync_progress(call)

    def sync_reply(self, reply_steps: list[ChatStep]) -> None:
        """Send the parts of the current reply that the client lacks."""
        start = max((index for index, step in enumerate(reply_steps) if self._has_received_any(step)), default=0)
        for step in reply_steps[start:]:
            self.sync_step(step)

    def sync_step(self, step: ChatStep) -> None:
        """Send the parts of `step` that the client lacks."""
        self.add_text(step, self._get_missing_text(step))
        self.finish_text()
        calls = self.get_visible_calls(step)
        first_request = self.find_separate_request(calls)
        if any(call.needs_client_decision and call.id in self._received_call_ids for call in calls):
            first_request = None
        for call in calls:
            if call is first_request:
                self._current_step_id = step.id
                self.send_step_start()
            if call.pending_id:
                # Resend a call that is still pending although the client displays it as decided.
                if call.id not in self._received_call_ids or call.id in self._decided_call_ids:
                    self.sync_call(step, call)
            elif call.is_running or self._needs_outcome(call):
                if call.id not in self._received_call_ids:
                    self.sync_call(step, call)
                if call.is_running:
                    self._sync_progress(call)
                else:
                    self._finished_call_ids.add(call.id)
                    self.send_outcome(call)

    @staticmethod
    def get_visible_calls(step: ChatStep) -> list[ChatCall]:
        return step.calls + sorted(step.nested_calls, key=lambda call: call.needs_client_decision)

    @staticmethod
    def find_separate_request(calls: list[ChatCall]) -> ChatCall | None:
        """Return the first call that needs the client's decision, if it is nested.

        It starts a new step on the client, since `useChat` sends no decision from a step that has a running call.
        """
        first_request = next((call for call in calls if call.needs_client_decision), None)
        return first_request if first_request and first_request.parent_id else None

    def add_text(self, step: ChatStep, text: str) -> None:
        if not text:
            return
        self._enter_step(step)
        if self._open_text_step is not step:
            self._open_text_step = step
            self._received_texts.setdefault(step.id, "")
            self.send_text_start(step)
        self.send_text(step, text)

    def finish_text(self) -> None:
        if self._open_text_step:
            self.send_text_end(self._open_text_step)
            self._open_text_step = None

    def start_call(self, step: ChatStep, call: ChatCall) -> None:
        self._enter_step(step)
        self.send_call_start(step, call)

    def sync_call(self, step: ChatStep, call: ChatCall) -> None:
        self._enter_step(step)
        self.send_call(step, call)
        self._received_call_ids.add(call.id)
        self._decided_call_ids.discard(call.id)

    def send(self, type: str, **fields: Any) -> None:
        """Write one server-sent event."""
        data = json.dumps({"type": type, **fields}, separators=(",", ":"))
        self.write(f"data: {data}\n\n".encode())

    def _sync_progress(self, call: ChatCall) -> None:
        if self._sent_jobs.get(call.id) != call.jobs:
            self._sent_jobs[call.id] = call.jobs
            self.send_progress(call)

    def _enter_step(self, step: ChatStep) -> None:
        if step.id != self._current_step_id and not self._has_received_any(step):
            self.send_step_start()
        self._current_step_id = step.id

    def _has_received_any(self, step: ChatStep) -> bool:
        return step.id in self._received_texts or self._has_received_calls(step)

    def _has_received_calls(self, step: ChatStep) -> bool:
        partial_ids = self.request.partial_call_ids
        return any(call.id in self._received_call_ids or call.id in partial_ids for call in step.all_calls)

    def _get_missing_text(self, step: ChatStep) -> str:
        # Text precedes calls, so a client that has a call also has the text, even if it discarded the step id.
        if self._has_received_calls(step):
            return ""
        if step.id not in self._received_texts:
            return step.text
        # An earlier stream may have disconnected in the middle of this text.
        sent_text = self._received_texts[step.id]
        if sent_text and step.text.startswith(sent_text):
            return step.text.removeprefix(sent_text)
        return ""

    def _needs_outcome(self, call: ChatCall) -> bool:
        if call.status == "pending" or call.id in self._finished_call_ids:
            return False
        if call.status == "denied" and self.hide_denials:
            return False
        # For a suspended call, the client has only its own decision, which may not be the one that was applied.
        return call.was_suspended or call.id not in self._decided_call_ids

    @abstractmethod
    def send_start(self) -> None: ...

    @abstractmethod
    def send_step_start(self) -> None: ...

    @abstractmethod
    def send_text_start(self, step: ChatStep) -> None: ...

    @abstractmethod
    def send_text(self, step: ChatStep, text: str) -> None: ...

    @abstractmethod
    def send_text_end(self, step: ChatStep) -> None: ...

    @abstractmethod
    def send_call_start(self, step: ChatStep, call: ChatCall) -> None: ...

    @abstractmethod
    def send_arguments(self, call: ChatCall, text: str) -> None:
        """Send a delta of the arguments' JSON text."""

    @abstractmethod
    def send_call(self, step: ChatStep, call: ChatCall) -> None:
        """Send a complete call, with its approval request if any. It may already have been started or sent."""

    @abstractmethod
    def send_progress(self, call: ChatCall) -> None:
        """Send the jobs of a running `call` that the client has."""

    @abstractmethod
    def send_outcome(self, call: ChatCall) -> None:
        """Send the result or error of `call`."""

    @abstractmethod
    def send_finish(self, last_step: ChatStep) -> None:
        """End the response with the finish reason and pending calls of `last_step`."""

    @abstractmethod
    def send_error(self, message: str) -> None: ...
