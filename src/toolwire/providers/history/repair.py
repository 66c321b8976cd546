"""Make a history valid after it was trimmed, interrupted or written for another vendor."""

import re
from typing import Any

from toolwire.calls import SEARCH_TOOLS, Status, ToolCall, ToolResult
from toolwire.errors import ProviderError
from toolwire.providers.base import PROVIDERS
from toolwire.providers.call_ids import allocate_id
from toolwire.providers.history.base import EMPTY_RESULT, HistoryFormat
from toolwire.providers.history.blocks import REMOVED, get_value, with_items, with_value
from toolwire.providers.history.formats import FORMATS
from toolwire.providers.history.neutral import format_loaded_tools, parse_loaded_tools
from toolwire.providers.history.pairing import BlockLocation, HistoryEntry, HistoryTurn, find_turns
from toolwire.providers.payload import as_string, view
from toolwire.providers.replay import replay_object, replay_text

UNKNOWN_OUTCOME = "No result was recorded for this call, so its outcome is not known. It may or may not have run."
_OMISSION_NOTICE = "[Earlier messages were left out.]"

type Changes = dict[BlockLocation, Any]
"""The replacement for each changed message or block."""


def repair(
    history_format: HistoryFormat,
    original: list[Any],
    *,
    edited_from: int | None = None,
    partial: bool = False,
    merge_roles: bool = False,
) -> list[Any]:
    """Return `original` as the provider accepts it. With `merge_roles`, role order is checked at every message."""
    history = [part for message in original for part in history_format.split_message(message)]
    history = history_format.clean_history(history)
    turns, results = find_turns(history_format, history)
    calls = [call for turn in turns for call in turn.calls]
    _replace_invalid_ids(history_format, calls)

    # Remove every result, then reinsert the paired ones after their call's turn.
    changes: Changes = {result.location: REMOVED for result in results}
    for call in calls:
        _repair_function_call(history_format, call)
        _remove_missing_definitions(history_format, call)
        changes[call.location] = call.block
        unmoved = call.results if call.info.is_open_ended else call.results[1:]
        changes |= {result.location: result.block for result in unmoved}
    results_before = {_get_results_index(turn): _get_result_blocks(history_format, turn) for turn in turns}
    history = _rebuild_history(history_format, history, changes, results_before, partial, merge_roles)

    if history_format.model:
        first_calls = [turn.calls[0] for turn in find_turns(history_format, history)[0]]
        changes = {call.location: history_format.sign_call(call.block) for call in first_calls}
        history = history_format.apply_model_rules(replace_blocks(history_format, history, changes))
    return remove_bound_reasoning(history_format, original[:edited_from], history)


def check_format(history_format: HistoryFormat, history: list[Any]) -> None:
    """Raise `ProviderError` if `history` has calls only in the format of another provider."""
    provider = history_format.provider
    if any(find_turns(history_format, history)):
        return
    for other in PROVIDERS.values():
        # Chat Completions accepts both tool_calls and function_call.
        is_related = isinstance(other, type(provider)) or isinstance(provider, type(other))
        if not is_related and type(other) in FORMATS and find_turns(FORMATS[type(other)](other), history)[0]:
            raise ProviderError(
                f"messages looks like a history for {other.name}, not {provider.name}. "
                f"To change its format, call convert_history with source={other.name!r}."
            )


def repair_call_ids(history_format: HistoryFormat, history: list[Any]) -> list[Any]:
    """Return `history` with valid and distinct call IDs. Every message keeps its index."""
    turns, results = find_turns(history_format, history)
    calls = [call for turn in turns for call in turn.calls]
    _replace_invalid_ids(history_format, calls)
    return replace_blocks(history_format, history, {entry.location: entry.block for entry in (*calls, *results)})


def replace_blocks(history_format: HistoryFormat, history: list[Any], changes: Changes) -> list[Any]:
    return [_apply_changes(history_format, message, index, changes, []) for index, message in enumerate(history)]


def remove_bound_reasoning(history_format: HistoryFormat, original: list[Any], edited: list[Any]) -> list[Any]:
    """Return `edited` without the reasoning that is invalid because it follows the first difference from `original`."""
    start = _count_equal_items(original, edited)
    if start == len(edited):
        return edited
    original_blocks = history_format.list_blocks(original[start]) if start < len(original) else []
    first_block = _count_equal_items(original_blocks, history_format.list_blocks(edited[start]))
    history = edited[:start]
    for index, message in enumerate(edited[start:]):
        history.append(history_format.remove_bound_reasoning(message, 0 if index else first_block))
    return _rebuild_history(history_format, history, {}, {}, partial=True, merge_roles=False)


def _count_equal_items(left: list[Any], right: list[Any]) -> int:
    """Return the length of the common prefix of two lists."""
    differences = (index for index, (a, b) in enumerate(zip(left, right, strict=False)) if a is not b and a != b)
    return next(differences, min(len(left), len(right)))


def _replace_invalid_ids(history_format: HistoryFormat, calls: list[HistoryEntry]) -> None:
    pattern = history_format.get_id_pattern()
    used_ids: set[str] = set()
    for call in calls:
        if pattern is None and not call.id:
            continue
        old_id = get_value(call.block, call.info.id_path)
        is_valid = re.fullmatch(pattern or ".+", as_string(old_id))
        new_id = allocate_id(call.id if is_valid else None, used_ids, call.id, None, globally_unique=False)
        if new_id == old_id:
            continue
        for entry in (call, *call.results):
            if entry.id or pattern:
                entry.block = with_value(entry.block, entry.info.id_path, new_id)


def _repair_function_call(history_format: HistoryFormat, call: HistoryEntry) -> None:
    """Give `call` the name and the arguments that `Provider.replay` would have written."""
    if not call.info.arguments_path:
        return
    name = history_format.to_valid_name(call.name)
    if name != call.name:
        for entry in (call, *call.results):
            if entry.info.name_path:
                entry.block = with_value(entry.block, entry.info.name_path, name)

    arguments = get_value(call.block, call.info.arguments_path)
    if history_format.has_text_arguments:
        text = replay_text(ToolCall(None, name, arguments))
        if text != arguments:
            call.block = with_value(call.block, call.info.arguments_path, text)
    elif not isinstance(arguments, dict) and (arguments is not None or history_format.id_patterns):
        # The formats in which IDs are optional also let a call omit empty arguments.
        call.block = with_value(call.block, call.info.arguments_path, replay_object(arguments))


def _remove_missing_definitions(history_format: HistoryFormat, call: HistoryEntry) -> None:
    """Remove the tools that no longer exist from the JSON text in the result of a search `call`."""
    name = call.target_name
    if not (name.rstrip("_") == SEARCH_TOOLS and history_format.is_tool_removed(name) and call.results):
        return
    definitions = parse_loaded_tools(history_format.parse_result(view(call.results[0].block))[0])
    remaining = [definition for definition in definitions if not history_format.is_tool_removed(definition.get("name"))]
    if remaining != definitions:
        text = format_loaded_tools(remaining) if remaining else EMPTY_RESULT
        call.results[0].block = make_result_block(history_format, call, "ok", text)


def _get_results_index(turn: HistoryTurn) -> int:
    """Return the index for the results of `turn`: after its end if one is already there, else after its last call."""
    indexes = {result.location.message for call in turn.calls for result in call.results}
    return turn.end + 1 if turn.end + 1 in indexes else turn.calls[-1].location.message + 1


def _get_result_blocks(history_format: HistoryFormat, turn: HistoryTurn) -> list[Any]:
    calls = [call for call in turn.calls if not call.info.is_open_ended]
    if all(call.results for call in calls):  # Any order is valid, so keep the original one.
        calls.sort(key=lambda call: call.results[0].location)
    return [
        call.results[0].block if call.results else make_result_block(history_format, call, "unknown", UNKNOWN_OUTCOME)
        for call in calls
    ]


def make_result_block(history_format: HistoryFormat, entry: HistoryEntry, status: Status, text: str) -> Any:
    """Return a result block with `text` for the call in `entry`."""
    call = entry.to_call(history_format.provider)
    call.id = entry.id
    result = ToolResult(call, call.name, history_format.provider, status=status, text=text)
    return history_format.write_result(view(entry.block), result)


def _rebuild_history(
    history_format: HistoryFormat,
    history: list[Any],
    changes: Changes,
    results_before: dict[int, list[Any]],
    partial: bool,
    merge_roles: bool,
) -> list[Any]:
    groups: list[list[Any]] = []  # Each group is merged into one message.
    follows_change = not partial  # The start of a history may have been trimmed.
    for index, message in enumerate(history):
        results = results_before.get(index, [])
        if results and not _has_removed_results(history_format, message, index, changes):
            groups += [[result_message] for result_message in history_format.provider.to_result_messages(results)]
            results = []
            follows_change = True
        changed = _apply_changes(history_format, message, index, changes, results)
        is_changed = changed is not message or changed is REMOVED
        if changed is not REMOVED and (is_changed or follows_change) and (groups or not partial):
            _append_message(history_format, groups, changed)
        elif changed is not REMOVED:
            groups.append([changed])
        follows_change = is_changed or merge_roles
    repaired = [_merge_messages(history_format, group) for group in groups]
    return repaired + history_format.provider.to_result_messages(results_before.get(len(history), []))


def _has_removed_results(history_format: HistoryFormat, message: Any, index: int, changes: Changes) -> bool:
    """Return whether `message` is a list of blocks from which results were removed."""
    count = len(history_format.list_blocks(message))
    return any(changes.get(BlockLocation(index, block_index)) is REMOVED for block_index in range(count))


def _apply_changes(
    history_format: HistoryFormat, message: Any, index: int, changes: Changes, results: list[Any]
) -> Any:
    """Return `message` with `changes` applied and `results` prepended, or `REMOVED` if it is then empty."""
    if (location := BlockLocation(index, None)) in changes:
        return changes[location]
    blocks = enumerate(history_format.list_blocks(message))
    remaining = [changes.get(BlockLocation(index, block_index), block) for block_index, block in blocks]
    return with_items(message, history_format.blocks_key, results + remaining)


def _append_message(history_format: HistoryFormat, groups: list[list[Any]], message: Any) -> None:
    """Append `message` to `groups` at a repaired location, following the provider's rules for role order."""
    previous_role = view(groups[-1][-1]).get("role") if groups else None
    fields = view(message)
    if history_format.alternates_roles and previous_role == fields.get("role") == "user":
        groups[-1].append(message)
        return
    if history_format.requires_preceding_user_message(fields) and previous_role in (None, fields.get("role")):
        if groups and any(history_format.describe_blocks(view(groups[-1][-1]))):  # Nothing may separate a turn's calls.
            groups[-1].append(message)
            return
        groups.append([history_format.write_user_message([_OMISSION_NOTICE])])
    groups.append([message])


def _merge_messages(history_format: HistoryFormat, group: list[Any]) -> Any:
    """Merge the messages of `group` into one."""
    if len(group) == 1:
        return group[0]
    blocks = [block for message in group for block in history_format.list_blocks(message)]
    return with_value(group[-1], (history_format.blocks_key,), blocks)
