"""Stream one model response to the client."""

import asyncio
import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from copy import deepcopy
from typing import Any

from toolwire._registry import ToolRegistry
from toolwire._utils.log import log_warning
from toolwire.calls import ToolCall
from toolwire.dispatch.turn import Turn
from toolwire.errors import ToolwireError
from toolwire.integrations.web.chat_request import ChatError
from toolwire.integrations.web.event_writer import EventWriter
from toolwire.integrations.web.steps import ChatCall, ChatStep, sanitize_arguments
from toolwire.pending.masking import mask_sent_arguments
from toolwire.providers import Provider, Stream, get_provider
from toolwire.tools.tool import Tool

_FINISH_REASONS = {"cut_off": "length", "refused": "content-filter"}
_END = sentinel("END")

type _CallFields = tuple[str | None, str, dict[str, Any] | None]
"""The model's ID of a call, the name of its tool, and its arguments."""


class StepBuilder:
    """Builds one `ChatStep` from a model response, and sends each part as early as is safe."""

    def __init__(self, writer: EventWriter, tools: ToolRegistry, timeout: float | None) -> None:
        self._writer = writer
        self._tools = tools
        self._timeout = timeout
        self._step = ChatStep()
        self._started_calls: dict[str | None, ChatCall] = {}
        """The calls that were sent during streaming, by the model's call id."""
        self._is_streaming_calls = True
        self._is_streaming_text = True
        self._has_nonblank_text = False
        self._sent_chunks: list[str] = []

    async def receive(self, provider: str, response: Any) -> Any:
        """Await `response`, and forward its events if it is a stream. Return the value to dispatch."""
        if isinstance(response, Awaitable):
            response = await self._await_with_timeout(response)
        if not isinstance(response, AsyncIterable):
            return response

        stream = Stream(provider, limits=self._tools.limits, unwrap_calls=bool(self._tools.toolset.deferred))
        async for event in stream.awrap(self._iter_with_timeout(response)):
            if event.type == "text":
                self._add_text(event.text)
            elif event.type == "call_started":
                self._start_call(event.id, event.name)
            elif event.id in self._started_calls:
                call = self._started_calls[event.id]
                if event.type == "call_delta":
                    self._writer.send_arguments(call, event.text)
                elif call.kind == "server":
                    call.input = sanitize_arguments(stream.partial_arguments(event.id))
                    self._writer.sync_call(self._step, call)
        self._writer.finish_text()
        return stream

    def finish(self, turn: Turn) -> ChatStep:
        """Return the step for the dispatched `turn`, with one call per result."""
        step = self._step
        step.text = turn.text
        if not self._is_streaming_text:
            self._flush_buffered_text()
        step.finish_reason = _FINISH_REASONS.get(turn.stop, "stop")

        calls = [(result.call_id, result.name, result.arguments) for result in turn.results]
        step.calls = self._match_calls(calls, self._started_calls)
        # The remaining calls were retracted, or resolved to a different tool.
        self.close_started_calls()
        return step

    def create_running_step(self, provider_name: str, response: Any) -> ChatStep | None:
        """Return the step for `response` before it is dispatched, or None if none of its calls can run."""
        provider = get_provider(provider_name)
        parsed = self._tools.runner.parse_response(provider, response)
        if all(call.refusal is not None for call in parsed.calls):
            return None
        calls = [self._resolve_call(call, provider) for call in parsed.calls]
        return ChatStep(self._step.id, parsed.text, self._match_calls(calls, deepcopy(self._started_calls)))

    def _resolve_call(self, call: ToolCall, provider: Provider) -> _CallFields:
        try:
            tool, resolved = self._tools.toolset.resolve_call(call, provider)
        except ToolwireError:
            return call.id, call.name, call.arguments
        return call.id, tool.name, resolved.arguments

    def _match_calls(self, calls: list[_CallFields], started_calls: dict[str | None, ChatCall]) -> list[ChatCall]:
        """Return a `ChatCall` for each of `calls`. One that was streamed is taken out of `started_calls`."""
        chat_calls = []
        for index, (call_id, name, arguments) in enumerate(calls, len(started_calls)):
            started = started_calls.get(call_id)
            call = started_calls.pop(call_id) if started and started.name == name else self._create_call(index, name)
            call.input = mask_sent_arguments(self._tools.toolset.find(name), sanitize_arguments(arguments))
            chat_calls.append(call)
        return chat_calls

    def close_started_calls(self) -> None:
        """Send a "cancelled" outcome for each streamed call that was not dispatched."""
        calls = list(self._started_calls.values())
        for call in calls:
            call.input = call.input or {}
            call.close("cancelled", "The model did not finish this call.")
        self._writer.sync_step(ChatStep(self._step.id, calls=calls))

    def _add_text(self, text: str) -> None:
        if not self._is_streaming_text:
            return
        # A text-format tool call is detected only at dispatch. One without a tag is the whole reply.
        call_start = r"<|\[(?:T|\Z)" + ("" if self._has_nonblank_text else r"|\A\s*[\[{]")
        if self._tools.runner.text_calls and (match := re.search(call_start, text)):
            text = text[: match.start()]
            self._is_streaming_text = False
        self._has_nonblank_text |= bool(text.strip())
        self._sent_chunks.append(text)
        self._writer.add_text(self._step, text)

    def _flush_buffered_text(self) -> None:
        # Extracting text-format calls also strips whitespace from the text.
        sent_text = "".join(self._sent_chunks).lstrip()
        text = self._step.text.lstrip()
        if text.startswith(sent_text):
            self._writer.add_text(self._step, text.removeprefix(sent_text))

    def _start_call(self, call_id: str, name: str) -> None:
        # To preserve order, every call after a withheld call is also withheld.
        if not self._can_stream_call(self._tools.toolset.find(name)):
            self._is_streaming_calls = False
        if self._is_streaming_calls:
            call = self._create_call(len(self._started_calls), name)
            self._started_calls[call_id] = call
            self._writer.start_call(self._step, call)

    def _can_stream_call(self, tool: Tool | None) -> bool:
        # Such a call may stay open although the client cannot settle it.
        if tool is None or tool.sequential or tool.approver or tool.suspendable:
            return False
        if tool.input.public_names is not None:
            return False
        # An approval request or widget must display the validated arguments.
        return tool.kind == "server" or self._writer.can_replace_arguments

    def _create_call(self, index: int, name: str) -> ChatCall:
        display = self._tools.get_tool_display(name)
        call = ChatCall(f"{self._step.id}-{index}", name, label=display.label, description=display.description)
        if tool := self._tools.toolset.find(name):
            call.name = tool.name
            call.kind = tool.kind
        return call

    async def _iter_with_timeout(self, events: AsyncIterable[Any]) -> AsyncIterator[Any]:
        iterator = aiter(events)
        while (event := await self._await_with_timeout(anext(iterator, _END))) is not _END:
            yield event

    async def _await_with_timeout[T](self, awaitable: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._timeout):
                return await awaitable
        except TimeoutError as error:
            log_warning("The model in chat %r timed out", self._writer.request.chat_id)
            raise ChatError("The model took too long to answer. Please try again.") from error
