"""Store a turn in every state, then print the rows and the turns that the same release reads from them.

    python tests/pending/every_state.py sqlite:///empty.db > tests/pending/every_state_N.json

The script runs on every release, and each stored format has one output file. The files represent users' stored data:
write one only with its release on PYTHONPATH (5021ab6 for format 1, 4271b2d for format 2), and change no tool here.
"""

import json
import os
import sys
import time
import uuid
from datetime import timedelta
from decimal import Decimal

import sqlalchemy
from pydantic import Field, SecretStr

import toolwire
from toolwire import Answer, Approve, Deny, Fail, Image, Interrupt, Limits, ToolError, ToolRegistry, ToolTimeout

OWNER = "zoë"
PAY = ("pay", {"amount": "12.50", "tags": ["b", "a"]})
MAIL = ("mail", {})
PICK = ("pick", {"options": ["a", "b"]})
LONG_TEXTS = [f"text {index} " * 170 for index in range(10)]
EDITED_TEXT = "edited " * 170
NO_PIN = SecretStr("")
NEW_UUID = Field(default_factory=uuid.uuid4)


def make_registry(url, ran, **settings):
    settings = {"expires_in": timedelta(days=36_500), "limits": Limits(max_result_size=1_100), **settings}
    tools = ToolRegistry(url, **settings)

    @tools.tool.approval(approval_description="This charges your card.", editable=True, sequential=True)
    def pay(
        amount: Decimal,
        tags: set[str],
        pin: SecretStr = NO_PIN,
        ref: uuid.UUID = NEW_UUID,
    ):
        ran.append(str(ref))
        return {"paid": amount}

    @tools.tool.approval
    def act(how: str):
        if how == "fail":
            raise ToolError("Sold out.")
        if how == "time out":
            raise ToolTimeout
        if how == "die":
            os._exit(0)
        return {"long": list(range(350)), "picture": ["A map", Image(b"\x89PNG\r\n\x1a\n")], "text": "é\x00"}.get(how)

    @tools.tool.approval(editable=True)
    def publish(text: str):
        return [text.upper(), Image(b"\x89PNG\r\n\x1a\n" + bytes(1_000))]

    @tools.tool.interactive(check_answer=lambda arguments, answer: answer in arguments["options"])
    def pick(options: list[str]) -> str:
        raise NotImplementedError

    tools.register(lambda: "sent", name="mail", sequential=True)
    tools.register(lambda: os._exit(0), name="crash", sequential=True)
    tools.tool.client(name="locate", input_schema={"type": "object"})
    return tools


def summarize_turn(turn):
    """Return what an application reads from a turn, as JSON data."""
    results = [
        [result.stored_id, result.status, result.text, result.value, result.arguments, len(result.media)]
        for result in turn.results
    ]
    pending = [[call.id, call.arguments, call.display.description, call.editable] for call in turn.pending]
    return {"results": results, "pending": pending, "messages": turn.messages if turn.finished else None}


def fill_store(url):
    """Store one turn in each state, and return the turn ids by state name."""
    tools, turn_ids = make_registry(url, []), {}

    def store_turn(state, *calls, decisions=(), tools=tools, resume=True, **options):
        blocks = [
            {"type": "tool_use", "id": f"t{n}", "name": name, "input": input} for n, (name, input) in enumerate(calls)
        ]
        response = {"role": "assistant", "content": blocks, "stop_reason": "tool_use"}
        turn = tools.dispatch_all("anthropic", response, owner=OWNER, key=state, **options)
        turn_ids[state] = turn.id
        for call, decision in zip(turn.pending, decisions, strict=False):
            if decision:
                tools.settle(call.id, decision, owner=OWNER, resume=resume)
        return turn

    store_turn("waiting", ("pay", {**PAY[1], "pin": "1234"}), ("locate", {}), MAIL, ("pay", {}), ("absent", {}))
    store_turn("queued", PAY, PAY, MAIL, decisions=[None, Approve({"amount": "3", "tags": []})])
    store_turn("large", *[("act", {"how": "long"})] * 9, PAY, decisions=[Approve()] * 9)
    outcomes = ["long", "picture", "text", "nothing", "fail"]
    store_turn("resumed", *[("act", {"how": how}) for how in outcomes], decisions=[Approve()] * len(outcomes))
    store_turn(
        "unresumed", PAY, ("locate", {}), decisions=[Approve({"amount": "1", "tags": []}), Answer([1])], resume=False
    )
    store_turn("denied", PAY, MAIL, decisions=[Deny("Too dear")])
    tools.cancel(store_turn("cancelled", PAY).id, OWNER)
    store_turn("timed out", ("act", {"how": "time out"}), decisions=[Approve()])
    store_turn("expired", PAY, MAIL, tools=make_registry(url, [], expires_in=0.01))
    store_turn("repaired", ("pick", {"options": '["a", "b"]'}))
    store_turn("failed and interrupted", ("locate", {}), PICK, decisions=[Fail("No signal."), Interrupt("Later")])
    (call,) = store_turn("recorded", ("act", {"how": "time out"}), decisions=[Approve()]).pending
    tools.record_outcome(call.id, {"done": True}, owner=OWNER)

    # Format 2 stores each text over 1,000 characters in its own row while a turn of more than 8 calls is open.
    has_format_2 = hasattr(toolwire, "NotAllowed")
    options = {"metadata": {"note": "m" * 1_100}} if has_format_2 else {}
    publish_calls = [("publish", {"text": text}) for text in LONG_TEXTS]
    store_turn("parts", *publish_calls, decisions=[Approve({"text": EDITED_TEXT})], **options)
    turn = store_turn("discarded parts", ("act", {"how": "long"}), *[("locate", {})] * 8, decisions=[Approve()])
    tools.cancel(turn.id, OWNER)

    for state, lease in [("lost", 0.01), ("running", 3e9)]:
        (call,) = store_turn(state, ("act", {"how": "die"})).pending
        if os.fork() == 0:
            make_registry(url, [], lease=lease).settle(call.id, Approve(), owner=OWNER)
        os.wait()

    # The worker exits in the first of two sequential calls that it claimed together.
    if os.fork() == 0:
        store_turn("lost batch", ("crash", {}), MAIL, ("locate", {}), tools=make_registry(url, [], lease=0.01))
    os.wait()
    (turn_ids["lost batch"],) = {row.id for row in tools.store.find("open", None)} - set(turn_ids.values())

    if has_format_2:  # Format 1 had no approvers and did not reissue approval requests.
        old_tools = make_registry(url, [])
        old_tools.register(lambda text, draft=False: None, name="publish", kind="approval", replace=True)
        (call,) = store_turn("reissued", ("publish", {"text": "a"}), tools=old_tools).pending
        tools.settle(call.id, Approve(), owner=OWNER)

        tools.register(tools["pay"], approver=lambda call, by: by == "maria", replace=True)
        first, _ = store_turn("with an approver", PAY, PAY, metadata={"chat": "c7"}).pending
        tools.settle(first.id, Approve({**first.arguments, "amount": "2"}, reason="Less"), by="maria")
    return turn_ids


def dump_store(url):
    turn_ids = fill_store(url)
    time.sleep(0.05)
    with sqlalchemy.create_engine(url).connect() as connection:
        rows = [list(row) for row in connection.exec_driver_sql("SELECT * FROM toolwire_turns")]
    tools = make_registry(url, [])
    turns = {state: {"id": id, **summarize_turn(tools.turn(id, OWNER, resume=False))} for state, id in turn_ids.items()}
    print(json.dumps({"rows": rows, "turns": turns}, separators=(",", ":")))


if __name__ == "__main__":
    dump_store(sys.argv[1])
