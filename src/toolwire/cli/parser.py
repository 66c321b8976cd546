"""The commands and their options."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn, get_args

from toolwire.cli.terminal import UsageError
from toolwire.providers import PROVIDERS
from toolwire.schema.lowering.declaration import FindingKind

_TARGET_HELP = "module:attribute, file.py:attribute, a file of tools or mcpServers, or an OpenAPI spec"


def _create_pair_option(dest: str, separator: str, metavar: str, help: str) -> dict[str, Any]:
    def parse_pair(text: str) -> tuple[str, str]:
        name, found, value = text.partition(separator)
        if not found:
            raise ArgumentTypeError(f"must be {metavar}")  # Omit `text`, which may be a secret.
        return name.strip(), value.strip()

    return {"action": "append", "dest": dest, "type": parse_pair, "metavar": metavar, "help": help}


_TARGET_OPTIONS = ("--only", "--connect", "--input")
_EXECUTION_OPTIONS = ("--context", "--base-url", "--header", "--input", "--timeout")
_SHARED_OPTIONS: dict[str, dict[str, Any]] = {
    "id": {"help": "the call's id"},
    "ids": {"nargs": "+", "metavar": "id", "help": "the calls' ids; if one is not allowed, nothing changes"},
    "--by": {"metavar": "NAME", "help": "who decides, for the tool's approver and the record"},
    "--only": {"action": "append", "metavar": "PATTERN", "help": "keep the matching tools; * is a wildcard"},
    "--context": {"metavar": "MODULE:ATTRIBUTE", "help": "the value for the tools' Context"},
    "--json": {"action": "store_true", "help": "print JSON"},
    "--connect": {"action": "store_true", "help": "start or connect to the target's servers"},
    "--defer": {"action": "store_true", "help": "let the model find the tools by searching"},
    "--code": {"action": "store_true", "help": "let the model call the tools from a sandboxed program"},
    "--embed": {"metavar": "MODEL", "help": "also search by meaning, with a model2vec model's name or directory"},
    "--strict": {"action": "store_true", "help": "use the provider's strict mode"},
    "--dialect": {"metavar": "JSON", "help": "override rules, as in '{\"max_tools\": null}'"},
    "--base-url": {"metavar": "URL", "help": "the base URL of an OpenAPI service"},
    "--header": _create_pair_option("headers", ":", "'NAME: VALUE'", "add a request header"),
    "--input": _create_pair_option("inputs", "=", "ID=VALUE", "set ${input:ID} in a file of servers"),
    "--timeout": {"type": float, "metavar": "SECONDS", "help": "for a call to a server or API (default: 60)"},
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    """Parse `argv`. The result's `handler` names a function in `commands`, as `module:function`."""
    parser = _Parser(prog="toolwire", description="Inspect, convert, call and serve LLM tools.")
    parser.add_argument(
        "--version", action="store_const", dest="handler", const="inspect:show_version", help="show the version"
    )
    # Defaults for the options that a subcommand does not define.
    parser.set_defaults(traceback=False, connect=False, defer=False, code=False, skip_approval=False)
    parser.set_defaults(only=None, embed=None, context=None, base_url=None, headers=None, inputs=None, timeout=None)

    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    _add_inspection_commands(commands)
    _add_execution_commands(commands)
    _add_admin_commands(commands)

    options = parser.parse_args(argv)
    if options.handler is None:
        parser.print_help()
        parser.exit(2)
    return options


def _add_inspection_commands(commands: Any) -> None:
    providers = ", ".join(PROVIDERS)
    _add_command(commands, "demo", "demo:run_demo", "run a demo that needs no API key or network", has_target=False)

    list_command = _add_command(commands, "list", "inspect:list_tools", "list the tools")
    _add_shared_options(list_command, "--json", *_TARGET_OPTIONS)

    search = _add_command(commands, "search", "inspect:search_tools", "find the tools that match a query")
    search.add_argument("query", nargs="+", help="what the tool should do, or its name")
    search.add_argument("--limit", type=int, default=5, help="the maximum number of results (default: 5)")
    _add_shared_options(search, "--embed", "--json", *_TARGET_OPTIONS)

    export = _add_command(commands, "export", "inspect:export_tools", "print the tools in a provider's format")
    export.add_argument("--to", required=True, metavar="PROVIDER", help=providers)
    _add_shared_options(export, "--defer", "--code", "--strict", "--dialect", *_TARGET_OPTIONS)

    check = _add_command(commands, "check", "check:check_tools", "show what each provider's export changes")
    check.add_argument("--to", action="append", metavar="PROVIDER", help=f"check only these: {providers}")
    finding_kinds = [*get_args(FindingKind), "any"]
    check.add_argument("--fail-on", action="append", choices=finding_kinds, help="exit with 1 on these")
    check.add_argument("--lock", metavar="FILE", help="instead, exit with 1 on any change since this lock file")
    check.add_argument("--all", action="store_true", help="show every tool and finding, however many")
    _add_shared_options(check, "--defer", "--code", "--strict", "--dialect", "--json", *_TARGET_OPTIONS)

    lock = _add_command(commands, "lock", "lock:print_lock", "print the tools' definitions as a lock file")
    _add_shared_options(lock, *_TARGET_OPTIONS)


def _add_execution_commands(commands: Any) -> None:
    call = _add_command(commands, "call", "run:call_tool", "run one tool, asking first if it needs approval")
    call.set_defaults(connect=True)
    call.add_argument("name", help="the tool")
    call.add_argument("arguments", nargs="?", help="a JSON object, @file, or - for standard input")
    call.add_argument("--yes", action="store_true", help="approve without asking")
    call.add_argument("--owner", metavar="NAME", help="the user whom the call is made for")
    _add_shared_options(call, *_EXECUTION_OPTIONS)

    serve = _add_command(commands, "serve", "run:serve_tools", "serve the tools over MCP, on stdio or HTTP")
    serve.set_defaults(connect=True)
    serve.add_argument("--name", default="toolwire", help="the server's name")
    serve.add_argument("--skip-approval", action="store_true", help="send an OpenAPI spec's writes without asking")
    _add_shared_options(serve, "--defer", "--code", "--embed", "--only", *_EXECUTION_OPTIONS)
    serve.add_argument("--http", action="store_true", help="serve streamable HTTP; the options below imply it")
    serve.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    serve.add_argument("--port", type=int, help="the port, or 0 for a free one (default: 8000)")
    serve.add_argument("--allow-host", action="append", dest="allowed_hosts", metavar="NAME", help="accept this Host")


def _add_admin_commands(commands: Any) -> None:
    pending = _add_command(commands, "pending", "admin:list_pending_calls", "list the pending calls")
    pending.add_argument("--by", metavar="NAME", help="only those that this person may decide")
    _add_shared_options(pending, "--json")

    approve = _add_command(commands, "approve", "admin:approve_calls", "approve pending calls, and run them")
    _add_shared_options(approve, "ids", "--by", "--context")
    approve.add_argument("--remember", choices=["tool", "arguments"], help="also approve such calls later")

    deny = _add_command(commands, "deny", "admin:deny_calls", "deny pending calls")
    _add_shared_options(deny, "ids", "--by", "--context")
    deny.add_argument("--reason", help="the reason sent to the model")

    answer = _add_command(commands, "answer", "admin:answer_call", "answer a question, or report a job's result")
    _add_shared_options(answer, "id", "--by", "--context")
    _add_outcome_options(answer)

    history = _add_command(commands, "history", "admin:show_history", "list the stored calls, and who decided them")
    history.add_argument("--owner", metavar="NAME", help="only this owner's calls")
    history.add_argument("--since", metavar="TIME", help="only calls since then, as in 2030-01-02T09:30 (UTC)")
    history.add_argument("--json", "--jsonl", action="store_true", help="print one line of JSON for each call")

    unknown = _add_command(commands, "unknown", "admin:list_unknown_calls", "list the calls whose outcome is unknown")
    _add_shared_options(unknown, "--json")

    record = _add_command(commands, "record", "admin:record_outcome", "record the actual outcome of an unknown call")
    _add_shared_options(record, "id", "--context")
    _add_outcome_options(record)


def _add_outcome_options(command: ArgumentParser) -> None:
    outcome = command.add_mutually_exclusive_group(required=True)
    outcome.add_argument("--value", metavar="JSON", help="the answer, or the result of the call")
    outcome.add_argument("--error", metavar="TEXT", help="the call failed with this message")


def _add_command(commands: Any, name: str, handler: str, summary: str, *, has_target: bool = True) -> ArgumentParser:
    command: ArgumentParser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    command.set_defaults(handler=handler)
    command.add_argument("--traceback", action="store_true", help="show the traceback of an error")
    if has_target:
        command.add_argument("target", help=_TARGET_HELP)
    return command


def _add_shared_options(command: ArgumentParser, *names: str) -> None:
    for name in names:
        command.add_argument(name, **_SHARED_OPTIONS[name])
