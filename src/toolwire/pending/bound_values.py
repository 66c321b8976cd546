"""The bound arguments of a stored call. Each keeps its value, except a secret, which is computed again."""

from functools import partial
from typing import Any

from toolwire._utils.log import log_failure
from toolwire.dispatch.binding import acompute_values, compute_values
from toolwire.dispatch.prepared import PreparedCall
from toolwire.errors import NotRunnable
from toolwire.pending.flow import DualStep, Flow
from toolwire.pending.loading import load_stored_json
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.saving import dump_stored_json
from toolwire.tools.bound_input import BoundInput, KeyPath, get_member
from toolwire.tools.context import Context
from toolwire.tools.input_renderer import render_arguments
from toolwire.tools.input_serializer import serialize_input


def dump_bound_values(prepared: PreparedCall) -> str:
    """Return a list with the "path" of each bound argument, and its "value" unless it or its parameter is secret."""
    adapter = prepared.adapter
    assert isinstance(adapter, BoundInput)
    assert adapter.values is not None
    render = partial(render_arguments, adapter.inner, prepared.input, prepared.arguments)
    masked, revealed = render(), render(reveal=True)
    entries: list[dict[str, Any]] = []
    for path, value in sorted(adapter.values.items()):
        is_secret = path in adapter.secrets or get_member(masked, path) != get_member(revealed, path)
        entries.append({"path": path} if is_secret else {"path": path, "value": serialize_input(value)})
    return dump_stored_json(entries)


def list_bound_paths(call: StoredCall) -> list[KeyPath]:
    return [tuple(entry["path"]) for entry in load_stored_json(call.bound_arguments) or ()]


def load_bound_input(adapter: BoundInput, turn: StoredTurn, call: StoredCall, value: Any) -> Flow[BoundInput]:
    """Return `adapter` with the values of `call`. `value` is the `context=`. Raises `NotRunnable` if a secret fails."""
    entries = load_stored_json(call.bound_arguments)
    values = {tuple(entry["path"]): entry["value"] for entry in entries if "value" in entry}
    if functions := {path: function for path, function in adapter.functions.items() if path not in values}:
        context = Context(
            value,
            call_id=call.wire_call["id"],
            owner=turn.owner,
            metadata=load_stored_json(turn.metadata),
            conversation_id=turn.conversation_id,
            pending_id="",
            idempotency_key=call.idempotency_key,
            required=turn.had_context,
        )
        try:
            values |= yield DualStep(
                partial(compute_values, functions, lambda _: context),
                partial(acompute_values, functions, lambda _: context),
            )
        except NotRunnable:  # It read a missing `ctx.value`.
            raise
        except Exception as error:
            log_failure(error, "A secret bound argument of tool %r could not be computed", call.name)
            raise NotRunnable(f"A bound_arguments function of {call.name!r} raised {type(error).__name__}.") from error
    return adapter.with_values(values)
