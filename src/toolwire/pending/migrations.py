"""Upgrade the JSON data of a stored turn from each released format to the next."""

import json
from typing import Any

from toolwire.pending.masking import mask_arguments

FORMAT = 3


def migrate_turn(data: dict[str, Any], version: int) -> None:
    """Upgrade `data` in place, from format `version` to `FORMAT`."""
    follows_unfinished_call = False
    for call in data["calls"] if version < FORMAT else ():
        if version < 2:
            _migrate_call_to_format_2(call)
        _migrate_call_to_format_3(call, follows_unfinished_call)
        follows_unfinished_call |= call.get("state", "done") != "done"


def _migrate_call_to_format_2(call: dict[str, Any]) -> None:
    """Format 1 has the result under "outcome", large values parsed, and a digest of the tool under "terms"."""
    call.update(call.pop("outcome"))
    del call["terms"]
    if call["shown"] is None:
        del call["shown"]
    for key in call.keys() & {"shown", "value", "media"}:
        call[key] = json.dumps(call[key], separators=(",", ":"), ensure_ascii=False)


def _migrate_call_to_format_3(call: dict[str, Any], follows_unfinished_call: bool) -> None:
    """Format 2 calls the pending state "waiting", derives the reason from the kind, and has no masked arguments."""
    # A sequential call that was claimed early started only once the calls before it were saved.
    call["reserved"] = call.pop("claimed_early", False) and follows_unfinished_call
    call["masked_arguments"] = mask_arguments(call.get("arguments"), call.get("shown"))
    if call.get("state") == "waiting":
        call["state"] = "pending"
    if "shown" in call:
        call["reason"] = call["kind"]
