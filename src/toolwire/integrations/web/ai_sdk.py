"""The AI SDK's UI message stream protocol, as used by `useChat` in versions 6 and 7."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from toolwire.integrations.web.chat_request import (
    BoundedList,
    ChatRequest,
    Id,
    RequestModel,
    UserMessage,
    parse_tool_output,
)
from toolwire.integrations.web.chat_state import Exchange
from toolwire.integrations.web.event_writer import EventWriter
from toolwire.integrations.web.steps import ChatCall, ChatStep, omit_nulls
from toolwire.pending.decisions import Approve, Decision, Deny, Fail

_OPEN_STATES = ("input-streaming", "input-available", "approval-requested", "approval-responded")
_DECIDED_STATES = ("approval-responded", "output-available", "output-error", "output-denied")
# An approval response has no field for application data other than `reason`.
_REMEMBERING_APPROVALS = {
    "remember:tool": Approve(remember="tool"),
    "remember:arguments": Approve(remember="arguments"),
}


class _Approval(RequestModel):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _ProviderMetadata(RequestModel):
    toolwire: dict[str, str] | None = None


class _Part(RequestModel):
    type: str
    text: str | None = None
    state: str | None = None
    tool_call_id: str | None = None
    output: Any = None
    preliminary: bool | None = None
    error_text: str | None = None
    approval: _Approval | None = None
    provider_metadata: _ProviderMetadata | None = None

    @property
    def step_id(self) -> str | None:
        """The id of the step that produced this text part."""
        if self.provider_metadata and self.provider_metadata.toolwire:
            return self.provider_metadata.toolwire.get("step")
        return None

    def to_decisions(self) -> list[Decision]:
        if self.state == "output-available":
            return [parse_tool_output(self.output)]
        if self.state == "output-error":
            return [Fail(self.error_text or "")]
        if self.state != "approval-responded" or not self.approval or self.approval.id != self.tool_call_id:
            return []
        if self.approval.approved:
            return [_REMEMBERING_APPROVALS.get(self.approval.reason or "", Approve())]
        return [Deny(self.approval.reason)]


class _AssistantMessage(RequestModel):
    id: str
    role: Literal["assistant"]
    parts: BoundedList[_Part]


class _OtherMessage(RequestModel):
    id: Id
    role: Literal["user", "system"]
    parts: BoundedList[dict[str, Any]]


type _Message = Annotated[_AssistantMessage | _OtherMessage, Field(discriminator="role")]


class _Body(RequestModel):
    id: Id
    messages: BoundedList[_Message] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


def parse_request(data: Any) -> ChatRequest:
    """Parse a `useChat` request body."""
    body = _Body.model_validate(data)
    request = ChatRequest("ai-sdk", body.id)

    # A response can extend only one message: the one with `messageId`, or else the last.
    continued_message = body.messages[-1]
    user_message = None
    for message in body.messages:
        if isinstance(message, _AssistantMessage):
            _read_parts(message, request)
            request.unanswered_messages.clear()
            if message.id == body.message_id:
                continued_message = message
        elif message.role == "user":
            user_message = message
            request.unanswered_messages.append((message.id, message.parts))

    if isinstance(continued_message, _AssistantMessage):
        request.has_reply = True
        for part in continued_message.parts:
            if part.tool_call_id and (part.state in _OPEN_STATES or part.preliminary):
                request.open_call_ids.append(part.tool_call_id)
    else:
        request.regenerate = body.trigger == "regenerate-message"

    request.continues_earlier_reply = continued_message is not body.messages[-1]
    if user_message and not request.continues_earlier_reply:
        request.message = UserMessage.from_parts(user_message.id, user_message.parts)
    return request


def _read_parts(message: _AssistantMessage, request: ChatRequest) -> None:
    for part in message.parts:
        if part.step_id:
            request.received_texts[part.step_id] = request.received_texts.get(part.step_id, "") + (part.text or "")
        elif part.tool_call_id and part.state == "input-streaming":
            request.partial_call_ids.add(part.tool_call_id)
        elif part.tool_call_id:
            request.received_call_ids.add(part.tool_call_id)
            if part.state in _DECIDED_STATES and not part.preliminary:
                request.decisions[part.tool_call_id] = part.to_decisions()


class AiSdkEventWriter(EventWriter):
    """Writes the chunks of a UI message stream."""

    headers: ClassVar[dict[str, str]] = {**EventWriter.headers, "x-vercel-ai-ui-message-stream": "v1"}
    can_replace_arguments = True

    _in_step = False
    _ends_with_calls = True
    """Initially true, because the client's last step is assumed to contain calls."""

    @staticmethod
    def get_visible_calls(step: ChatStep) -> list[ChatCall]:
        """Omit open calls that the client cannot settle, since they block `useChat` from sending an approval."""
        calls = EventWriter.get_visible_calls(step)
        if EventWriter.find_separate_request(calls) or not any(call.needs_client_approval for call in calls):
            return calls
        return [call for call in calls if call.needs_client_decision or call.status != "pending"]

    def send_start(self) -> None:
        # `messageId` is omitted, because a new id would duplicate a continued message.
        self.send("start")

    def send_step_start(self) -> None:
        self._finish_step()
        self.send("start-step")
        self._in_step = True
        self._ends_with_calls = False

    def send_text_start(self, step: ChatStep) -> None:
        self.send("text-start", id=step.id, **_build_text_fields(step))

    def send_text(self, step: ChatStep, text: str) -> None:
        self.send("text-delta", id=step.id, delta=text)

    def send_text_end(self, step: ChatStep) -> None:
        self.send("text-end", id=step.id)

    def send_call_start(self, step: ChatStep, call: ChatCall) -> None:
        self.send("tool-input-start", toolName=call.name, **_build_common_fields(call))

    def send_arguments(self, call: ChatCall, text: str) -> None:
        self.send("tool-input-delta", toolCallId=call.id, inputTextDelta=text)

    def send_call(self, step: ChatStep, call: ChatCall) -> None:
        self._ends_with_calls = True
        self.send("tool-input-available", toolName=call.name, **_build_call_fields(call))
        if call.needs_client_approval:
            fields = omit_nulls(approvalId=call.id, toolCallId=call.id, reason=call.description)
            self.send("tool-approval-request", **fields)

    def send_progress(self, call: ChatCall) -> None:
        self.send_outcome(call)

    def send_outcome(self, call: ChatCall) -> None:
        state, fields = _serialize_outcome(call)
        self.send(f"tool-{state}", toolCallId=call.id, **fields)

    def send_finish(self, last_step: ChatStep) -> None:
        if self._ends_with_calls and not any(call.needs_client_decision for call in last_step.all_calls):
            # `useChat` posts in a loop if its last step has only finished calls, and ignores a step with no parts.
            empty_step = ChatStep()
            self.send_step_start()
            self.send_text_start(empty_step)
            self.send_text_end(empty_step)
        self._finish_step()

        self.send("finish", finishReason="tool-calls" if last_step.pending_calls else last_step.finish_reason)
        self.write(b"data: [DONE]\n\n")

    def send_error(self, message: str) -> None:
        self.send("error", errorText=message)
        self.write(b"data: [DONE]\n\n")

    def _finish_step(self) -> None:
        if self._in_step:
            self.send("finish-step")


def serialize_transcript(exchanges: list[Exchange]) -> dict[str, Any]:
    """Serialize `exchanges` to `useChat` messages."""
    messages: list[dict[str, Any]] = []
    for exchange in exchanges:
        if exchange.message:
            messages.append({"id": exchange.message_id, "role": "user", "parts": exchange.message.parts})
        if exchange.steps:
            messages.append(_serialize_reply(exchange.steps))
    return {"messages": messages}


def _serialize_reply(steps: list[ChatStep]) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    for step in steps:
        parts.append({"type": "step-start"})
        if step.text:
            parts.append({"type": "text", "text": step.text, "state": "done", **_build_text_fields(step)})
        calls = AiSdkEventWriter.get_visible_calls(step)
        first_request = AiSdkEventWriter.find_separate_request(calls)
        for call in calls:
            if call is first_request:
                parts.append({"type": "step-start"})
            parts.append(_serialize_call(call))
    metadata = {"finishReason": steps[-1].finish_reason}
    return {"id": steps[0].id, "role": "assistant", "metadata": metadata, "parts": parts}


def _serialize_call(call: ChatCall) -> dict[str, Any]:
    part = {"type": f"tool-{call.name}", "state": "input-available", **_build_call_fields(call)}
    if call.needs_client_approval:
        part["state"] = "approval-requested"
        part["approval"] = omit_nulls(id=call.id, requestReason=call.description)
    elif call.status != "pending" or call.is_running:
        part["state"], fields = _serialize_outcome(call)
        part.update(fields)
    if part["state"] == "output-denied":
        part["approval"] = {"id": call.id, "approved": False}
    return part


def _build_text_fields(step: ChatStep) -> dict[str, Any]:
    """Return `providerMetadata` with the step id, because the client discards the id of a text part."""
    return {"providerMetadata": {"toolwire": {"step": step.id}}}


def _build_common_fields(call: ChatCall) -> dict[str, Any]:
    return {"toolCallId": call.id, "title": call.label, "toolMetadata": call.metadata}


def _build_call_fields(call: ChatCall) -> dict[str, Any]:
    # `providerExecuted` suppresses `onToolCall` for calls that the client must not settle.
    return {**_build_common_fields(call), "input": call.input, "providerExecuted": not call.needs_client_decision}


def _serialize_outcome(call: ChatCall) -> tuple[str, dict[str, Any]]:
    """Return the part state of a running or finished call, and the fields of that state."""
    if call.is_running:
        progress = {"output": {"status": "running", "jobs": call.jobs}, "preliminary": True, "providerExecuted": True}
        return "output-available", {**progress, "toolMetadata": call.metadata}
    if call.status == "ok":
        metadata = call.metadata if call.has_started else None
        return "output-available", {"output": call.output, **omit_nulls(toolMetadata=metadata)}
    # "output-denied" has no reason field, so it is used only for the user's own denial.
    if call.status == "denied" and call.kind == "approval" and not (call.needs_approver or call.has_started):
        return "output-denied", {}
    # A call that is no longer stored has no name. Its placeholder metadata must not replace the client's.
    metadata = call.metadata | call.outcome_metadata if call.name else None
    return "output-error", omit_nulls(errorText=call.output, toolMetadata=metadata)
