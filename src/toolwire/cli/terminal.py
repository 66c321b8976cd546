"""Terminal output. Unprintable characters from models, users and files are escaped."""

import json
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from shutil import get_terminal_size
from typing import IO, Any
from unicodedata import combining, east_asian_width

from toolwire._utils.text import escape_unprintable

_deferred_errors: list[tuple[str, BaseException]] = []
"""Logged errors to print when the command exits, unless it has already reported them."""
_stdout: ContextVar[IO[str]] = ContextVar("stdout")
"""The real standard output, which `sys.stdout` is not while a command runs."""


class UsageError(Exception):
    """An error in the command line or its inputs, with a one-line message."""


def print_text(text: str = "", file: IO[str] | None = None) -> None:
    """Print text, keeping its line breaks and tabs and escaping other unprintable characters."""
    text = re.sub(r"[^\n\t]+", lambda match: escape_unprintable(match[0]), text.replace("\r\n", "\n"))
    print(text, file=file or _stdout.get())


def print_json(data: Any) -> None:
    is_utf8 = str(getattr(_stdout.get(), "encoding", None)).lower() == "utf-8"
    print_text(json.dumps(data, indent=2, ensure_ascii=not is_utf8))


def print_table(rows: Sequence[Sequence[str]], *, right_aligned: Sequence[int] = ()) -> None:
    """Print `rows` in aligned columns. `right_aligned` lists the indexes of right-aligned columns."""
    rows = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(get_display_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for column, cell in enumerate(row):
            padding = " " * (widths[column] - get_display_width(cell))
            cells.append(padding + cell if column in right_aligned else cell + padding)
        print_text("  ".join(cells).rstrip())


def print_error(message: str, error: BaseException | None = None) -> None:
    """Print one line on standard error, after the traceback of `error` if there is one."""
    with suppress(OSError, ValueError):
        _stdout.get(sys.stdout).flush()  # This keeps the two streams in order where they share a log.
    if error:
        print_text("".join(traceback.format_exception(error)).rstrip(), sys.stderr)
    print(f"toolwire: {escape_unprintable(message)}", file=sys.stderr)


def format_error(error: BaseException) -> str:
    """Return an exception's type and message on one line."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def get_terminal_width() -> int:
    return max(get_terminal_size().columns, 60)


def get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    return sum(2 if east_asian_width(character) in ("W", "F") else 1 for character in text if not combining(character))


def truncate_to_width(text: str, width: int) -> str:
    """Escape `text` and truncate it to `width` columns."""
    text = escape_unprintable(text[: width + 1])
    if get_display_width(text) <= width:
        return text
    while text and get_display_width(text) > width - 3:
        text = text[:-1]
    return text + "..."


def format_size(size: int) -> str:
    return f"{size} B" if size < 1000 else f"{size / 1000:,.1f} kB"


def pluralize(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


class _TerminalHandler(logging.Handler):
    def __init__(self, show_traceback: bool) -> None:
        super().__init__(logging.WARNING)
        self._show_traceback = show_traceback

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if self._show_traceback or error is None:
            print_error(record.getMessage(), error)
        else:
            _deferred_errors.append((record.getMessage(), error))


@contextmanager
def log_to_terminal(show_traceback: bool) -> Iterator[None]:
    """Show warnings and errors on standard error, unless the application has set up logging of its own."""
    previous_handler = logging.lastResort
    logging.lastResort = _TerminalHandler(show_traceback)
    try:
        yield
    finally:
        logging.lastResort = previous_handler
        for message, error in _deferred_errors:
            print_error(f"{message}: {format_error(error)}")
        _deferred_errors.clear()


def discard_logged_error(error: BaseException | None) -> None:
    """Do not print the logged `error` at exit, because the command reports it itself."""
    _deferred_errors[:] = [(message, logged) for message, logged in _deferred_errors if logged is not error]


@contextmanager
def redirect_stdout_to_stderr(*, permanent: bool) -> Iterator[IO[str]]:
    """Redirect stdout, including that of subprocesses, to stderr. Yield the original stdout."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as original_stdout:
        output = original_stdout if sys.stdout is sys.__stdout__ else sys.stdout  # The caller may have replaced it.
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr), _stdout.set(output):
                yield output
        finally:
            sys.stdout.flush()
            if not permanent:
                os.dup2(original_stdout.fileno(), 1)
