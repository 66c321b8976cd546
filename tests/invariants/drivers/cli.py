"""The command line, run in this process."""

import io
import json
import os
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from types import ModuleType
from typing import ClassVar
from unittest.mock import patch

from tests.invariants.drivers.base import CONTEXT, Capability, Driver, Outcome, Request
from tests.invariants.drivers.registry import DispatchDriver
from toolwire import Answer, Approve, Deny
from toolwire.cli import main

_THREADS_REASON = "A command redirects the standard streams of its process."


def run_command(tools, command, *arguments, stdin=""):
    """Return the exit code, standard output and standard error of `toolwire command TARGET *arguments`."""
    module = ModuleType("invariants_app")
    module.tools, module.context = tools, CONTEXT
    if command in ("call", "approve", "deny", "answer"):
        arguments = (*arguments, "--context", "invariants_app:context")
    sys.modules[module.__name__] = module
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        patch.multiple(sys, stdin=io.StringIO(stdin), path=list(sys.path)),
    ):
        exit_code = main([command, "invariants_app:tools", *arguments])
        stdout.seek(0, os.SEEK_SET)
        stderr.seek(0, os.SEEK_SET)
        return exit_code, stdout.read(), stderr.read()


class CliCallDriver(Driver):
    limitations: ClassVar = {
        **dict.fromkeys(set(Capability) - {Capability.APPROVALS}, "`toolwire call` prompts for one call, and exits."),
        Capability.THREADS: _THREADS_REASON,
    }
    is_server_code = True

    def send_calls(self, calls, user, stdin=""):
        ((name, arguments),) = calls
        command = ["call", name, json.dumps(arguments), "--owner", user]
        exit_code, stdout, stderr = run_command(self.tools, *command, stdin=stdin)
        if exit_code:
            return Outcome(error=stderr, displayed=stdout + stderr)
        return Outcome([stdout.strip()], displayed=stdout + stderr)

    def complete(self, call, answer=None, *, user="ana"):
        return self.send_calls([call], user, stdin=f"{answer or 'y'}\n" * 10)


class CliOperatorDriver(DispatchDriver):
    """The application dispatches, and an operator lists and decides the calls."""

    limitations: ClassVar = {
        Capability.EDITS: "`toolwire approve` takes no arguments for the tool.",
        Capability.OWNER_ISOLATION: "An operator acts on every owner's calls.",
        Capability.THREADS: _THREADS_REASON,
    }
    can_remember_any_tool = False

    def send_calls(self, calls, user):
        return self._read_requests(super().send_calls(calls, user), "")

    def send_decision(self, outcome, decision, user):
        ids, output = [request.id for request in outcome.requests], ""
        match decision:
            case Approve(remember=remember):
                command = ["approve", *ids, *(["--remember", remember] if remember else [])]
            case Deny():
                command = ["deny", *ids]
            case Answer(output=value):
                command = ["answer", *ids, "--value", json.dumps(value)]
        if decision:
            output = "".join(run_command(self.tools, *command, "--by", user)[1:])
        return self._read_requests(super().send_decision(outcome, None, user), output)

    def _read_requests(self, outcome, output):
        listing = run_command(self.tools, "pending", "--json")[1]
        calls = [call for call in json.loads(listing) if call["turn_id"] == outcome.state]
        outcome.requests = [Request(call["id"], call["reason"], call["arguments"], call["prompt"]) for call in calls]
        outcome.displayed = output + listing + run_command(self.tools, "history", "--json")[1]
        return outcome
