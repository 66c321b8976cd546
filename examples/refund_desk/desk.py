"""The refund desk's tools. chat.py and manager.py both import them, and share one SQLite file.

python chat.py ana refund A-17 500 A-18 200 A-19 300   # three calls, pending on a manager
python manager.py maria list
python manager.py maria edit ID 400
python manager.py maria approve ID ID                  # a batch
python chat.py ana resume                              # resumes the turn

python chat.py ana refund A-20 600
python manager.py maria remember ID                    # also approves ana's later refunds, up to maria's limit
python chat.py ana refund A-21 700                     # paid at once
python manager.py maria revoke
python manager.py maria history
"""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from toolwire import Context, Execution, PendingCall, ToolError, ToolRegistry

STAFF = {"ana", "bob", "maria", "max"}
APPROVAL_LIMITS = {"maria": 1_000, "max": 10_000}

tools = ToolRegistry(store="sqlite:///calls.db")


@dataclass
class Login:
    """The authenticated user. A real application gets this from its authentication layer."""

    user: str


@tools.guard
def require_staff(run: Execution) -> None:
    if run.context.value.user not in STAFF:
        raise ToolError("Only staff may use the refund desk.")


def can_approve(call: PendingCall, by: str) -> bool:
    return by != call.owner and call.arguments["amount"] <= APPROVAL_LIMITS.get(by, 0)


def describe_refund(arguments: dict[str, Any]) -> str:
    return f"Refund {arguments['amount']} EUR on order {arguments['order']!r}."


@tools.tool.approval(
    when=lambda arguments: arguments["amount"] > 100,
    approver=can_approve,
    approval_description=describe_refund,
    editable=True,
)
def refund(order: str, amount: Annotated[int, Field(gt=0)], ctx: Context[Login]) -> str:
    """Pay money back to a customer.

    Args:
        order: The order's number.
        amount: In whole euros.
    """
    # bank.db simulates a payment API. After an unknown outcome, look up the key to see if the refund was paid.
    with closing(sqlite3.connect("bank.db", autocommit=True)) as bank:
        bank.execute("CREATE TABLE IF NOT EXISTS refunds (idempotency_key, order_number, amount)")
        bank.execute("INSERT INTO refunds VALUES (?, ?, ?)", (ctx.idempotency_key, order, amount))
    return f"Refunded {amount} EUR."
