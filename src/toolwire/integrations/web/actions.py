"""Apply a `ChatRequest` to a chat: start a reply, settle pending calls, or resend missed events."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from toolwire._utils.log import log_failure
from toolwire.errors import InvalidArguments, InvalidDecision, NotAllowed, StoreError, ToolError, UnknownCall
from toolwire.integrations.web.chat_request import ChatError, ChatRequest, UserMessage
from toolwire.integrations.web.chat_session import ChatSession
from toolwire.integrations.web.chat_state import ChatState, Exchange, hash_message
from toolwire.integrations.web.conversion import create_separator
from toolwire.integrations.web.steps import ChatCall, ChatStep
from toolwire.pending.decisions import Approve, Decision, Deny, Fail, Interrupt


async def apply_request(session: ChatSession) -> UserMessage | None:
    """Apply the request and update the client. Return the user message if the history lacks it."""
    writer = session.writer
    state = session.state
    message = _merge_new_messages(writer.request, state)
    await _apply_withdrawals(session)

    error_messages = []
    if message and _should_start_reply(writer.request, message, state):
        await _start_reply(session, message)
    elif _is_for_latest_reply(writer.request, state):
        state.exchanges[-1].message = state.exchanges[-1].message or message
        error_messages = await _apply_decisions(session)
    else:
        writer.update_stale_calls(state, reply_steps=[])
        raise ChatError("That part of the chat is no longer open. Send a new message to go on.")

    await session.save()
    writer.hide_denials = bool(error_messages)
    reply_steps = state.displayed_reply_steps
    writer.update_stale_calls(state, reply_steps)
    writer.sync_reply(reply_steps)
    if error_messages:
        raise ChatError(" ".join(error_messages))
    if state.reply_steps or not state.needs_model:
        return None

    # A failed attempt may already have appended the message.
    state.history_length = state.exchanges[-1].history_index
    del session.history[state.history_length :]
    if state.provider and (separator := create_separator(session.history, state.provider)):
        session.history += separator
        await session.save()
    return message


def _merge_new_messages(request: ChatRequest, state: ChatState) -> UserMessage | None:
    """Return the last user message, joined with those directly before it that the server has not received."""
    message = request.message
    hashes_by_id = {exchange.message_id: exchange.message_hash for exchange in state.exchanges}
    if message is None or hashes_by_id.get(message.id) == hash_message(message):
        return message
    parts: list[dict[str, Any]] = []
    for message_id, message_parts in request.unanswered_messages[:-1]:
        if message_id in hashes_by_id:
            parts.clear()
        else:
            parts += message_parts
    return UserMessage.from_parts(message.id, parts + message.parts) if parts else message


def _should_start_reply(request: ChatRequest, message: UserMessage, state: ChatState) -> bool:
    """Return whether `message` is new, edited or regenerated, as opposed to retried."""
    if request.has_reply:
        return False
    exchange = state.find_exchange(message.id)
    return request.regenerate or exchange is None or exchange.message_hash != hash_message(message)


def _is_for_latest_reply(request: ChatRequest, state: ChatState) -> bool:
    if request.continues_earlier_reply or not state.exchanges:
        return False
    if request.message:
        return request.message.id == state.exchanges[-1].message_id
    # A transcript migrated from format 1 has the last reply, but not its user message.
    return any(call.id in request.received_call_ids for step in state.reply_steps for call in step.all_calls)


async def _start_reply(session: ChatSession, message: UserMessage) -> None:
    """Make `message` the last user message, by appending it or by rewinding to it."""
    state = session.state
    # Tool outputs sent with a new message are applied. Approvals are not.
    for call in state.client_pending_calls:
        if call.kind != "approval":
            await _apply_decision(session, call)

    if previous := state.find_exchange(message.id):
        exchange = await _rewind_to_exchange(session, previous, message)
    else:
        await _close_reply(session)
        exchange = Exchange(message.id, hash_message(message), len(session.history), message)
        if state.exchanges and not state.reply_steps and state.exchanges[-1].history_index == exchange.history_index:
            # The previous message was never saved to the history, so the transcript must omit it.
            state.exchanges.pop()

    state.exchanges.append(exchange)
    state.needs_model = True


async def _close_reply(session: ChatSession) -> None:
    """Close the requests that the user has seen. Jobs, calls pending on an approver and newer requests stay open."""
    blocking_step = session.state.blocking_step
    for step in session.state.open_steps:
        seen_calls = [call for call in step.all_calls if call.id in session.seen_call_ids]
        seen_ids = {call.pending_id for call in seen_calls if call.needs_client_decision}
        if not seen_ids:
            continue
        pending_ids = [pending.id for pending in (await session.read_turn(step)).pending]
        if pending_ids and seen_ids.issuperset(pending_ids):
            await _cancel_step(session, step)
        else:  # `acancel` applies to the whole turn.
            denied_ids = [pending_id for pending_id in pending_ids if pending_id in seen_ids]
            await _settle_calls(session, denied_ids, Deny("They sent a new message instead."))

    await session.reload_open_steps()
    if blocking_step and blocking_step.open_turn_id:
        await session.append_provisional_messages(blocking_step)


async def _rewind_to_exchange(session: ChatSession, previous: Exchange, message: UserMessage) -> Exchange:
    """Remove `previous` and all later exchanges, cancel their calls, and return the replacement exchange."""
    exchanges = session.state.exchanges
    index = exchanges.index(previous)
    for removed_exchange in exchanges[index:]:
        for step in removed_exchange.steps:
            if step.open_turn_id:
                await _cancel_step(session, step)
    await session.reload_open_steps()

    exchange = Exchange(message.id, hash_message(message), previous.history_index, message)
    if previous is exchanges[-1] and previous.message_hash == exchange.message_hash:
        exchange.steps = _trim_to_last_surviving_call(previous.steps)
    if exchange.steps and exchange.steps[-1] is session.state.blocking_step:
        await session.append_provisional_messages(exchange.steps[-1])
    del exchanges[index:]
    end = exchange.steps[-1].history_length if exchange.steps else exchange.history_index
    del session.history[end:]
    return exchange


def _trim_to_last_surviving_call(steps: list[ChatStep]) -> list[ChatStep]:
    """Return `steps` up to the last approved or suspended call, so that a regenerating model knows its side effects."""
    retained_steps = list(steps)
    while retained_steps and not any(call.survives_regeneration for call in retained_steps[-1].calls):
        retained_steps.pop()
    return retained_steps


async def _apply_withdrawals(session: ChatSession) -> None:
    """Deny the calls pending on an approver that the client has withdrawn, in any exchange."""
    decisions = session.writer.request.decisions
    for step in session.state.open_steps:
        for call in step.all_calls:
            is_withdrawn = any(isinstance(decision, Interrupt | Deny) for decision in decisions.get(call.id, []))
            if call.pending_id and call.needs_approver and is_withdrawn:
                await _settle_call(session, call, Deny())
                await session.reload_open_steps()


async def _apply_decisions(session: ChatSession) -> list[str]:
    """Settle the calls that the client has decided. Return an error message for each rejected decision."""
    # Only this chat's pending call ids are looked up, so other ids in the request have no effect.
    batches: defaultdict[Decision, list[ChatCall]] = defaultdict(list)
    remaining_calls = []
    for call in session.state.client_pending_calls:
        match session.writer.request.decisions.get(call.id):
            case [Approve(arguments=None) | Deny() as decision] if _is_permitted(call, decision):
                batches[decision].append(call)
            case _:
                remaining_calls.append(call)

    error_messages = [await _apply_decision(session, call) for call in remaining_calls]
    for batch_decision, calls in batches.items():
        if len(calls) == 1 or not await _try_settle_batch(session, calls, batch_decision):
            error_messages += [await _apply_decision(session, call) for call in calls]
    await session.reload_open_steps()
    return list(dict.fromkeys(filter(None, error_messages)))


async def _try_settle_batch(session: ChatSession, calls: list[ChatCall], decision: Decision) -> bool:
    """Return False if one of `calls` rejects `decision`, in which case none is settled."""
    try:
        await _settle_calls(session, [call.pending_id for call in calls if call.pending_id], decision)
    except StoreError:
        raise
    except Exception:  # Settling the calls individually reports it.
        return False
    return True


def _is_permitted(call: ChatCall, decision: Decision) -> bool:
    """A client may ask for a grant only if the tool has opted in."""
    return call.rememberable or not (isinstance(decision, Approve) and decision.remember)


async def _apply_decision(session: ChatSession, call: ChatCall) -> str | None:
    """Settle `call` with the client's decision, if any. Return an error message if it is rejected."""
    error_message = None
    for decision in session.writer.request.decisions.get(call.id, []):
        if not _is_permitted(call, decision):
            return "The approval of this call can't be remembered."
        try:
            await _settle_call(session, call, decision)
            return None
        except InvalidArguments as error:
            error_message = error_message or f"The answer was not accepted: {error}."
        except InvalidDecision:
            return "That is not an answer that this call takes."
        except NotAllowed as error:
            # Only the message of a guard's `ToolError` is safe to show to the user.
            if isinstance(error.__cause__, ToolError):
                return str(error.__cause__)
            return "You may not approve this call."
        except StoreError:
            raise
        except Exception as error:
            # The tool definition has changed, or its `check_answer` raised.
            log_failure(error, "A call to %r failed to settle", call.name)
            error_message = "This call can no longer go ahead. Decline it, or send a new message."

    # Requesting a client tool again would loop forever on the same invalid output.
    if error_message and call.kind == "client":
        await _settle_call(session, call, Fail(error_message))
        return None
    return error_message


async def _settle_call(session: ChatSession, call: ChatCall, decision: Decision) -> None:
    assert call.pending_id is not None
    with suppress(UnknownCall):
        await _settle_calls(session, [call.pending_id], decision)


async def _settle_calls(session: ChatSession, pending_ids: list[str], decision: Decision) -> None:
    await session.tools.asettle_all(pending_ids, decision, owner=session.owner, context=session.context)


async def _cancel_step(session: ChatSession, step: ChatStep) -> None:
    with suppress(UnknownCall):
        await session.tools.acancel(step.turn_id, session.owner)
