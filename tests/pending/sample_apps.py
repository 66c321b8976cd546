"""Registries and helpers shared by the tests of pending calls and stores."""

import subprocess
import sys
from datetime import date
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from tests.payloads import make_call_block, make_response
from toolwire import (
    Approve,
    OutcomeUnknown,
    ToolRegistry,
)


class Choice(BaseModel):
    option: str


class App:
    """The registry of one worker. Instances can share `store` and `ran`, the log of executed calls."""

    def __init__(self, store, ran=None, **settings):
        self.store, self.ran = store, [] if ran is None else ran
        self.tools = tools = ToolRegistry(store, **settings)

        @tools.tool
        def search(q: str = ""):
            self.ran.append("search")
            return {"on": date(2030, 1, 2)}

        @tools.tool.approval(label="Paying", approval_description="This charges your card.")
        def pay(amount: int, currency: str = "EUR"):
            self.ran.append(amount)
            return {"paid": amount}

        @tools.tool(sequential=True)
        def confirm():
            self.ran.append("confirm")

        @tools.tool.client
        def go(page: str = "home") -> bool:
            raise NotImplementedError

        @tools.tool.interactive(check_answer=lambda arguments, answer: answer.option in arguments["options"])
        def pick(options: list[str]) -> Choice:
            raise NotImplementedError

    def make_second_worker(self):
        return App(self.store, self.ran).tools

    def start(self, *calls, **options):
        return self.tools.dispatch_all("openai", make_response(*calls), **options)


PAY, SEARCH, CONFIRM, GO = ("pay", {"amount": 5}), ("search", {}), ("confirm", {}), ("go", {})
PICK = ("pick", {"options": ["a", "b"]})


def get_statuses(turn):
    return [result.status for result in turn.results]


APPROVAL_LIMITS = {"maria": 1_000, "max": 10_000}


class RefundDesk:
    def __init__(self, store=None, **options):
        self.paid = []
        self.tools = ToolRegistry(store)
        defaults = {
            "when": lambda arguments: arguments["amount"] > 100,
            "approver": lambda call, by: by != call.owner and call.arguments["amount"] <= APPROVAL_LIMITS.get(by, 0),
            "approval_description": lambda arguments: f"Refund {arguments['amount']} {arguments['currency']}.",
            "editable": True,
        }

        @self.tools.tool.approval(**{**defaults, **options})
        def refund(amount: int, currency: str = "EUR"):
            self.paid.append(amount)
            return {"refunded": amount}

        self.tools.register(lambda: "sent", name="mail", kind="approval")
        self.tools.register(lambda: self.paid.append("look"), name="look")

    def start(self, *calls, owner="ana", **options):
        return self.tools.dispatch_all("openai", make_response(*calls), owner=owner, **options)

    def request_refund(self, amount=500, **options):
        return self.start(("refund", {"amount": amount}), **options).pending[0]


def make_pay_registry(store, function=lambda: "paid", **settings):
    tools = ToolRegistry(store, **settings)
    tools.register(function, name="pay", kind="approval")
    return tools


def dispatch_payments(tools, call_count=1):
    return tools.dispatch_all("openai", make_response(*[("pay", {})] * call_count)).pending


FORK_PRELUDE = """
import os, sys, time
from toolwire import Approve, ToolCall, ToolRegistry

tools = ToolRegistry(sys.argv[1] or None, lease=1)

@tools.tool.approval
def pay(seconds: float):
    time.sleep(seconds)
    return tools.history()[-1].status

def request_payment(seconds):
    return tools.dispatch_calls([ToolCall("a", "pay", {"seconds": seconds})]).pending[0]
"""


def run_fork_script(url, code):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK_PRELUDE + code, url]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.split()


def make_fetch_registry(store, **settings):
    tools = ToolRegistry(store, **settings)

    @tools.tool.approval
    def fetch(size: int, note: str = ""):
        return note[:10] + "x" * size

    @tools.tool.approval(when=lambda arguments: False)
    def wire():
        raise OutcomeUnknown("The bank hung up.")

    return tools


def dispatch_turn(tools, *calls):
    return tools.dispatch_all("openai", make_response(*calls))


def approve_all(tools, *calls):
    turn = dispatch_turn(tools, *calls)
    for call in turn.pending:
        turn = tools.settle(call.id, Approve())
    return turn


SMALL_FETCH = ("fetch", {"size": 1})

Cents = Annotated[int, AfterValidator(lambda n: n * 100)]


def dispatch_pending(tools, name, arguments):
    return tools.dispatch("openai", make_call_block(name, arguments)).pending


def approve_call(tools, call, arguments=None):
    return tools.settle(call.id, Approve(arguments)).results[0]
