"""The employee's CLI: `chat.py USER refund ORDER AMOUNT [ORDER AMOUNT ...]`, or `chat.py USER resume`.

No API key is needed: it constructs a model response, and prints the tool results.
"""

import sys
from itertools import batched

from desk import Login, tools


def request_refunds(user: str, arguments: list[str]) -> None:
    calls = [
        {"type": "tool_use", "id": f"toolu_{index}", "name": "refund", "input": {"order": order, "amount": int(amount)}}
        for index, (order, amount) in enumerate(batched(arguments, 2, strict=True))
    ]
    response = {"id": "_".join(["msg", *arguments]), "role": "assistant", "content": calls, "stop_reason": "tool_use"}
    turn = tools.dispatch_all(
        "anthropic",
        response,
        owner=user,
        context=Login(user),
        key=response["id"],  # The idempotency key: a retried request is not paid twice.
        conversation_id="desk",  # The scope of remembered approvals. Here, each user has one conversation.
    )
    for block in turn.provisional_messages[-1]["content"]:
        print(block["content"])


def resume_turns(user: str) -> None:
    for unresumed_turn in tools.unresumed(user):
        turn = tools.turn(unresumed_turn.id, user)
        if turn.just_finished:  # True for exactly one of any concurrent workers.
            for result in turn.results:
                print(f"Order {result.arguments['order']}: {result.text}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [user, "refund", *arguments] if arguments and len(arguments) % 2 == 0:
            request_refunds(user, arguments)
        case [user, "resume"]:
            resume_turns(user)
        case _:
            sys.exit(__doc__)
