"""Validate the answer to a client or interactive tool, whether it came from a handler or from a front end."""

from typing import Any

from toolwire.dispatch.arguments import check_limits, validate_arguments
from toolwire.dispatch.prepared import PreparedCall
from toolwire.errors import InvalidArguments, ToolError
from toolwire.limits import Limits
from toolwire.tools.input_renderer import render_arguments
from toolwire.tools.tool import Tool

_REJECTED_TEXT = "the answer does not fit the call"


def validate_answer(tool: Tool, arguments: dict[str, Any], output: Any, limits: Limits) -> Any:
    """Return `output` as the tool's output type. Raises `InvalidArguments` if it or `check_answer` rejects it."""
    answer = check_limits(output, limits) if tool.output is None else validate_arguments(tool.output, output, limits)[0]
    if tool.check_answer is None:
        return answer
    try:
        is_valid = tool.check_answer(arguments, answer)
    except (ValueError, ToolError) as error:
        raise InvalidArguments(str(error) or _REJECTED_TEXT) from error
    if is_valid is not None and not is_valid:
        raise InvalidArguments(_REJECTED_TEXT)
    return answer


def validate_handler_answer(prepared: PreparedCall, output: Any, limits: Limits) -> Any:
    """Apply `validate_answer` to the return value of a client handler."""
    arguments = render_arguments(prepared.adapter, prepared.input, prepared.arguments)
    return validate_answer(prepared.tool, arguments, output, limits)
