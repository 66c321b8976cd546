"""Execution of one operation on a SQLite or PostgreSQL connection, with a timeout."""

import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from time import monotonic
from typing import Any
from weakref import finalize

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from toolwire._utils.fork import register_fork_handler

type Operation[T] = Callable[[Connection], T]
type _TaskQueue = SimpleQueue[_PostgresTask[Any] | None]
"""The tasks of one thread. None stops it."""

POOL_SIZE = 4

_QUEUE_TIMEOUT_FACTOR = 12
"""The maximum time in the queue, as a multiple of the store's timeout, even while other operations succeed."""

_RETRYABLE_SQLSTATES = ("40001", "40P01")
"""PostgreSQL's serialization_failure and deadlock_detected. The statement was rolled back."""


def get_sqlstate(error: Exception) -> str | None:
    driver_error = getattr(error, "orig", None)
    return getattr(driver_error, "sqlstate", None) or getattr(driver_error, "pgcode", None)


class _FairSemaphore:
    """A FIFO semaphore with one permit per connection. SQLAlchemy's pool and `threading.Semaphore` are not fair."""

    def __init__(self, count: int, timeout: float) -> None:
        self._timeout = timeout
        self._last_success_at = monotonic()
        self._permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(count):
            self.release()

    def acquire(self, timeout: float | None = None) -> None:
        try:
            self._permits.get(timeout=timeout)
        except Empty:
            raise TimeoutError from None

    def release(self) -> None:
        self._permits.put(None)

    @contextmanager
    def reserve_permit(self) -> Iterator[None]:
        """Hold a permit. Raises `TimeoutError` if no operation has succeeded for `timeout` seconds while queued."""
        queued_at = monotonic()
        self.acquire(self._timeout * _QUEUE_TIMEOUT_FACTOR)
        try:
            if monotonic() >= max(queued_at, self._last_success_at) + self._timeout:
                raise TimeoutError
            yield
            self._last_success_at = monotonic()
        finally:
            self.release()


class SqliteExecutor:
    """Uses one connection at a time. SQLite has a single writer, and a fork then waits for at most one thread."""

    def __init__(self, engine: Engine, timeout: float) -> None:
        self._engine = engine
        self._timeout = timeout
        self._semaphore = _FairSemaphore(1, timeout)
        register_fork_handler(self)

    def run[T](self, operation: Operation[T]) -> T:
        with self._semaphore.reserve_permit(), self._engine.begin() as connection:
            return operation(connection)

    def before_fork(self) -> None:
        # A child that inherits an open connection assumes that it holds the parent's file locks, even through new
        # connections. Its writes are lost once the parent exits.
        self._semaphore.acquire()
        self._engine.dispose()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._semaphore = _FairSemaphore(1, self._timeout)
        else:
            self._semaphore.release()


class PostgresExecutor:
    """Runs each operation on another thread, because drivers cannot time out on an unresponsive connection."""

    def __init__(self, engine: Engine, timeout: float) -> None:
        self._engine = engine
        self._timeout = timeout
        self._semaphore = _FairSemaphore(POOL_SIZE, timeout)
        self._idle_threads: list[_TaskQueue] = []
        finalize(self, _stop_threads, self._idle_threads)
        register_fork_handler(self)

    def run[T](self, operation: Operation[T]) -> T:
        with self._semaphore.reserve_permit():
            task = _PostgresTask(self._engine, operation, monotonic() + self._timeout)
            try:
                queue = self._idle_threads.pop()
            except IndexError:
                queue = SimpleQueue()
                Thread(target=_run_tasks, args=(queue,), name="toolwire-postgres", daemon=True).start()
            queue.put(task)
            try:
                return task.future.result(self._timeout)
            except TimeoutError:
                task.abort()
                raise
            finally:
                if task.future.done():
                    self._idle_threads.append(queue)
                else:  # The thread may never return.
                    queue.put(None)

    def before_fork(self) -> None:
        """No lock is needed, because the child never uses the parent's connections."""

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._engine.dispose(close=False)
            self._idle_threads.clear()
            self._semaphore = _FairSemaphore(POOL_SIZE, self._timeout)


def _run_tasks(queue: _TaskQueue) -> None:
    while task := queue.get():
        try:
            task.future.set_result(task.run())
        except BaseException as error:
            task.future.set_exception(error)
        del task  # It references the store, which must be collected for this thread to stop.


def _stop_threads(queues: list[_TaskQueue]) -> None:
    while queues:
        queues.pop().put(None)


class _PostgresTask[T]:
    def __init__(self, engine: Engine, operation: Operation[T], deadline: float) -> None:
        self.future: Future[T] = Future()
        self._engine = engine
        self._operation = operation
        self._deadline = deadline
        self._driver_connection: Any = None
        self._lock = Lock()

    def abort(self) -> None:
        """Cancel the statement and shut down its socket. The engine then replaces every connection in its pool."""
        with self._lock:
            if self._driver_connection is None:
                return
            # Not every driver has these methods, and the connection may already be closed.
            with suppress(Exception):
                self._driver_connection.cancel_safe(timeout=1)
            with (
                suppress(Exception),
                socket.socket(fileno=socket.dup(self._driver_connection.fileno())) as driver_socket,
            ):
                driver_socket.shutdown(socket.SHUT_RDWR)

    def run(self) -> T:
        while True:
            try:
                return self._run_once()
            except DBAPIError as error:
                if get_sqlstate(error) not in _RETRYABLE_SQLSTATES:
                    raise

    def _run_once(self) -> T:
        with self._engine.begin() as connection:
            with self._lock:
                if monotonic() >= self._deadline:
                    raise TimeoutError
                self._driver_connection = connection.connection.driver_connection
            try:
                with _disable_prepared_statements(self._driver_connection):
                    return self._operation(connection)
            finally:
                with self._lock:
                    self._driver_connection = None


@contextmanager
def _disable_prepared_statements(driver_connection: Any) -> Iterator[None]:
    """Keep psycopg from preparing statements. Behind a transaction pooler, the next one runs in another session."""
    threshold = getattr(driver_connection, "prepare_threshold", None)
    if threshold is None:
        yield
        return
    driver_connection.prepare_threshold = None
    try:
        yield
    finally:
        driver_connection.prepare_threshold = threshold
