"""Admin commands for stored calls. They act on every owner's calls, and never resume a conversation."""

import json
import textwrap
from argparse import Namespace
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from toolwire import (
    ANY_OWNER,
    Answer,
    Approve,
    Decision,
    Deny,
    Fail,
    MemoryStore,
    NotAllowed,
    NotRunnable,
    PendingCall,
    ToolResult,
    UnknownCall,
)
from toolwire._utils.json import to_json_data
from toolwire._utils.text import escape_unprintable
from toolwire.cli.commands.run import create_context_error, format_pending_call, parse_value, print_result
from toolwire.cli.target import Target
from toolwire.cli.terminal import UsageError, print_error, print_json, print_text
from toolwire.pending.record import get_base_id, get_turn_id


def list_pending_calls(options: Namespace) -> None:
    calls = _load_persistent_target(options).tools.pending(ANY_OWNER, by=options.by)
    if options.json:
        print_json(to_json_data([asdict(call) for call in calls]))
        return
    for call in calls:
        expiry = f"expires {call.expires_at:%Y-%m-%d %H:%M} UTC"
        lines = [f"{call.reason}, {_format_owner(call.owner)}, {expiry}", format_pending_call(call)]
        if call.progress:
            lines.append(f"Progress: {_format_json(call.progress._asdict())}")
        print_text(f"{call.id}\n{textwrap.indent('\n'.join(lines), '  ')}\n")
    if not calls:
        print_text("No calls are waiting.")


def approve_calls(options: Namespace) -> int:
    target = _load_persistent_target(options)
    for call in (_get_pending_call(target, id) for id in options.ids if options.remember):
        if not call.rememberable:
            raise UsageError(
                "--remember needs a rememberable tool, and a call with a conversation_id or in a program. "
                f"The call to {call.name} is not one."
            )
    return _print_results(_settle_calls(target, options, options.ids, Approve(remember=options.remember)))


def deny_calls(options: Namespace) -> int:
    results = _settle_calls(_load_persistent_target(options), options, options.ids, Deny(options.reason))
    for id, result in results.items():
        if result.status == "denied":
            print_text(f"Denied the call to {escape_unprintable(result.name)}.")
        else:
            print_error(f"The call {id} was already decided. Its status is {result.status}.")
    return int(any(result.status != "denied" for result in results.values()))


def answer_call(options: Namespace) -> int:
    decision = Answer(parse_value(options.value, "--value")) if options.error is None else Fail(options.error)
    target = _load_persistent_target(options)
    call = _get_pending_call(target, options.id)  # `settle` would ignore a second answer without an error.
    results = _settle_calls(target, options, [call.id], decision)
    if options.error is not None and results[call.id].status == "error":
        print_text(f"Recorded the failure of {escape_unprintable(call.name)}.")
        return 0
    return _print_results(results)


def show_history(options: Namespace) -> None:
    owner = ANY_OWNER if options.owner is None else options.owner
    results = _load_persistent_target(options).tools.history(owner, _parse_time(options.since))
    for result in results:
        print_text(json.dumps(_build_history_entry(result)) if options.json else _describe_result(result))
    if not results and not options.json:
        print_text("There are no such calls on the record.")


def list_unknown_calls(options: Namespace) -> None:
    results = _load_persistent_target(options).tools.unknown(ANY_OWNER)
    if options.json:
        print_json([{"id": result.stored_id, "name": result.name, "arguments": result.arguments} for result in results])
        return
    for result in results:
        print_text(f"{result.stored_id}\n  {escape_unprintable(result.name)} {_format_json(result.arguments)}\n")
    if not results:
        print_text("No outcome is unknown.")


def record_outcome(options: Namespace) -> None:
    value = None if options.value is None else parse_value(options.value, "--value")
    target = _load_persistent_target(options)
    target.tools.record_outcome(options.id, value, error=options.error, owner=ANY_OWNER, context=target.context)
    (result,) = _load_results(target, [options.id]).values()
    print_text(f"Recorded the outcome of {escape_unprintable(result.name)}.")


def _load_persistent_target(options: Namespace) -> Target:
    target = Target(options)
    if isinstance(target.tools.store, MemoryStore):
        raise UsageError(
            f"{options.target} stores its calls in memory, which other processes cannot access. "
            'Name a registry with a store, such as ToolRegistry(store="sqlite:///calls.db").'
        )
    return target


def _get_pending_call(target: Target, id: str) -> PendingCall:
    try:
        return target.tools.get_pending_call(id, ANY_OWNER)
    except UnknownCall as error:
        raise UsageError(f"No pending call has the id {id!r}. See toolwire pending.") from error


def _settle_calls(target: Target, options: Namespace, ids: list[str], decision: Decision) -> dict[str, ToolResult]:
    tools = target.tools
    try:
        tools.settle_all(ids, decision, owner=ANY_OWNER, by=options.by, context=target.context, resume=False)
        return _load_results(target, ids)
    except UnknownCall as error:
        subject = f"the id {ids[0]!r}" if len(ids) == 1 else "one of these ids"
        raise UsageError(f"No stored call has {subject}. See toolwire pending.") from error
    except NotAllowed as error:
        if options.by is None:
            raise UsageError("The call has an approver. Pass their name with --by.") from error
        raise
    except NotRunnable as error:
        for name in (call.name for call in tools.pending(ANY_OWNER) if call.id in ids and call.name in tools):
            adapters = (tools[name].function_adapter, tools[name].resume_adapter)
            if target.context is None and any(adapter and adapter.reads_context for adapter in adapters):
                raise create_context_error(name) from error
        raise


def _load_results(target: Target, ids: list[str]) -> dict[str, ToolResult]:
    """Return the result for each of `ids`, from the call's own turn, which may be an inner one."""
    turns = [target.tools.turn(id, ANY_OWNER, resume=False) for id in dict.fromkeys(map(get_turn_id, ids))]
    results = {get_base_id(str(result.stored_id)): result for turn in turns for result in turn.results}
    return {id: results[get_base_id(id)] for id in ids}


def _print_results(results: dict[str, ToolResult]) -> int:
    """Print each result, under its id if there are several, and return the exit code."""
    exit_code = 0
    for id, result in results.items():
        if len(results) > 1:
            print_text(id)
        if result.pending and result.pending.id != id and not result.has_started:
            print_text(format_pending_call(result.pending))
            new_id = result.pending.id
            print_error(f"Nothing ran, because the tool has changed. To run the call as shown, approve {new_id}")
            exit_code = 1
        elif result.pending:
            for call in result.pending_calls:
                print_text(f"The call has started, and waits for the {call.reason} {call.id}")
        else:
            exit_code |= print_result(result)
    return exit_code


def _parse_time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError as error:
        raise UsageError(
            f"--since must be an ISO 8601 time such as 2030-01-02 or 2030-01-02T09:30+01:00, got {text!r}."
        ) from error
    return time.replace(tzinfo=time.tzinfo or UTC)


def _build_history_entry(result: ToolResult) -> Any:
    entry = {
        "id": result.stored_id,
        "at": result.stored_at,
        "owner": result.owner,
        "name": result.name,
        "arguments": result.arguments,
        "status": result.status,
        "text": result.text,
        "duration": result.duration,
        "decision": asdict(result.decision) if result.decision else None,
    }
    return to_json_data(entry)


def _describe_result(result: ToolResult) -> str:
    lines = [
        f"{result.stored_id}",
        f"  {result.status}, {_format_owner(result.owner)}, {result.stored_at:%Y-%m-%d %H:%M} UTC",
        f"  {escape_unprintable(result.name)} {_format_json(result.arguments)}",
    ]
    decision = result.decision
    if decision:
        decided_by = "" if decision.by is None else f" by {_format_json(decision.by)}"
        lines.append(f"  decided{decided_by}, {decision.at:%Y-%m-%d %H:%M} UTC")
        if decision.reason:
            lines.append(f"  reason: {_format_json(decision.reason)}")
        if decision.original_arguments is not None:
            lines.append(f"  before the edit: {_format_json(decision.original_arguments)}")
    return "\n".join(lines) + "\n"


def _format_owner(owner: str | None) -> str:
    return "no owner" if owner is None else f"owner {_format_json(owner)}"


def _format_json(value: object) -> str:
    return escape_unprintable(json.dumps(value, ensure_ascii=False))
