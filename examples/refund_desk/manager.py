"""The manager's CLI: `manager.py USER COMMAND`.

list             The calls that USER may decide
approve ID...    Approve a batch. If one call is not allowed, none is approved.
edit ID AMOUNT   Approve with another amount
deny ID REASON
remember ID      Approve, and also approve the later refunds in that conversation, up to USER's limit
revoke           Delete USER's remembered approvals
history          The audit record
"""

import sys

from desk import Login, tools

from toolwire import ANY_OWNER, Approve, Decision, Deny, ToolwireError


def list_calls(user: str) -> None:
    for call in tools.pending(by=user):
        print(call.id, call.owner, call.display.description)


def settle_calls(user: str, call_ids: list[str], decision: Decision) -> None:
    # With resume=False, the employee's process resumes the turns.
    for turn in tools.settle_all(call_ids, decision, by=user, context=Login(user), resume=False):
        for result in turn.results:
            if result.stored_id in call_ids:
                print(result.arguments["order"], result.status)


def approve_edited_amount(user: str, call_id: str, amount: int) -> None:
    call = tools.get_pending_call(call_id, by=user)
    settle_calls(user, [call_id], Approve({**call.arguments, "amount": amount}))


def revoke_grants(user: str) -> None:
    for grant in tools.list_grants(ANY_OWNER):
        if grant.by == user:
            tools.revoke_grant(grant.id, ANY_OWNER)
            print(f"Revoked the remembered approval of {grant.tool}.")


def print_history() -> None:
    for result in tools.history(ANY_OWNER):
        decided_by = result.decision.by if result.decision else "-"
        if result.decision and result.decision.grant_id:
            decided_by = f"{decided_by} (remembered)"
        print(result.owner, result.arguments, result.status, decided_by)


def main() -> None:
    match sys.argv[1:]:
        case [user, "list"]:
            list_calls(user)
        case [user, "approve", *call_ids] if call_ids:
            settle_calls(user, call_ids, Approve())
        case [user, "edit", call_id, amount] if amount.isdecimal():
            approve_edited_amount(user, call_id, int(amount))
        case [user, "deny", call_id, reason]:
            settle_calls(user, [call_id], Deny(reason))
        case [user, "remember", call_id]:
            settle_calls(user, [call_id], Approve(remember="tool"))
        case [user, "revoke"]:
            revoke_grants(user)
        case [_, "history"]:
            print_history()
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main()
    except ToolwireError as error:
        sys.exit(str(error))
