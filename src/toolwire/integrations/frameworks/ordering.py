"""Enforce `sequential` and `concurrency` in frameworks that start all calls of a turn concurrently."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from threading import Lock
from time import monotonic
from typing import Literal

from toolwire.calls import Status, ToolResult
from toolwire.dispatch.scheduling import could_overlap, is_exclusive, is_stopped_by
from toolwire.tools.tool import Tool

_MAX_CACHED_TURNS = 1024
_ARRIVAL_TIMEOUT = 1


@dataclass(eq=False)
class _CallState:
    sequential: bool
    stage: Literal["expected", "queued", "running"] | Status = "expected"
    updated_at: float = field(default_factory=monotonic)

    @property
    def is_active(self) -> bool:
        if self.stage == "expected":  # It may never arrive, because the framework can answer a call itself.
            return monotonic() < self.updated_at + _ARRIVAL_TIMEOUT
        return self.stage in ("queued", "running")

    def is_blocked_by(self, earlier: _CallState) -> bool:
        if earlier.stage in ("expected", "queued", "running"):
            return False
        if earlier.stage == "pending":  # A framework cannot suspend this call until the earlier one is settled.
            return self.sequential
        is_stopped = is_stopped_by(self.sequential, earlier.stage)
        return is_stopped or could_overlap(self.sequential, earlier.sequential, earlier.stage)


class TurnScheduler:
    """Schedule the calls of one turn in the model's order. Thread-safe."""

    def __init__(self, concurrency: int | None) -> None:
        self._concurrency = concurrency
        self._calls: dict[str | None, _CallState] = {}
        self._lock = Lock()

    def enqueue(self, call_id: str | None, tool: Tool, earlier_calls: Sequence[tuple[str | None, Tool]]) -> None:
        """Queue a call after `earlier_calls`, including those that have not arrived yet."""
        with self._lock:
            for earlier_id, earlier_tool in earlier_calls:
                self._calls.setdefault(earlier_id, _CallState(earlier_tool.sequential))
            self._calls.setdefault(call_id, _CallState(tool.sequential)).stage = "queued"

    def try_start(self, call_id: str | None) -> bool:
        """Mark the call as running and return True, or return False if it must wait for other calls."""
        with self._lock:
            state = self._calls[call_id]
            running = [other for other in self._calls.values() if other.stage == "running"]
            if self._concurrency is not None and len(running) >= self._concurrency:
                return False
            earlier = [other for other in self._list_earlier(state) if other.is_active]
            if any(is_exclusive(state.sequential, other.sequential) for other in earlier + running):
                return False
            state.stage = "running"
            return True

    def is_blocked(self, call_id: str | None) -> bool:
        """Return whether the status of an earlier call prevents this call from running."""
        with self._lock:
            state = self._calls[call_id]
            return any(map(state.is_blocked_by, self._list_earlier(state)))

    def finish(self, call_id: str | None, result: ToolResult | None) -> None:
        """Record the call's status. If `result` is None, the call is expected to arrive again."""
        with self._lock:
            state = self._calls[call_id]
            state.updated_at = monotonic()
            state.stage = result.status if result else "expected"

    def _list_earlier(self, state: _CallState) -> list[_CallState]:
        return list(takewhile(lambda other: other is not state, self._calls.values()))


class TurnSchedulerCache:
    """An LRU cache of schedulers, keyed by the framework's identifier for each turn."""

    def __init__(self, concurrency: int | None) -> None:
        self._concurrency = concurrency
        self._schedulers: OrderedDict[object, TurnScheduler] = OrderedDict()
        self._lock = Lock()

    def get(self, turn_key: object) -> TurnScheduler:
        with self._lock:
            scheduler = self._schedulers.setdefault(turn_key, TurnScheduler(self._concurrency))
            self._schedulers.move_to_end(turn_key)
            if len(self._schedulers) > _MAX_CACHED_TURNS:
                self._schedulers.popitem(last=False)
            return scheduler

    def discard(self, turn_key: object) -> None:
        with self._lock:
            self._schedulers.pop(turn_key, None)
