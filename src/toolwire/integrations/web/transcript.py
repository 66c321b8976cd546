"""The server's record of a chat, which a client loads to replace its own copy, and its deletion."""

from contextlib import suppress
from typing import Any

from toolwire._registry import ToolRegistry
from toolwire.errors import UnknownCall
from toolwire.integrations.web import ag_ui, ai_sdk
from toolwire.integrations.web.chat_request import ProtocolName, require_owner
from toolwire.integrations.web.chat_state import ChatState
from toolwire.integrations.web.chat_store import ChatStore
from toolwire.integrations.web.histories import Histories
from toolwire.integrations.web.step_updates import update_step

_SERIALIZERS = {"ai-sdk": ai_sdk.serialize_transcript, "ag-ui": ag_ui.serialize_transcript}


async def load_transcript(
    tools: ToolRegistry,
    chat_id: str,
    *,
    histories: Histories,
    owner: str | None,
    protocol: ProtocolName = "ai-sdk",
    context: Any = None,
) -> dict[str, Any]:
    """Return a chat's messages with the current state of each call. It never calls the model.

    Like any reader of a turn, it resumes a suspended tool whose answer is stored.

    Args:
        tools: The registry that serves the chat.
        chat_id: The client-generated chat id. An unknown id has no messages.
        histories: The storage for chat messages.
        owner: The authenticated user. None raises `ChatError` with status 401.
        protocol: The message format: "ai-sdk" or "ag-ui".
        context: The value of the `Context` of a tool that it resumes.

    Returns:
        JSON data with `messages` and `status`, and for AG-UI also `interrupts`. The status is one of:

        - "working": a request or a tool is in progress.
        - "settled": the calls that blocked the reply have results. POST the chat again to resume.
        - "unfinished": the reply failed or was stopped. POST the chat again to retry.
        - "waiting": a call is pending on a job, or on an approver other than the chat's owner.
        - "ready": the chat needs user input.
    """
    owner = require_owner(owner)
    state, is_locked = await ChatStore(tools.store, owner, chat_id).read()

    # A request in progress may have saved only the history, so the lengths are not comparable.
    if not is_locked:
        state = state.reconcile(await histories.load(owner, chat_id))

    for step in state.open_steps:
        try:
            turn = await tools.aturn(step.turn_id, owner, resume=False, context=context)
            await update_step(step, turn, tools, owner, context)
            state.needs_model &= step is not state.blocking_step  # It is still true for a recovered step.
        except UnknownCall:
            step.open_turn_id = None
            for call in step.unfinished_calls:
                call.close_deleted()

    return {**_SERIALIZERS[protocol](state.displayed_exchanges), "status": _get_status(state, is_locked)}


async def delete_chat(tools: ToolRegistry, chat_id: str, *, histories: Histories, owner: str | None) -> None:
    """Erase a chat's history and its transcript, and cancel its pending calls. It waits for a request in progress.

    Args:
        tools: The registry that serves the chat.
        chat_id: The client-generated chat id.
        histories: The storage for chat messages, in which an empty list is saved.
        owner: The authenticated user. None raises `ChatError` with status 401.
    """
    owner = require_owner(owner)
    store = ChatStore(tools.store, owner, chat_id)
    async with store.lock(is_cancelled=lambda: False) as state:
        state.recover_running_step()
        for step in state.open_steps:
            with suppress(UnknownCall):
                await tools.acancel(step.turn_id, owner)
        await histories.save(owner, chat_id, [])
        await store.save(ChatState())


def _get_status(state: ChatState, is_locked: bool) -> str:
    if is_locked:
        return "working"
    step = state.blocking_step
    if step and not step.unfinished_calls:
        return "settled"
    if step and not any(call.pending_id or call.is_running for call in step.all_calls):
        return "working"
    if state.needs_model:
        return "unfinished"
    for step in state.open_steps:
        if any(call.needs_approver or call.jobs for call in step.unfinished_calls):
            return "waiting"
        # A suspended call is being resumed, or waits for an operator.
        if step.unfinished_calls and not step.pending_calls:
            return "waiting"
    return "ready"
