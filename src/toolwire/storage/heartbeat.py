"""A background thread that runs periodic tasks, and exits when it has none."""

from collections.abc import Callable
from threading import Lock, Thread
from time import sleep

from toolwire._utils.fork import register_fork_handler
from toolwire._utils.log import log_failure


class Heartbeat:
    """Runs each of its tasks every `interval` seconds."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._tasks: dict[str, Callable[[], object]] = {}
        self._is_running = False
        self._lock = Lock()
        register_fork_handler(self)

    def start(self, key: str, task: Callable[[], object]) -> None:
        """Run `task` periodically, until `stop(key)`."""
        with self._lock:
            self._tasks[key] = task
            if not self._is_running:
                Thread(target=self._run_periodically, name="toolwire-heartbeat", daemon=True).start()
                self._is_running = True

    def stop(self, key: str) -> None:
        with self._lock:
            self._tasks.pop(key, None)

    def run_now(self, key_prefix: str = "") -> None:
        """Run the tasks whose key starts with `key_prefix`. Exceptions are logged."""
        with self._lock:
            tasks = [task for key, task in self._tasks.items() if key.startswith(key_prefix)]
        for task in tasks:
            try:
                task()
            except Exception as error:
                log_failure(error, "A background write to the store failed, and will be retried")

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            # The child must not renew the parent's leases, and the thread does not survive the fork.
            self._tasks.clear()
            self._is_running = False
        self._lock.release()

    def _run_periodically(self) -> None:
        while True:
            sleep(self._interval)
            with self._lock:
                if not self._tasks:
                    self._is_running = False
                    return
            self.run_now()
