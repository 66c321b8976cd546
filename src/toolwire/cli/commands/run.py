"""`call` and `serve`: the commands that run the user's tools."""

import json
import signal
import sys
from argparse import Namespace
from typing import Any

from pydantic_core import from_json

from toolwire import Answer, Approve, Decision, Deny, MemoryStore, PendingCall, ToolCall, ToolResult, Turn
from toolwire._utils.json_parser import decode_value
from toolwire._utils.text import escape_unprintable
from toolwire.cli.target import Target, parse_json, read_text
from toolwire.cli.terminal import (
    UsageError,
    discard_logged_error,
    format_error,
    print_error,
    print_json,
    print_text,
)
from toolwire.errors import InvalidArguments, NotRunnable, OutcomeUnknown, ToolError
from toolwire.integrations.approval_prompt import format_approval_prompt, is_owner_decision
lazy from toolwire.integrations.mcp import create_server, serve_http, serve_stdio

_HTTP_OPTIONS = ("host", "port", "allowed_hosts")


def call_tool(options: Namespace) -> int:
    arguments = _read_arguments(options.arguments or "{}")
    target = _load_executable_target(options, options.name)
    tool = target.tools[options.name]
    if tool.kind in ("client", "interactive"):
        raise UsageError(f"{tool.name} is answered by a front end, so it can't be called from here.")
    lacks_context = tool.function_adapter and tool.function_adapter.needs_context and target.context is None
    if lacks_context and tool.needs_approval:
        raise create_context_error(tool.name)

    calls = [ToolCall(None, tool.name, arguments)]
    turn = target.tools.dispatch_calls(calls, context=target.context, owner=options.owner)
    result = _settle_interactively(target, turn, options).results[0]
    if result.pending:
        print_error(_describe_pending_call(target, options.target, result))
        return 1
    if lacks_context and isinstance(result.error, NotRunnable):
        discard_logged_error(result.error)
        raise create_context_error(tool.name)

    for repair in result.repairs:
        print_error(f"repaired: {repair}")
    return print_result(result)


def print_result(result: ToolResult) -> int:
    """Print the untruncated `result` as the model would receive it, or its error. Return the exit code."""
    is_crash = result.error and not isinstance(result.error, ToolError | OutcomeUnknown | InvalidArguments)
    if result.status == "pending":
        print_error("The call has no result yet: it is running elsewhere, or is queued behind an earlier call.")
    elif result.error and is_crash:
        discard_logged_error(result.error)
        print_error(f"{result.name} failed: {format_error(result.error)}")
    elif result.status != "ok":
        print_error(result.text)
    elif result.is_json:
        print_json(result.data)
    elif result.full_json and not result.media:
        print_json(from_json(result.full_json))
    else:
        print_text(result.full_text or result.text)

    for file in result.media:
        print_error(f"not shown: {file.name or 'an attachment'} ({file.media_type}, {len(file.data):,} bytes)")
    return int(result.status != "ok")


def create_context_error(name: str) -> UsageError:
    return UsageError(f"{name} takes a Context. Pass --context module:attribute.")


def serve_tools(options: Namespace) -> None:
    target = _load_executable_target(options)
    server = create_server(target.tools, name=options.name, context=target.context)
    _warn_about_unrunnable_tools(target)

    http_options = {name: getattr(options, name) for name in _HTTP_OPTIONS if getattr(options, name) is not None}
    if options.http or http_options:
        try:
            serve_http(server, **http_options)
        except (OSError, OverflowError) as error:
            raise UsageError(f"Can't listen: {getattr(error, 'strerror', error)}") from error
    else:
        # Nothing else interrupts the SDK's read of standard input.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        options.stdout.reconfigure(encoding="utf-8", newline="\n")
        serve_stdio(server, stdout=options.stdout)


def _warn_about_unrunnable_tools(target: Target) -> None:
    for tool in target.tools:
        if tool.function_adapter is None:
            print_error(f"not served: the {tool.kind} tool {tool.name} has no function to run here")
        elif tool.function_adapter.needs_context and target.context is None:
            print_error(f"{tool.name} takes a Context, and may fail without --context")


def _load_executable_target(options: Namespace, tool_name: str | None = None) -> Target:
    target = Target(options, tool_name)
    if not target.is_executable:
        raise UsageError(
            f"{options.target} only describes tools. To run them, name their registry as module:attribute."
        )
    return target


def _read_arguments(argument: str) -> str:
    """Return the validated JSON text of `argument`, unparsed so that long decimals keep their precision."""
    if argument == "-" or argument.startswith("@"):
        text, source = read_text(argument.removeprefix("@"))
    else:
        text, source = argument, "The argument"
    parse_json(text, source)
    return text


def parse_value(text: str, source: str) -> Any:
    """Parse the JSON of an answer or a result. A number that a float would round becomes a `Decimal`."""
    parse_json(text, source)
    return decode_value(text.lstrip(), 0)[0]


def format_pending_call(call: PendingCall) -> str:
    schema = f"\nAnswer schema: {escape_unprintable(json.dumps(call.answer_schema))}" if call.answer_schema else ""
    return format_approval_prompt(call, include_origin=True) + schema


def _settle_interactively(target: Target, turn: Turn, options: Namespace) -> Turn:
    """Prompt for each approval and answer that the owner may give, including those of later steps and inner turns."""
    try:
        while call := next((call for call in turn.pending if is_owner_decision(call, options.owner)), None):
            try:
                decision = _read_answer(call) if call.reason == "input" else _read_approval(call, options.yes)
                turn = target.tools.settle(call.id, decision, owner=options.owner, context=target.context)
            except (InvalidArguments, UsageError) as error:
                if call.reason != "input":
                    raise
                print_error(str(error))
    except BaseException:
        target.tools.cancel(turn.id, options.owner)
        raise
    return turn


def _read_approval(call: PendingCall, is_approved: bool) -> Decision:
    answer = "y" if is_approved else _read_line(call, "Run it? [y/N] ")
    if answer is None:
        print_text("no answer (pass --yes to approve without one)", sys.stderr)
    return Approve() if answer and answer.strip().lower() in ("y", "yes") else Deny()


def _read_answer(call: PendingCall) -> Decision:
    is_text = (call.answer_schema or {}).get("type") == "string"
    answer = _read_line(call, "Answer: " if is_text else "Answer, as JSON: ")
    if answer is None:
        return Deny()
    return Answer(answer if is_text else parse_value(answer, "The answer"))


def _read_line(call: PendingCall, prompt: str) -> str | None:
    """Display `call` and `prompt`, and return a line of standard input, or None at its end."""
    print_text(format_pending_call(call), sys.stderr)
    print(prompt, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline() if sys.stdin else ""
    return line.rstrip("\r\n") if line else None


def _describe_pending_call(target: Target, target_name: str, result: ToolResult) -> str:
    call = result.pending_calls[0]
    if isinstance(target.tools.store, MemoryStore):
        if result.has_started:
            return f"{result.name} has started, but its registry has no store in which to wait for its {call.reason}."
        return f"Someone else has to approve {call.name}, and can't while its registry has no store. It did not run."
    if call.reason != "approval":
        return f"The call has started, and waits for the {call.reason} {call.id}. See toolwire pending {target_name}."
    return f"The call is waiting for someone else, who can run: toolwire approve {target_name} {call.id} --by NAME"
