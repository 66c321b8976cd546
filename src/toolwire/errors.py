"""The exception tree. Every exception that toolwire raises deliberately is a `ToolwireError`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

_MAX_LISTED_PROBLEMS = 10


class ToolwireError(Exception):
    """The root of the tree."""


class DefinitionError(ToolwireError, ValueError):
    """A tool or its schema can't be used as written."""


class ExportError(ToolwireError, ValueError):
    """The provider has no form for what was asked, or the tools exceed what it takes."""


class ProviderError(ToolwireError, ValueError):
    """The provider's name is unknown, or the payload is not in that provider's shape."""


class UnknownTool(ToolwireError, KeyError):
    """No tool has that name."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class Problem(NamedTuple):
    """One validation error. `path` reads like `legs[0].day`, and is empty for the value as a whole."""

    path: str
    message: str

    def __str__(self) -> str:
        if not self.path:
            return self.message
        return f"{self.path}: {self.message}"


class InvalidArguments(ToolwireError, ValueError):
    """A value is not valid for the tool. The text is written for a model to act on."""

    def __init__(self, problems: Sequence[Problem] | str, /) -> None:
        if isinstance(problems, str):
            problems = [Problem("", problems)]
        self.problems = tuple(problems)

    def __str__(self) -> str:
        text = "; ".join(map(str, self.problems[:_MAX_LISTED_PROBLEMS]))
        if len(self.problems) > _MAX_LISTED_PROBLEMS:
            text += "; and more"
        return text


class ToolError(ToolwireError):
    """Raised by a tool to tell the model something. No other exception's text reaches the model."""


class OutcomeUnknown(ToolwireError):
    """Raised by a tool that can't tell whether it took effect. The model reads the text; the status is "unknown"."""


class ToolTimeout(OutcomeUnknown, TimeoutError):
    """The tool was still running at its timeout, so its outcome is unknown."""


class NotRunnable(ToolwireError):
    """This registry can't run the tool: it has no function, or it needs a `context` that was not passed."""


class ApprovalRequired(ToolwireError):
    """The call has to wait for a person or a browser, so it can't be run directly."""


class CallPending(ToolwireError):
    """A result was read while its call is still pending."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
        """The pending `ToolResult`."""


class UnknownCall(ToolwireError, LookupError):
    """No stored call or turn has that id for that owner."""


class NotAllowed(ToolwireError):
    """The tool's `approver` does not allow this person to decide the call, or a guard rejected their edit."""


class InvalidDecision(ToolwireError, ValueError):
    """The decision is not valid for the pending call."""


class StoreError(ToolwireError):
    """The store is full, unreachable, or holds a record that this version can't read."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
        """The `ToolResult` of a tool that ran, if that is what could not be recorded."""


class MissingExtra(ToolwireError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, extra: str) -> None:
        super().__init__(f'This needs the "{extra}" extra. In a clone of toolwire, run: pip install ".[{extra}]"')
