"""The `toolwire` loggers. Names are passed as `%r` arguments, so that a model's text cannot forge a log line."""

import sys
from typing import Protocol
lazy import logging

_MAX_NAME_LENGTH = 80
_call_logger: logging.Logger | None = None


class LoggedResult(Protocol):
    """The part of a `ToolResult` that is logged. Arguments and values may be private, so they never are."""

    @property
    def name(self) -> str: ...
    @property
    def call_id(self) -> str | None: ...
    @property
    def status(self) -> str: ...
    @property
    def duration(self) -> float | None: ...
    @property
    def error(self) -> BaseException | None: ...
    @property
    def stage(self) -> str: ...


def log_failure(error: BaseException, message: str, *names: object) -> None:
    logging.getLogger("toolwire").error(message, *names, exc_info=error)


def log_warning(message: str, *names: object) -> None:
    logging.getLogger("toolwire").warning(message, *names)


def log_call(result: LoggedResult, owner: str | None) -> None:
    """Write the record for a call that has its outcome, or has become pending."""
    global _call_logger
    if _call_logger is None:
        if "logging" not in sys.modules:  # No handler can exist, and the import would slow start-up.
            return
        _call_logger = logging.getLogger("toolwire.calls")
    if _call_logger.isEnabledFor(logging.INFO):
        tool, status, duration = result.name[:_MAX_NAME_LENGTH], result.status, result.duration
        extra = {"tool": tool, "call_id": result.call_id, "status": status, "duration": duration, "owner": owner}
        extra |= {"error_type": None if result.error is None else type(result.error).__name__, "stage": result.stage}
        message = "call tool=%r status=%s duration=%.3fs owner=%r"
        _call_logger.info(message, tool, status, duration or 0, owner, extra=extra)


def log_decision(
    tool: str, call_id: str | None, status: str, duration: float, owner: str | None, by: str | None
) -> None:
    """Write the record for a decision. `duration` is the seconds for which the call was pending."""
    extra = {"tool": tool, "call_id": call_id, "status": status, "duration": duration, "owner": owner, "by": by}
    message = "decision tool=%r status=%s duration=%.3fs owner=%r by=%r"
    logging.getLogger("toolwire.decisions").info(message, tool, status, duration, owner, by, extra=extra)
