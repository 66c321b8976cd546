"""The AG-UI 1.0 protocol. Approvals are interrupts; client and interactive calls are settled by `tool` messages."""

from base64 import b64decode
from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field
from pydantic_core import from_json, to_json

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
from toolwire.media import File, Image
from toolwire.pending.decisions import Answer, Approve, Decision, Deny, Fail

PROTOCOL_VERSION = "1.0"


class _ToolCall(RequestModel):
    id: str


class _Message(RequestModel):
    id: Id
    role: str
    content: str | BoundedList[dict[str, Any]] | dict[str, Any] | None = None
    tool_calls: BoundedList[_ToolCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None
    metadata: dict[str, Any] | None = None

    @property
    def parts(self) -> list[dict[str, Any]]:
        if isinstance(self.content, list):
            return self.content
        return [{"type": "text", "text": self.content}]

    @property
    def text(self) -> str:
        return "".join(part["text"] for part in self.parts if isinstance(part.get("text"), str))

    def to_decisions(self) -> list[Decision]:
        """Return the candidate decisions for a tool message, in order of preference."""
        if self.error:
            return [Fail(self.error)]
        if any(part.get("type") != "text" for part in self.parts):
            try:
                values = [_parse_part(part) for part in self.parts]
            except ValueError:
                return [Fail("The page sent a file that is not valid base64.")]
            return [Answer(values[0] if len(values) == 1 else values)]

        # The content is a string, so only the tool's output schema determines whether `42` is a number.
        try:
            value = from_json(self.text or "null", allow_inf_nan=False)
        except ValueError:
            return [Answer(self.text)]
        return [parse_tool_output(value), Answer(self.text)]


class _ApprovalPayload(RequestModel):
    approved: bool
    reason: str | None = None
    edited_args: dict[str, Any] | None = None
    remember: Literal["tool", "arguments"] | None = None


class _Resume(RequestModel):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: _ApprovalPayload | None = None

    def to_decisions(self) -> list[Decision]:
        if self.status == "cancelled":
            return [Deny()]
        if self.payload is None:
            return []
        if self.payload.approved:
            return [Approve(self.payload.edited_args, remember=self.payload.remember)]
        return [Deny(self.payload.reason)]


class _Tool(RequestModel):
    name: Id
    description: str = ""
    parameters: dict[str, Any] | None = None


class _Body(RequestModel):
    thread_id: Id
    run_id: Id
    messages: BoundedList[_Message] = Field(min_length=1)
    resume: BoundedList[_Resume] | None = None
    tools: BoundedList[_Tool] | None = Field(None, max_length=128)
    forwarded_props: Any = None


def parse_request(data: Any) -> ChatRequest:
    """Parse a `RunAgentInput` body."""
    body = _Body.model_validate(data)
    request = ChatRequest("ag-ui", body.thread_id, run_id=body.run_id)

    user_message = None
    call_ids: list[str] = []
    finished_call_ids = set()
    for message in body.messages:
        if message.role == "user":
            user_message = message
            request.unanswered_messages.append((message.id, message.parts))
            request.has_reply = False
        elif message.role == "assistant":
            request.unanswered_messages.clear()
            request.has_reply = True
            request.received_texts[message.id] = message.text
            call_ids.extend(call.id for call in message.tool_calls or [])
        elif message.role == "tool" and message.tool_call_id:
            request.decisions[message.tool_call_id] = message.to_decisions()
            request.result_message_ids[message.tool_call_id] = message.id
            # Results sent by the server have `metadata.status`. Other tool messages originate on the client.
            if "status" in (message.metadata or {}):
                finished_call_ids.add(message.tool_call_id)
    request.received_call_ids = set(call_ids)
    request.open_call_ids = [call_id for call_id in call_ids if call_id not in finished_call_ids]

    for resume in body.resume or []:
        request.decisions[resume.interrupt_id] = resume.to_decisions()
    for tool in body.tools or []:
        request.page_tools.append({"name": tool.name, "description": tool.description, "input_schema": tool.parameters})
    if user_message:
        request.message = UserMessage.from_parts(user_message.id, user_message.parts)
    if isinstance(body.forwarded_props, dict) and not request.has_reply:
        request.regenerate = body.forwarded_props.get("regenerate") is True
    return request


def _parse_part(part: dict[str, Any]) -> Any:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "source": {"type": "data", "value": str(data), "mimeType": str(media_type)}}:
            return Image(b64decode(data, validate=True), media_type)
        case {"source": {"type": "data", "value": str(data), "mimeType": str(media_type)}}:
            return File(b64decode(data, validate=True), media_type)
        case _:
            # Client-supplied URLs are never fetched (SSRF), so the model receives the part as plain data.
            return part


class AgUiEventWriter(EventWriter):
    """Writes the events of one AG-UI run."""

    can_replace_arguments = False

    def __init__(self, request: ChatRequest, write: Callable[[bytes], None]) -> None:
        super().__init__(request, write)
        self._run_fields = {"threadId": request.chat_id, "runId": request.run_id}
        self._started_call_ids: set[str] = set()
        self._call_ids_with_arguments: set[str] = set()

    def send_start(self) -> None:
        self.send("RUN_STARTED", **self._run_fields, protocolVersion=PROTOCOL_VERSION)

    def send_step_start(self) -> None:
        """Do nothing: the client creates a step's assistant message when it first receives the id."""

    def send_text_start(self, step: ChatStep) -> None:
        self.send("TEXT_MESSAGE_START", messageId=step.id, role="assistant")

    def send_text(self, step: ChatStep, text: str) -> None:
        self.send("TEXT_MESSAGE_CONTENT", messageId=step.id, delta=text)

    def send_text_end(self, step: ChatStep) -> None:
        self.send("TEXT_MESSAGE_END", messageId=step.id)

    def send_call_start(self, step: ChatStep, call: ChatCall) -> None:
        self._started_call_ids.add(call.id)
        self.send("TOOL_CALL_START", **_build_call_fields(call), parentMessageId=step.id)

    def send_arguments(self, call: ChatCall, text: str) -> None:
        self._call_ids_with_arguments.add(call.id)
        self.send("TOOL_CALL_ARGS", toolCallId=call.id, delta=text)

    def send_call(self, step: ChatStep, call: ChatCall) -> None:
        # For a call that the client already has, `RUN_FINISHED` reports that it is still pending.
        if call.id in self.request.received_call_ids:
            return
        if call.id not in self._started_call_ids:
            self.send_call_start(step, call)
        if call.id not in self._call_ids_with_arguments:
            self.send_arguments(call, _to_text(call.input))
        self.send("TOOL_CALL_END", toolCallId=call.id)

    def send_progress(self, call: ChatCall) -> None:
        if call.id in self._started_call_ids:
            return
        # The client merges the metadata of a repeated start event into the call that it has.
        self.send("TOOL_CALL_START", **_build_call_fields(call))
        self.send("TOOL_CALL_END", toolCallId=call.id)

    def send_outcome(self, call: ChatCall) -> None:
        message_id = self.request.result_message_ids.get(call.id, _get_result_message_id(call))
        self.send("TOOL_CALL_RESULT", messageId=message_id, **_serialize_result(call))

    def send_finish(self, last_step: ChatStep) -> None:
        outcome: dict[str, Any]
        if interrupts := _list_interrupts(last_step):
            outcome = {"type": "interrupt", "interrupts": interrupts}
        else:
            pending_call_ids = [call.id for call in last_step.all_calls if call.needs_client_decision]
            outcome = {"type": "success", "pendingToolCallIds": pending_call_ids}
        metadata = {"finishReason": last_step.finish_reason}
        self.send("RUN_FINISHED", **self._run_fields, outcome=outcome, metadata=metadata)

    def send_error(self, message: str) -> None:
        self.send("RUN_ERROR", message=message)


def serialize_transcript(exchanges: list[Exchange]) -> dict[str, Any]:
    """Serialize `exchanges` to AG-UI messages and open interrupts."""
    messages: list[dict[str, Any]] = []
    interrupts = []
    for exchange in exchanges:
        if message := exchange.message:
            content = message.parts if message.attachments else message.text
            messages.append({"id": message.id, "role": "user", "content": content})
        for step in exchange.steps:
            messages.extend(_serialize_step(step))
            interrupts.extend(_list_interrupts(step))
    return {"messages": messages, "interrupts": interrupts}


def _serialize_step(step: ChatStep) -> list[dict[str, Any]]:
    calls = []
    results = []
    for call in step.all_calls:
        function = {"name": call.name, "arguments": _to_text(call.input)}
        calls.append({"id": call.id, "type": "function", "function": function, "metadata": call.metadata})
        if call.status != "pending":
            results.append({"id": _get_result_message_id(call), "role": "tool", **_serialize_result(call)})

    assistant = omit_nulls(
        id=step.id,
        role="assistant",
        content=step.text or None,
        toolCalls=calls or None,
        metadata={"finishReason": step.finish_reason},
    )
    return [assistant, *results]


def _get_result_message_id(call: ChatCall) -> str:
    return f"{call.id}-result"


def _build_call_fields(call: ChatCall) -> dict[str, Any]:
    return {"toolCallId": call.id, "toolCallName": call.name, "metadata": call.metadata}


def _serialize_result(call: ChatCall) -> dict[str, Any]:
    return {"toolCallId": call.id, "content": _to_text(call.output), "metadata": call.outcome_metadata}


def _list_interrupts(step: ChatStep) -> list[dict[str, Any]]:
    return [_serialize_interrupt(call) for call in step.all_calls if call.needs_client_approval]


def _serialize_interrupt(call: ChatCall) -> dict[str, Any]:
    properties: dict[str, Any] = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
    if call.rememberable:
        properties["remember"] = {"enum": ["tool", "arguments"]}
    return omit_nulls(
        id=call.id,
        reason="tool_call",
        message=call.description or None,
        toolCallId=call.id,
        responseSchema={"type": "object", "properties": properties, "required": ["approved"]},
        expiresAt=call.expires_at,
        metadata=call.metadata,
    )


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()
