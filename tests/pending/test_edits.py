"""An edited call runs with exactly the submitted arguments, and secret defaults are never stored."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, SecretStr

from tests.payloads import make_call_block, make_response
from tests.pending.sample_apps import Cents, approve_call, dispatch_pending
from toolwire import (
    Approve,
    InvalidArguments,
    OutcomeUnknown,
    ToolRegistry,
    tool_channel,
)

MASK = "**********"
SERVER_SECRET = "sk-from-the-environment"


class Line(BaseModel):
    to: str
    amount: Cents


class Login(BaseModel, frozen=True):
    host: str
    password: SecretStr


class Query(BaseModel):
    text: str
    token: SecretStr = Field(default_factory=lambda: SecretStr(SERVER_SECRET))


class Copy(BaseModel):
    source: Login
    target: Login


class Patch(BaseModel):
    name: str | None = None
    age: int | None = None


class LongKey(BaseModel):
    name: str
    password: SecretStr = Field(min_length=20)


class Note(BaseModel):
    text: str
    password: str


def dispatch_pending_call(annotation, sent, store=None):
    tools, received = ToolRegistry(store), []

    @tools.tool.approval(editable=True)
    def act(value: annotation):
        received.append(value)

    return tools, tools.dispatch("openai", make_call_block("act", {"value": sent})).pending, received


def make_login(host, password):
    return {"host": host, "password": password}


LINES = [{"to": "ann", "amount": 5}, {"to": "bob", "amount": 7}]
LOGINS = [make_login("a", "pw-a"), make_login("b", "pw-b")]
COPY = {"source": LOGINS[0], "target": LOGINS[1]}
Sorted = Annotated[list[Login], AfterValidator(lambda logins: sorted(logins, key=lambda make_login: make_login.host))]


@pytest.mark.parametrize(
    ("annotation", "sent", "edit", "expected"),
    [
        (list[Line], LINES, [{"to": "bob", "amount": 700}], [Line(to="bob", amount=7)]),
        (Line, LINES[0], {"to": "anne", "amount": 500}, Line(to="anne", amount=5)),
        (Login, LOGINS[0], make_login("a2", MASK), Login(host="a2", password="pw-a")),
        (list[Login], LOGINS, [make_login("b", MASK), make_login("a", MASK)], [Login(**LOGINS[1]), Login(**LOGINS[0])]),
        (list[Login], LOGINS, [make_login("c", "pw-c")], [Login(host="c", password="pw-c")]),
        (Sorted, LOGINS[::-1], [make_login("a", MASK)], [Login(**LOGINS[0])]),
        (
            Copy,
            COPY,
            {"source": make_login("a2", MASK), "target": make_login("b", MASK)},
            Copy(source=make_login("a2", "pw-a"), target=LOGINS[1]),
        ),
        (Decimal, "5", 12.5, Decimal("12.5")),
        (float, 1.5, 2, 2.0),
        (datetime, "2030-01-02T10:00:00Z", "2030-01-03T10:00:00+00:00", datetime.fromisoformat("2030-01-03T10:00Z")),
        (HttpUrl, "https://a.example/", "https://b.example", HttpUrl("https://b.example")),
        (set[str], ["a"], ["c", "b"], {"b", "c"}),
        (Annotated[str, AfterValidator(str.upper)], "abc", "DEF", "DEF"),
    ],
)
def test_approve_edit_runs_with_submitted_arguments(annotation, sent, edit, expected):
    tools, call, received = dispatch_pending_call(annotation, sent)
    tools.settle(call.id, Approve({"value": edit}))
    assert received == [expected]


@pytest.mark.parametrize(
    ("annotation", "sent", "edit", "expected_message"),
    [
        (Cents, 50, 4000, "value: validation would make this 400000"),
        (list[Line], LINES, [{"to": "anne", "amount": 500}], r"value\[0\].amount: validation would make this 50000"),
        (list[Login], LOGINS, [make_login("b2", MASK)], r"value\[0\].password: it is not certain which secret"),
        (list[Login], LOGINS, [make_login("b2", MASK), make_login("a", MASK)], "which secret"),
        (list[SecretStr], ["A", "B"], [MASK], "which secret"),
        (dict[str, SecretStr], {"a": "A"}, {"b": MASK}, "which secret"),
        (
            Copy,
            COPY,
            {"source": make_login("b", MASK), "target": make_login("a", MASK)},
            "source.password: .* which secret",
        ),
        (Copy, COPY, {"source": make_login("b2", MASK), "target": make_login("a2", MASK)}, "which secret"),
        (Copy, COPY, {"source": make_login("b", MASK), "target": make_login("b", MASK)}, "which secret"),
        (dict[str, Login], COPY, {"source": make_login("b2", MASK)}, "which secret"),
        (Login | LongKey, LOGINS[0], {"name": "a", "password": MASK}, "password: the masked secret does not fit"),
        (Login | Note, LOGINS[0], {"text": "a", "password": MASK}, "a field that shows it"),
        (Annotated[int, AfterValidator(lambda n: 1 // n)], 1, 0, "a validator failed .*ZeroDivisionError"),
        (Sorted, LOGINS, [make_login("b", MASK), make_login("a", MASK)], "validation would make this"),
        (Annotated[list[int], AfterValidator(lambda items: items[:1])], [1], [2, 3], r"would make this \[2\]"),
    ],
)
def test_approve_edit_that_cannot_run_as_submitted_raises_and_call_stays_pending(
    annotation, sent, edit, expected_message
):
    tools, call, received = dispatch_pending_call(annotation, sent)
    with pytest.raises(InvalidArguments, match=expected_message) as caught:
        tools.settle(call.id, Approve({"value": edit}))
    assert "pw-" not in str(caught.value)
    assert (received, tools.pending()) == ([], [call])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    hosts=st.lists(st.sampled_from("abc"), max_size=4),
    edit=st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from([MASK, "typed"])), max_size=4),
    annotation=st.sampled_from([list[Login], Sorted]),
)
def test_approve_edit_never_assigns_secret_of_another_list_item(hosts, edit, annotation):
    tools, call, received = dispatch_pending_call(
        annotation, [make_login(host, f"{host}-{n}") for n, host in enumerate(hosts)]
    )
    try:
        tools.settle(call.id, Approve({"value": [make_login(*row) for row in edit]}))
    except InvalidArguments:
        assert (received, tools.pending()) == ([], [call])
        return
    for login, (host, password) in zip(received[0], edit, strict=True):
        assert login.host == host
        assert login.password.get_secret_value().startswith(f"{host}-" if password == MASK else "typed")


@pytest.mark.parametrize(
    ("annotation", "sent", "edit"),
    [
        (Query, {"text": "a"}, None),
        (Query, {"text": "a"}, {"text": "b", "token": MASK}),
        (list[Query], [{"text": "a"}, {"text": "b"}], [{"text": "b", "token": MASK}]),
    ],
)
def test_secret_default_reaches_function_and_is_never_exposed(annotation, sent, edit, tmp_path):
    tools, call, received = dispatch_pending_call(annotation, sent, f"sqlite:///{tmp_path}/calls.db")
    events = []
    tools.bus.subscribe(tool_channel("*", "result"), events.append)
    before = tools.turn(call.turn_id).results[0]
    (result,) = tools.settle(call.id, Approve(edit and {"value": edit})).results

    query = received[0][0] if isinstance(received[0], list) else received[0]
    assert query.token.get_secret_value() == SERVER_SECRET
    observed = [call, before.arguments, result.arguments, result.text, events[0].result.arguments, tools.to_openai()]
    assert SERVER_SECRET not in repr(observed)
    assert not any(SERVER_SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_approve_edit_of_list_item_leaves_defaults_unset():
    tools, call, received = dispatch_pending_call(list[Patch], [{"name": "an"}, {"age": 3}])
    first, second = call.arguments["value"]
    tools.settle(call.id, Approve({"value": [second, {**first, "name": "ann"}]}))
    assert [patch.model_dump(exclude_unset=True) for patch in received[0]] == [{"age": 3}, {"name": "ann"}]


def test_approve_edit_from_1_to_true_is_applied():
    tools, call, received = dispatch_pending_call(int | bool, 1)
    tools.settle(call.id, Approve({"value": True}))
    assert received[0] is True


def test_approve_long_edit_truncates_notice_to_model():
    tools, call, _ = dispatch_pending_call(str, "a")
    (result,) = tools.settle(call.id, Approve({"value": "b" * 500_000})).results
    assert len(result.text) < 101_000


@dataclass
class Search:
    text: str
    token: SecretStr = field(default_factory=lambda: SecretStr(SERVER_SECRET))


@pytest.mark.parametrize("record", [Query, Search])
def test_approve_edit_with_instance_does_not_store_secret_default(record):
    tools, call, received = dispatch_pending_call(list[record], [{"text": "a", "token": "from-the-model"}])
    edit = [record(text="b"), record(text="c", token=SecretStr("typed"))]
    tools.settle(call.id, Approve({"value": edit}))
    assert received == [edit]
    assert SERVER_SECRET not in tools.store.get(call.turn_id).data


def test_record_outcome_keeps_edit_notice_to_model():
    tools = ToolRegistry()

    @tools.tool.approval(editable=True)
    def refund(amount: int):
        raise OutcomeUnknown

    (call,) = tools.dispatch_all("openai", make_response(("refund", {"amount": 500}))).pending
    tools.settle(call.id, Approve({"amount": 50}))
    (result,) = tools.record_outcome(call.id, "Refunded.").results
    assert result.text == 'The user changed the arguments to {"amount":50} before approving. Result:\nRefunded.'
    assert result.value == "Refunded."


class Item(BaseModel):
    price: Cents


def test_approve_edit_is_validated_and_reported_to_model(tools):
    @tools.tool.approval(editable=True)
    def pay(n: Cents, items: list[Item], to: str, tip: Cents = 1):
        return [n, [item.price for item in items], to, tip]

    call = dispatch_pending(tools, "pay", {"n": 5, "items": [{"price": 1}, {"price": 2}], "to": "ada"})
    for invalid_edit in ({**call.arguments, "to": 7}, {**call.arguments, "tool": "other"}, {"to": "bob"}, "to"):
        with pytest.raises(InvalidArguments):
            approve_call(tools, call, invalid_edit)
    result = approve_call(tools, call, {**call.arguments, "items": call.arguments["items"][1:], "to": "bob"})
    assert result.value == tools.turn(call.turn_id).results[0].value == [500, [200], "bob", 1]
    assert result.text.startswith('The user changed the arguments to {"n":500,"items":[{"price":200}],"to":"bob"')
