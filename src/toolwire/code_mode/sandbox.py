"""Run one program in its own pydantic-monty process, from one batch of tool calls to the next.

A run depends only on the program, its seed, and the results and times that it is given, so it can be replayed.
"""

import json
import shutil
import string
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, NamedTuple

from pydantic_monty import _monty

from toolwire._utils.concurrency import start_thread
from toolwire._utils.fork import ProcessLocal
from toolwire.calls import ToolResult
from toolwire.code_mode.rewrite import RewrittenProgram
from toolwire.limits import Limits

_MAX_SLEEP_SECONDS = 60
_CLOCK_RESOLUTION = 1.0
"""The seconds that must pass in tool calls before the program's clock is set, since that copies its heap."""

_load_counter = count()


def _load_monty() -> Any:
    """Return the extension module. Its threads do not survive a fork, so a child of its user loads a private copy."""
    if next(_load_counter) == 0:
        return _monty
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        spec: Any = spec_from_file_location("_monty", shutil.copy(_monty.__file__, directory))
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


_monty_module = ProcessLocal(_load_monty)


class ProgramError(Exception):
    """The program failed. The message is for the model."""


class ProgramOutput(NamedTuple):
    value: Any
    unawaited_counts: dict[str, int]


type CallRequest = tuple[str, str]
"""A tool's identifier, and its arguments as JSON text."""


def call_tool(identifier: str, arguments: str) -> None:
    """The sandbox reports a call to this function, and never runs it."""
    raise NotImplementedError


class Sandbox:
    """Its methods block, and may be called from any thread."""

    def __init__(self, program: RewrittenProgram, limits: Limits, seed: str, clock: float) -> None:
        self.clock = self._session_clock = clock
        """The program's time. A sleep advances it without waiting, so the caller must wait before the next calls."""
        self._program = program
        self._limits = limits
        self._seed = seed
        self._monty = monty = _monty_module.get()
        self._lock = Lock()
        self._resources, self._session_scope = ExitStack(), ExitStack()
        self._printed = monty.CollectString()
        self._step: Any = None
        self._requests: dict[int, CallRequest] = {}
        self._wake_times: dict[int, float] = {}
        self.slept_seconds = 0.0
        self._call_count = self._argument_size = 0

    @property
    def printed_text(self) -> str:
        return str(self._printed.output)

    def resume(self, results: list[ToolResult], finished_at: float) -> list[CallRequest] | ProgramOutput:
        """Answer the previous calls, if any, and run until every task waits for a call or the program ends."""
        with self._lock:
            try:
                if self._step is None:
                    self._start_program()
                else:
                    self._advance_clock(finished_at, _CLOCK_RESOLUTION)
                    replies = list(map(_convert_result, results))
                    replies_by_id = dict(zip(self._requests, replies, strict=True))
                    self._requests = {}
                    self._step = self._step.resume(replies_by_id if self._program.is_concurrent else replies[0])
                return self._run_until_blocked()
            except self._monty.MontyError as error:
                raise ProgramError(self._describe_error(error)) from None

    def close(self) -> None:
        """End the process, in the background if a cancelled `resume` is still running."""

        def release_resources() -> None:
            with self._lock:
                self._resources.close()

        if self._lock.locked():
            start_thread(release_resources)
        else:
            release_resources()

    def _start_program(self) -> None:
        monty, enter_context = self._monty, self._resources.enter_context
        clock = "cpu" if sys.platform == "linux" else "wall"  # Only Linux has a CPU clock.
        timeout = 60 + 10 * self._limits.max_program_seconds
        self._pool = enter_context(monty.Monty(max_processes=1, execution_clock=clock, request_timeout=timeout))
        enter_context(self._session_scope)
        prelude = monty.MountDir(host_path=Path(__file__).with_name("prelude"), virtual_path="/lib", mode="read-only")
        self._feed_options = {"mount": enter_context(prelude), "print_callback": self._printed}
        self._step = self._open_session().feed_start(self._program.source, **self._feed_options)

    def _open_session(self) -> Any:
        self._session_scope.close()
        self._session_clock = self.clock
        program, create_module = self._program, self._monty.ExternalModule
        host = {"call_tool": call_tool, "is_concurrent": program.is_concurrent}
        session = self._pool.checkout(
            limits={
                "max_feed_duration_secs": self._limits.max_program_seconds,
                "max_memory": self._limits.max_program_memory,
                "max_suspensions": 1_000 + 10 * self._limits.max_program_calls,
            },
            os_policy={
                "datetime": datetime.fromtimestamp(self.clock, UTC),
                "random_start": {"seed": self._seed},
                "sleep": "call_host",
            },
            external_modules={
                "host": create_module(host | {"cpython_attributes": program.cpython_attributes}),
                "string": create_module({name: text for name, text in vars(string).items() if isinstance(text, str)}),
            },
            assert_message_annotations=False,
        )
        return self._session_scope.enter_context(session)

    def _run_until_blocked(self) -> list[CallRequest] | ProgramOutput:
        monty = self._monty
        while not isinstance(step := self._step, monty.MontyComplete):
            if isinstance(step, monty.FutureSnapshot):
                if self._requests:
                    return list(self._requests.values())
                wake_time = min(self._wake_times.values())
                due_ids = [call_id for call_id, time in self._wake_times.items() if time == wake_time]
                self._wake_times = {call_id: time for call_id, time in self._wake_times.items() if time != wake_time}
                self._sleep_until(wake_time)
                self._step = self._step.resume({call_id: {"return_value": None} for call_id in due_ids})
            elif isinstance(step, monty.NameLookupSnapshot):
                self._step = step.resume()
            elif not step.is_os_function:
                self._step = self._request_call(step)
                if self._step is step:
                    return list(self._requests.values())
            elif step.function_name == "asyncio.sleep":
                self._wake_times[step.call_id] = self.clock + step.args[0]
                self._step = step.resume({"future": ...})
            elif step.function_name == "time.sleep":
                self._sleep_until(self.clock + step.args[0])
                self._step = self._step.resume({"return_value": None})
            else:
                self._step = step.resume_auto() if step.function_name == "import" else step.resume_not_handled()
        return ProgramOutput(*json.loads(step.output))

    def _request_call(self, step: Any) -> Any:
        """Record a tool call, and return the next step: the same one if the program cannot go on without the result."""
        if not step.function_name.endswith("call_tool"):
            return step.resume_auto()  # Raises `NameError` in the program.
        self._requests[step.call_id] = _, arguments = step.args
        self._call_count += 1
        self._argument_size += len(arguments)
        if self._call_count > self._limits.max_program_calls:
            raise ProgramError(f"The program would exceed its limit of {self._limits.max_program_calls} tool calls.")
        if self._argument_size > self._limits.max_program_memory:
            raise ProgramError(
                f"The calls' arguments exceed the memory limit of {self._limits.max_program_memory} bytes."
            )
        return step.resume({"future": ...}) if self._program.is_concurrent else step

    def _sleep_until(self, wake_time: float) -> None:
        self.slept_seconds += max(wake_time - self.clock, 0)
        if self.slept_seconds > _MAX_SLEEP_SECONDS:
            raise ProgramError(f"The program would sleep for more than its limit of {_MAX_SLEEP_SECONDS} seconds.")
        self._advance_clock(wake_time, 0)

    def _advance_clock(self, time: float, resolution: float) -> None:
        """A session's clock is frozen, so the program moves to a new session. A host clock would fail in `key=`."""
        self.clock = max(self.clock, time)
        if self._program.reads_clock and self.clock - self._session_clock > resolution:
            snapshot = self._step.dump()
            self._step = self._open_session().load_snapshot(snapshot, **self._feed_options)

    def _describe_error(self, error: Any) -> str:
        message, limits = str(error), self._limits
        if getattr(error, "timed_out", False) or (message.startswith("TimeoutError: ") and "limit" in message):
            return f"The program exceeded its limit of {limits.max_program_seconds:g} seconds of processor time."
        if message.startswith("MemoryError"):
            return f"The program exceeded its memory limit of {limits.max_program_memory} bytes, or printed too much."
        if not hasattr(error, "traceback"):
            return f"The sandbox crashed: {message}"
        if message.startswith("ImportError: cannot import name"):
            _, member, _, module, _ = message.split("'", 4)
            message = f"{module.removeprefix('patched_')}.{member} is not available in this sandbox. Do without it."
        lines = self._program.original_lines
        frame_lines = [lines.get(frame.line) for frame in error.traceback() if not frame.filename.startswith("/lib")]
        line = next(filter(None, reversed(frame_lines)), None)
        return f"Line {line}: {message}" if line else message


def _convert_result(result: ToolResult) -> dict[str, Any]:
    if result.status == "ok":
        return {"return_value": result.data}
    return {"exc_type": "PermissionError" if result.status == "denied" else "RuntimeError", "message": result.text}
