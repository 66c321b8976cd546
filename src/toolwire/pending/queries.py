"""List stored calls and turns. Each query reads only the rows in the states that it needs."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import compress
from time import time
from typing import Any

from toolwire._utils.json import is_json_equal
from toolwire.calls import PendingCall, ToolResult
from toolwire.dispatch.result_budget import plan_truncation
from toolwire.dispatch.turn import Turn
from toolwire.errors import NotAllowed, UnknownCall
from toolwire.pending.approvers import call_approvers, needs_approver
from toolwire.pending.decisions import ANY_OWNER, Owner
from toolwire.pending.flow import BlockingStep, Flow
from toolwire.pending.loading import StoredResult, load_pending_call, load_stored_json, load_turn
from toolwire.pending.manager import PendingCallManager, check_owner
from toolwire.pending.record import StoredCall, StoredTurn, create_unknown_call_error, get_turn_id
from toolwire.pending.repository import create_labels
from toolwire.storage.base import TURN_STATES, Position, RowState
from toolwire.tools.options import check_positive_int

type Candidate = tuple[StoredTurn, StoredCall]


def list_pending_calls(
    manager: PendingCallManager,
    owner: Owner,
    by: str | None,
    metadata: Mapping[str, Any] | None,
    limit: int | None,
    after: str | None,
) -> Flow[list[PendingCall]]:
    """Return one page of the pending calls of `owner` or, with `by`, of those that this person may decide."""
    owner = _resolve_owner(owner, by)
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be a mapping, got {type(metadata).__name__}.")
    if limit is not None:
        check_positive_int(limit, "limit")
    calls: list[PendingCall] = []

    def add_calls(turn_calls: list[tuple[StoredTurn, list[StoredCall]]]) -> Flow[None]:
        """Add calls until the page is full, asking approvers about no more of them than could fit."""
        candidates = [
            (turn, call)
            for turn, stored_calls in turn_calls
            if owner in (ANY_OWNER, turn.owner) and _contains_items(turn, metadata)
            for call in stored_calls
            if call.awaits_decision
        ]
        start = 0
        while start < len(candidates) and len(calls) != limit:
            end = len(candidates) if limit is None else start + limit - len(calls)
            calls.extend((yield from _filter_allowed(manager, candidates[start:end], by)))
            start = end

    position: Position | None = (0.0, "")
    if after is not None:
        try:
            turn = yield from _get_current_turn(manager, after)
            ((index, _),) = turn.find_calls([after])
        except UnknownCall:
            raise UnknownCall(
                "after= is not the id of a stored call; its turn may have been pruned or evicted. "
                "Restart from the first page, without after=."
            ) from None
        yield from add_calls([(turn, turn.calls[index + 1 :])])
        position = (turn.created_at, turn.id)
    page_size = limit
    while position and len(calls) != limit:
        turns, position = yield from _read_page(manager, "open", owner, position, page_size, create_labels(metadata))
        yield from add_calls([(turn, turn.calls) for turn in turns])
        page_size = page_size and page_size * 2
    return calls


def get_pending_call(manager: PendingCallManager, call_id: str, owner: Owner, by: str | None) -> Flow[PendingCall]:
    turn = yield from _get_current_turn(manager, call_id)
    check_owner(turn, _resolve_owner(owner, by))
    ((index, step),) = turn.find_calls([call_id])
    call = turn.calls[index]
    if not call.awaits_decision or step != call.step:
        raise create_unknown_call_error()
    if by is None or by == turn.owner or (yield from _filter_allowed(manager, [(turn, call)], by)):
        return load_pending_call(turn, call)
    if needs_approver(manager.dispatcher.find_tool(call.name), call):
        raise NotAllowed(f"{by!r} may not decide this call to {call.name!r}.")
    raise create_unknown_call_error()


def list_unknown_results(manager: PendingCallManager, owner: Owner) -> Flow[list[ToolResult]]:
    turns = yield from _find_turns(manager, owner, ["open", "unknown"])
    return [StoredResult(turn, call) for turn in turns for call in turn.calls if call.status == "unknown"]


def list_results(manager: PendingCallManager, owner: Owner, since: datetime | None) -> Flow[list[ToolResult]]:
    if since is not None and not isinstance(since, datetime):
        raise TypeError(f"since must be a datetime, got {type(since).__name__}.")
    # A datetime is rounded to the microsecond, and `since=result.stored_at` must still find that result.
    created_since = 0 if since is None else since.timestamp() - 1e-6
    turns = yield from _find_turns(manager, owner, TURN_STATES, created_since)
    return [result for turn in turns for result in _load_results(turn)]


def list_unresumed_turns(manager: PendingCallManager, owner: Owner) -> Flow[list[Turn]]:
    turns = yield from _find_turns(manager, owner, ["open", "unknown", "done"])
    unresumed = []
    for turn in filter(lambda turn: turn.is_unresumed, turns):
        unresumed.append(load_turn(turn, _load_results(turn), just_finished=False))
        if truncate := plan_truncation(manager.dispatcher, unresumed[-1].results, turn.owner):
            yield BlockingStep(truncate)
    return unresumed


def _resolve_owner(owner: Owner, by: str | None) -> Owner:
    if by is not None and not isinstance(by, str):
        raise TypeError(f"by must be str, got {type(by).__name__}.")
    return ANY_OWNER if by is not None and owner is None else owner


def _contains_items(turn: StoredTurn, items: Mapping[str, Any] | None) -> bool:
    if not items:
        return True
    metadata = load_stored_json(turn.metadata)
    if not isinstance(metadata, dict):
        return False
    return all(key in metadata and is_json_equal(metadata[key], value) for key, value in items.items())


def _filter_allowed(
    manager: PendingCallManager, candidates: list[Candidate], by: str | None
) -> Flow[list[PendingCall]]:
    """Return the `candidates` that `by` may decide, or all of them if `by` is None. No person decides a job."""
    calls = [load_pending_call(turn, call) for turn, call in candidates]
    if by is None:
        return calls
    allowed_ids = set()
    calls_with_approver = []
    for call, (turn, stored_call) in zip(calls, candidates, strict=True):
        tool = manager.select_dispatcher(turn, [stored_call]).find_tool(call.name)
        if call.reason == "approval" and needs_approver(tool, stored_call):
            calls_with_approver += [(tool, call)] if tool and tool.approver else []
        elif call.owner == by and call.reason != "job":
            allowed_ids.add(call.id)
    allowed = yield from call_approvers(calls_with_approver, by)
    allowed_ids.update(call.id for _, call in compress(calls_with_approver, allowed))
    return [call for call in calls if call.id in allowed_ids]


def _get_current_turn(manager: PendingCallManager, call_id: str) -> Flow[StoredTurn]:
    turn: StoredTurn = yield BlockingStep(partial(manager.repository.get, get_turn_id(call_id)))
    return (turn.needs_refresh(time()) and (yield from manager.refresh_turn(turn.id))) or turn


def _read_page(
    manager: PendingCallManager,
    state: RowState,
    owner: Owner,
    after: Position,
    limit: int | None = None,
    labels: Sequence[str] = (),
) -> Flow[tuple[list[StoredTurn], Position | None]]:
    """Return the next turns in `state`, up to date, and the position to continue from, or None at the end."""
    turns, position = yield BlockingStep(
        partial(manager.repository.find, state, owner, after=after, limit=limit, labels=labels)
    )
    current_turns = []
    for turn in turns:
        if turn.needs_refresh(time()):
            position = position or (turns[-1].created_at, turns[-1].id)  # A resumed step may store newer turns.
            turn = yield from manager.refresh_turn(turn.id)
        if turn is not None:
            current_turns.append(turn)
    return current_turns, position


def _find_turns(
    manager: PendingCallManager, owner: Owner, states: Sequence[RowState], created_since: float = 0
) -> Flow[list[StoredTurn]]:
    """Return the turns in `states`, up to date and oldest first.

    `states` is in the order in which a turn passes through them, so one that changes state meanwhile is not missed.
    """
    turns_by_id = {}
    for state in states:
        position: Position | None = (created_since, "")
        while position:
            turns, position = yield from _read_page(manager, state, owner, position)
            turns_by_id.update({turn.id: turn for turn in turns})
    return sorted(turns_by_id.values(), key=lambda turn: turn.created_at)


def _load_results(turn: StoredTurn) -> list[ToolResult]:
    return [StoredResult(turn, call) for call in turn.calls]
