"""The `toolwire` command."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from toolwire.cli.parser import parse_arguments
from toolwire.cli.terminal import UsageError, format_error, log_to_terminal, print_error, redirect_stdout_to_stderr
from toolwire.errors import ToolwireError

# The exit codes that a shell reports for SIGINT and SIGPIPE.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 for success, 1 for a failed check or call, and 2 for a usage error."""
    show_traceback = False
    try:
        options = parse_arguments(argv)
        show_traceback = options.traceback
        return _run_command(options)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        return _EXIT_BROKEN_PIPE
    except Exception as error:
        message = str(error) if isinstance(error, UsageError | ToolwireError) else format_error(error)
        print_error(message, error if show_traceback else None)
        return 2


def _run_command(options: Namespace) -> int:
    module_name, function_name = options.handler.split(":")
    handler = getattr(import_module(f"toolwire.cli.commands.{module_name}"), function_name)
    is_server = function_name == "serve_tools"
    with (
        redirect_stdout_to_stderr(permanent=is_server) as options.stdout,
        log_to_terminal(options.traceback or is_server),
        ExitStack() as options.resources,
    ):
        return handler(options) or 0
