"""Fingerprints, by which a stored call or a grant recognizes a tool or a guard in another process."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from types import CellType, CodeType
from typing import Any

from toolwire._utils.ids import hash_parts
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.pending.record import StoredCall
from toolwire.schema.keywords import dump_json
from toolwire.tools.signature import FunctionAdapter
from toolwire.tools.tool import Tool

_SUBSET_GUARD = "subset"
_CONSTANT_TYPES = (str, bytes, int, float, type(None))


def fingerprint_tool(tool: Tool) -> str:
    """Return a digest of what the model and the approver see of `tool`. The function's body is not part of it."""
    display = tool.display
    texts = (tool.name, tool.origin, tool.description, display.label, display.description)
    return hash_parts(*texts, fingerprint_description(tool), dump_json(tool.input.schema.json))


def fingerprint_description(tool: Tool) -> str | None:
    return fingerprint_function(tool.approval_description) if callable(tool.approval_description) else None


def fingerprint_function(function: Callable[..., Any]) -> str:
    """Return a digest of the code of `function`, and of the constants that it is bound to or closes over."""
    return hash_parts(_describe_value(function, depth=4))[:16]


def identify_guards(dispatcher: Dispatcher, tool: Tool) -> dict[str, tuple[str, FunctionAdapter]]:
    """Return the role and the adapter of each guard of `tool`, by fingerprint.

    A registry's guard has its name as its role, so that a later deploy's version can stand in for it. Subsets often
    differ only in the values that their guards close over, so a subset's guard has no stand-in.
    """
    guards = {}
    for guard in dispatcher.get_guards(tool):
        is_subset_guard = guard not in dispatcher.root.guards and guard is not tool.guard_adapter
        if guard not in dispatcher.guard_fingerprints:  # Cached, since a variable in its closure may change.
            dispatcher.guard_fingerprints[guard] = fingerprint_function(guard.function)
        role = _SUBSET_GUARD if is_subset_guard else getattr(guard.function, "__name__", "")
        guards[dispatcher.guard_fingerprints[guard]] = role, guard
    return guards


def identify_hooks(dispatcher: Dispatcher, tool: Tool) -> dict[str, str]:
    """Return the role of each guard by fingerprint. A program also depends on the middleware, for its later calls."""
    roles = {fingerprint: role for fingerprint, (role, _) in identify_guards(dispatcher, tool).items()}
    if tool.suspension_policy and tool.suspension_policy.is_replayable:
        for index, middleware in enumerate(dispatcher.middleware):
            fingerprint = dispatcher.middleware_fingerprints.setdefault(index, fingerprint_function(middleware))
            is_inherited = middleware in dispatcher.root.middleware
            roles[fingerprint] = getattr(middleware, "__name__", "") if is_inherited else _SUBSET_GUARD
    return roles


def list_added_guards(dispatcher: Dispatcher, tool: Tool, call: StoredCall) -> list[FunctionAdapter]:
    """Return the guards of `dispatcher` that `call` has not passed."""
    guards = identify_guards(dispatcher, tool)
    return [guard for fingerprint, (_, guard) in guards.items() if fingerprint not in call.guards]


def has_subset_guards(dispatcher: Dispatcher, tool: Tool, call: StoredCall) -> bool:
    """Return whether `dispatcher` has each guard of a subset that `call` has passed. A program needs them all."""
    if call.is_replayable:
        return has_all_guards(dispatcher, tool, call)
    required = {fingerprint for fingerprint, role in call.guards.items() if role == _SUBSET_GUARD}
    return not required or required <= identify_guards(dispatcher, tool).keys()


def has_all_guards(dispatcher: Dispatcher, tool: Tool, call: StoredCall) -> bool:
    """Return whether `dispatcher` has each guard that `call` has passed, or its stand-in."""
    guards = identify_hooks(dispatcher, tool)
    missing_roles = Counter(role for fingerprint, role in call.guards.items() if fingerprint not in guards)
    added_roles = Counter(role for fingerprint, role in guards.items() if fingerprint not in call.guards)
    return _SUBSET_GUARD not in missing_roles and missing_roles <= added_roles


def _describe_value(value: Any, depth: int) -> str:
    """Describe `value` equally in every process. A mutable container is described by its type alone."""
    if isinstance(value, _CONSTANT_TYPES):
        return repr(value)
    parts: list[Any] = []
    if isinstance(value, tuple):
        parts = list(value)
    elif isinstance(value, frozenset):
        return repr(sorted(_describe_value(member, depth - 1) for member in value))
    elif isinstance(value, CodeType):
        parts = [value.co_name, value.co_code, value.co_names, value.co_consts]
        depth += 2  # Code is not cyclic, and nested code must not be cut off.
    elif isinstance(value, partial):
        parts = [value.func, value.args, tuple(value.keywords.items())]
    elif hasattr(value, "__code__"):
        parts = [value.__code__, value.__defaults__, getattr(value, "__self__", None)]
        parts += [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
    elif depth > 1 and not isinstance(value, type):  # A guard that is an object, or the instance of a bound method.
        parts = [item for item in getattr(value, "__dict__", {}).items() if isinstance(item[1], _CONSTANT_TYPES)]
    return type(value).__name__ + repr([_describe_value(part, depth - 1) for part in parts] if depth > 0 else [])
