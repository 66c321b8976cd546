"""Inner turns. A turn that is stored while a step of a suspendable tool runs belongs to that tool's call."""

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from toolwire.dispatch.dispatcher import Dispatcher, root_dispatchers
from toolwire.errors import ToolError
from toolwire.pending.identity import has_subset_guards
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.storage.base import Store


@dataclass(slots=True)
class StepScope:
    """A running step of `call`, in `turn`."""

    turn: StoredTurn
    call: StoredCall
    inner_turn_ids: list[str] = field(default_factory=list)
    is_open: bool = True
    """False once the step has returned. A task that it started may outlive it."""

    def adopt(self, inner_turn: StoredTurn, max_depth: int) -> None:
        """Make `inner_turn` belong to the step's call. Raises `ToolError` past `max_depth`."""
        if self.turn.depth >= max_depth:
            raise ToolError(f"Turns may be nested at most {max_depth} levels deep (Limits.max_nesting_depth).")
        inner_turn.outer_call_id = self.call.id
        inner_turn.root_id = self.turn.root_id or self.turn.id
        inner_turn.depth = self.turn.depth + 1
        inner_turn.program_id = self.call.id if self.call.is_replayable else self.turn.program_id
        inner_turn.is_held = True
        self.inner_turn_ids.append(inner_turn.id)


current_scope: ContextVar[tuple[Store, StepScope] | None] = ContextVar("toolwire_step_scope", default=None)


def get_step_scope(store: Store) -> StepScope | None:
    """Return the step that the current code runs in, if its turn is in `store`."""
    scope_store, scope = current_scope.get() or (None, None)
    return scope if scope and scope.is_open and scope_store == store else None


def select_dispatcher(dispatcher: Dispatcher, store: Store, calls: list[StoredCall]) -> Dispatcher:
    """Return the dispatcher for nested `calls`, which may have come from another registry than the caller's.

    It is the first that has their tools, and preferably their subset's guards too: `dispatcher`
    itself, its root and that root's subsets, and then this process's other registries on `store`.
    """
    fallback = None
    for candidate in _iter_candidates(dispatcher, store):
        tools = [(tool, call) for call in calls if (tool := candidate.find_tool(call.name))]
        if len(tools) == len(calls):
            if all(has_subset_guards(candidate, tool, call) for tool, call in tools):
                return candidate
            fallback = fallback or candidate
    return fallback or dispatcher


def _iter_candidates(dispatcher: Dispatcher, store: Store) -> Iterator[Dispatcher]:
    yield dispatcher
    yield from dispatcher.root.iter_subsets()
    for root, root_store in list(root_dispatchers.items()):
        if root is not dispatcher.root and root_store == store:
            yield from root.iter_subsets()
