"""Fork safety: locks, threads and connections of a parent process are never used in its child."""

import os
from collections.abc import Callable
from threading import RLock
from typing import Protocol
from weakref import WeakSet


class ForkHandler(Protocol):
    def before_fork(self) -> None:
        """Acquire the object's locks."""

    def after_fork(self, in_child: bool) -> None:
        """Release the object's locks. If `in_child`, also discard the state that belongs to the parent."""


class ProcessLocal[T]:
    """A value that `factory` creates on first use in each process."""

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = factory
        # A child keeps its parent's value referenced, so that it never finalizes the parent's connections.
        self._values: dict[int, T] = {}

    def get(self) -> T:
        """Return this process's value. Racing threads may each call `factory`, but all get the same value."""
        value = self.get_existing()
        return self._values.setdefault(os.getpid(), self._factory()) if value is None else value

    def get_existing(self) -> T | None:
        """Return this process's value, or None if it has not been created."""
        return self._values.get(os.getpid())


_handlers: WeakSet[ForkHandler] = WeakSet()
_locked_handlers: list[ForkHandler] = []
_lock = RLock()


def register_fork_handler(handler: ForkHandler) -> None:
    """Call the methods of `handler` around every fork, until it is garbage-collected."""
    with _lock:
        _handlers.add(handler)


def _run_before_fork() -> None:
    _lock.acquire()
    for handler in list(_handlers):
        handler.before_fork()
        _locked_handlers.append(handler)


def _run_after_fork(in_child: bool) -> None:
    global _lock
    while _locked_handlers:
        _locked_handlers.pop().after_fork(in_child)
    if in_child:
        _lock = RLock()
    else:
        _lock.release()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(
        before=_run_before_fork,
        after_in_parent=lambda: _run_after_fork(in_child=False),
        after_in_child=lambda: _run_after_fork(in_child=True),
    )
