"""`lock` and `check --lock`: print the tools' definitions, and report what a deploy would change."""

from argparse import Namespace
from time import time

from toolwire import ANY_OWNER, MemoryStore, NotRunnable, ToolRegistry
from toolwire.cli.target import Target
from toolwire.cli.terminal import UsageError, pluralize, print_json, print_table, print_text
from toolwire.pending.revalidation import check_stored_call
from toolwire.tools.lock_changes import list_changes
from toolwire.tools.lock_file import create_lock, is_lock_enforced, read_lock_file


def print_lock(options: Namespace) -> int:
    target = _load_target(options)
    print_json(create_lock(target.tools))
    return target.exit_code


def check_lock(options: Namespace) -> int:
    if options.to or options.fail_on or options.strict or options.dialect:
        raise UsageError("--lock compares definitions, not exports: omit --to, --fail-on, --strict and --dialect.")
    locked = read_lock_file(options.lock)
    target = _load_target(options)
    changes = list_changes(locked, create_lock(target.tools)["tools"])
    unrunnable = _list_unrunnable_calls(target.tools)
    failed = bool(changes or unrunnable or target.exit_code)
    if options.json:
        print_json({"ok": not failed, "changes": [change._asdict() for change in changes], "unrunnable": unrunnable})
        return int(failed)

    print_table(
        [
            ("breaks callers" if is_breaking else "prompt only", tool, f"{path.removeprefix('/') or 'tool'} {change}")
            for tool, path, change, is_breaking in changes
        ]
        + [("unrunnable", call["id"], call["reason"]) for call in unrunnable]
    )
    summary = f"{pluralize(len(changes), 'change')} since {options.lock}"
    print_text(summary + (f", and {pluralize(len(unrunnable), 'unrunnable call')}." if unrunnable else "."))
    return int(failed)


def _load_target(options: Namespace) -> Target:
    with is_lock_enforced.set(False):
        return Target(options)


def _list_unrunnable_calls(tools: ToolRegistry) -> list[dict[str, str]]:
    """Read the store directly, since `pending` would also expire and resume calls."""
    if isinstance(tools.store, MemoryStore):
        return []
    turns, _ = tools._create_manager().repository.find("open", ANY_OWNER, after=(0.0, ""), limit=None)
    unrunnable = []
    for turn in [turn.copy() for turn in turns]:
        turn.apply_timeouts(time())
        for call in turn.calls:
            try:
                if call.state in ("pending", "queued"):
                    check_stored_call(tools.dispatcher, call)
            except NotRunnable as error:
                unrunnable.append({"id": call.pending_id, "tool": call.name, "reason": str(error)})
    return unrunnable
