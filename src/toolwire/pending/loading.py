"""Convert a stored turn and its calls to the public records. `saving.py` does the reverse."""

import json
from base64 import b64decode
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
lazy from decimal import Decimal

from toolwire.calls import DecisionRecord, PendingCall, Progress, StoredInfo, ToolCall, ToolDisplay, ToolResult
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.dispatch.prepared import CallInfo
from toolwire.dispatch.turn import Turn
from toolwire.dispatch.turn_runner import NEUTRAL_FORMAT
from toolwire.limits import DEFAULT_LIMITS
from toolwire.media import File, Image
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.providers import ParsedResponse, get_provider


def load_stored_json(text: str | None) -> Any:
    """Parse stored JSON. Text that is nested too deeply is returned unparsed, so that a turn always loads."""
    if text is None:
        return None
    try:
        return json.loads(text)
    except RecursionError:
        return text
    except ValueError:  # int() rejects more than 4,300 digits.
        return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))


def load_turn(turn: StoredTurn, results: list[ToolResult], just_finished: bool) -> Turn:
    response = _load_response(turn.response)
    metadata = load_stored_json(turn.metadata)
    return Turn(get_provider(turn.provider), response, results, turn.id, just_finished, metadata, turn.is_corrected)


def load_pending_call(turn: StoredTurn, call: StoredCall) -> PendingCall:
    return PendingCall(
        id=call.pending_id,
        name=call.name,
        kind=call.kind,
        arguments=load_stored_json(call.displayed_arguments) or {},
        display=ToolDisplay(call.label, call.description),
        expires_at=datetime.fromtimestamp(call.expires_at, UTC),
        turn_id=turn.root_id or turn.id,
        call_id=call.wire_call["id"],
        owner=turn.owner,
        editable=call.editable and call.step == 0,
        reason=call.reason,  # type: ignore[arg-type]
        created_at=datetime.fromtimestamp(turn.created_at, UTC),
        metadata=load_stored_json(turn.metadata),
        owner_may_approve=call.owner_may_approve or call.step > 0,
        shown_again=call.is_shown_again,
        prompt=call.prompt,
        answer_schema=load_stored_json(call.answer_schema),
        progress=Progress(*call.progress[1:]) if call.progress and call.progress[0] == call.step else None,
        rememberable=call.rememberable and call.step == 0 and (turn.conversation_id or turn.program_id) is not None,
        origin=call.origin or None,
    )


def load_call_info(dispatcher: Dispatcher, turn: StoredTurn, call: StoredCall) -> CallInfo:
    """Return what is needed to create a result for `call`."""
    tool_call = _load_tool_call(call)
    max_size = dispatcher.get_max_result_size(dispatcher.find_tool(call.name), tool_call)
    provider, stored = get_provider(turn.provider), load_stored_info(turn, call)
    return CallInfo(
        tool_call, call.name, provider, max_size, repairs=tuple(call.repairs), duration=call.duration, stored=stored
    )


def load_stored_info(turn: StoredTurn, call: StoredCall) -> StoredInfo:
    decision = None
    if call.decision is not None:
        decided_at = datetime.fromtimestamp(call.decision["at"], UTC)
        original_arguments = load_stored_json(call.original_displayed_arguments)
        by, reason, grant_id = call.decision["by"], call.decision["reason"], call.decision.get("grant")
        decision = DecisionRecord(by, decided_at, reason, original_arguments, grant_id)
    return StoredInfo(call.id, datetime.fromtimestamp(turn.created_at, UTC), turn.owner, decision)


class StoredResult(ToolResult):
    """A result from the store. Its large fields are parsed on first access, since callers read few of a turn's."""

    def __init__(
        self,
        turn: StoredTurn,
        call: StoredCall,
        inner_pending_calls: Sequence[PendingCall] = (),
        cancel_turn: Callable[[], object] | None = None,
    ) -> None:
        self._inner_pending_calls = inner_pending_calls
        self._cancel_turn = cancel_turn
        self._turn = turn
        self._stored_call = call
        self.call = _load_tool_call(call)
        self.name = call.name
        self._formatter = get_provider(turn.provider)
        self.max_size = call.max_size or DEFAULT_LIMITS.max_result_size
        self.status = call.status
        self.text = call.text
        self.is_json = call.is_json
        self.repairs = tuple(call.repairs)
        self.duration = call.duration
        self.was_executed = False
        self.full_json = self.full_text = self.accepted_arguments = self.resolved_call = self.error = None

    @cached_property
    def value(self) -> Any:
        call = self._stored_call
        if call.status != "ok":
            return None
        if call.value is not None:
            return load_stored_json(call.value)
        return load_stored_json(call.text) if call.is_json else call.text

    @cached_property
    def media(self) -> tuple[File, ...]:  # type: ignore[override]
        return tuple(
            (Image if is_image else File)(b64decode(data), media_type, name)
            for is_image, data, media_type, name in load_stored_json(self._stored_call.media) or ()
        )

    @cached_property
    def nested_results(self) -> tuple[ToolResult, ...]:  # type: ignore[override]
        return tuple(map(load_nested_result, load_stored_json(self._stored_call.nested_results) or ()))

    @cached_property
    def stored(self) -> StoredInfo:  # type: ignore[override]
        return load_stored_info(self._turn, self._stored_call)

    @cached_property
    def pending(self) -> PendingCall | None:  # type: ignore[override]
        return next(iter(self.pending_calls), None)

    @cached_property
    def pending_calls(self) -> list[PendingCall]:
        call = self._stored_call
        if call.awaits_decision:
            return [load_pending_call(self._turn, call)]
        return list(self._inner_pending_calls) if call.state == "pending" and call.inner_turn_id else []

    @property
    def has_started(self) -> bool:
        return self._stored_call.step > 0 or self.duration is not None

    def cancel_turn(self) -> None:
        if self._cancel_turn is not None:
            self._cancel_turn()


def load_nested_result(data: list[Any]) -> ToolResult:
    call_id, name, arguments, status, text, is_json = data
    call = ToolCall(call_id, name, arguments, provider_metadata={"caller": "run_code"})
    result = ToolResult(call, name, get_provider(NEUTRAL_FORMAT), status=status, text=text, is_json=is_json)
    result.value = result.data if status == "ok" else None
    return result


def _load_response(text: str) -> ParsedResponse:
    tag = json.JSONDecoder().raw_decode(text, 1)[0]

    def restore_bytes(node: dict[str, Any]) -> Any:
        return b64decode(node[tag]) if tag in node else node

    has_bytes = text.count(tag) > 1
    data = json.loads(text, object_hook=restore_bytes if has_bytes else None)[1]
    response = ParsedResponse(None, [], data["text"], data["stop"], data["stop_detail"])
    response.messages = data["messages"]
    response.container_id = data.get("container_id")
    return response


def _load_tool_call(call: StoredCall) -> ToolCall:
    arguments = call.masked_arguments or call.arguments or ""
    return ToolCall(call.wire_call["id"], call.wire_call["name"], arguments, None, call.wire_call["echo"])
