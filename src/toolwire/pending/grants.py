"""Remembered approvals. Those of one owner and scope, which is a conversation or a program, share one row."""

import json
from datetime import UTC, datetime
from functools import partial
from time import time
from typing import Any

from toolwire._utils.ids import generate_token, hash_parts
from toolwire.calls import Grant
from toolwire.errors import StoreError, UnknownCall
from toolwire.pending.approvers import call_approvers, needs_approver
from toolwire.pending.decisions import ANY_OWNER, Owner
from toolwire.pending.flow import BlockingStep, Flow
from toolwire.pending.identity import fingerprint_tool
from toolwire.pending.loading import load_pending_call, load_stored_json
from toolwire.pending.migrations import FORMAT
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.storage.base import Row, Store
from toolwire.storage.query import find_rows
from toolwire.storage.update import update_row
from toolwire.tools.tool import Tool

type StoredGrant = dict[str, Any]
"""The keys are "id", "tool", "fingerprint", "arguments" (a digest, or None), "by", "conversation" and "expires_at"."""


def get_scope_id(owner: str | None, conversation_id: str | None, program_id: str | None) -> str | None:
    """Return the id of the row of grants, or None if there is neither a conversation nor a program."""
    if conversation_id is not None:
        return f"grants:{hash_parts(owner, conversation_id)}"
    return program_id and f"grants:{hash_parts(owner, None, program_id)}"


def create_grant(turn: StoredTurn, call: StoredCall, tool: Tool, remember: str, expires_in: float) -> StoredGrant:
    """Return the grant for the approved `call`."""
    assert call.decision is not None
    return {
        "id": f"{get_scope_id(turn.owner, turn.conversation_id, turn.program_id)}.{generate_token()}",
        "tool": tool.name,
        "fingerprint": fingerprint_tool(tool),
        "arguments": _hash_arguments(call) if remember == "arguments" else None,
        "by": call.decision["by"],
        "conversation": turn.conversation_id,
        "expires_at": time() + (tool.expires_in or expires_in),
    }


def save_grants(store: Store, owner: str | None, new_grants: list[StoredGrant]) -> None:
    """Add `new_grants`, which share one scope. Each replaces an equal grant of the same grantor."""

    def add_grants(row: Row | None) -> Row:
        grants = [*_parse_grants(row), *new_grants]
        unique = {(grant["fingerprint"], grant["arguments"], grant["by"]): grant for grant in grants}
        return _create_row(row_id, hash_parts(owner), list(unique.values()))

    row_id = new_grants[0]["id"].partition(".")[0]
    update_row(store, row_id, add_grants, marker=new_grants[-1]["id"])


def load_grants(store: Store, turn: StoredTurn) -> Flow[list[StoredGrant]]:
    """Return the unexpired grants of the scope of `turn`."""
    row_id = get_scope_id(turn.owner, turn.conversation_id, turn.program_id)
    return _parse_grants((yield BlockingStep(partial(store.get, row_id)))) if row_id else []


def find_grant(grants: list[StoredGrant], turn: StoredTurn, call: StoredCall, tool: Tool) -> Flow[StoredGrant | None]:
    """Return a grant that covers the pending `call`, and whose grantor the tool's approver allows for it."""
    for grant in grants:
        if grant["tool"] != tool.name or grant["fingerprint"] != fingerprint_tool(tool):
            continue
        if grant["arguments"] is not None and grant["arguments"] != _hash_arguments(call):
            continue
        if not needs_approver(tool, call) or all(
            (yield from call_approvers([(tool, load_pending_call(turn, call))], grant["by"]))
        ):
            return grant
    return None


def list_grants(store: Store, owner: Owner) -> list[Grant]:
    rows = find_rows(store, "grant", None if owner is ANY_OWNER else hash_parts(owner))
    return [
        Grant(
            grant["id"],
            grant["tool"],
            grant["by"],
            grant["conversation"],
            datetime.fromtimestamp(grant["expires_at"], UTC),
            "tool" if grant["arguments"] is None else "arguments",
        )
        for row in rows
        for grant in _parse_grants(row)
    ]


def revoke_grant(store: Store, grant_id: str, owner: Owner) -> None:
    """Delete a grant. Raises `UnknownCall` if `owner` has none with that id."""
    row_id = str(grant_id).partition(".")[0]
    row = store.get(row_id) if row_id.startswith("grants:") and row_id.isascii() and row_id.isprintable() else None
    is_owned = row is not None and (owner is ANY_OWNER or row.owner == hash_parts(owner))
    if not is_owned or all(grant["id"] != grant_id for grant in _parse_grants(row)):
        raise UnknownCall("No grant has that id for this owner.")
    delete_grants(store, row_id, grant_id)


def delete_grants(store: Store, row_id: str, id_prefix: str = "") -> None:
    """Delete the grants of one scope whose id starts with `id_prefix`."""

    def remove_grants(row: Row | None) -> Row | None:
        remaining = [grant for grant in _parse_grants(row) if not grant["id"].startswith(id_prefix)]
        return row and _create_row(row_id, row.owner, remaining)

    update_row(store, row_id, remove_grants)


def _parse_grants(row: Row | None) -> list[StoredGrant]:
    if row is None:
        return []
    data = json.loads(row.data)
    if data["format"] != FORMAT:
        raise StoreError(f"The grants in {row.id} have format {data['format']!r}; this toolwire reads {FORMAT}.")
    return [grant for grant in data["grants"] if grant["expires_at"] > time()]


def _create_row(row_id: str, owner_hash: str, grants: list[StoredGrant]) -> Row:
    closes_at = max((grant["expires_at"] for grant in grants), default=0)
    return Row(row_id, 1, owner_hash, "grant", time(), closes_at, json.dumps({"format": FORMAT, "grants": grants}))


def _hash_arguments(call: StoredCall) -> str:
    """Return a digest of the effective arguments. The displayed ones mask secrets, so those are added."""
    texts = [call.displayed_arguments, call.masked_arguments and call.arguments, call.bound_arguments]
    return hash_parts(json.dumps([load_stored_json(text) for text in texts], sort_keys=True))
