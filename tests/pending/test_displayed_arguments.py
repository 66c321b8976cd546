"""`when=`, the approval request and the tool function all receive the same arguments."""

import dataclasses
import uuid
from collections.abc import Iterable
from datetime import date
from typing import Annotated

import attrs
import msgspec
import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, SecretStr

from tests.payloads import make_call_block
from tests.pending.sample_apps import Cents, approve_call, dispatch_pending


def test_validator_is_applied_once_for_when_request_and_execution(tools):
    checked_arguments = []

    @tools.tool.approval(when=checked_arguments.append)
    def pay(n: Cents, tip: Cents = 1):
        return {"n": n, "tip": tip}

    call = dispatch_pending(tools, "pay", {"n": "5"})
    result = approve_call(tools, call)
    assert checked_arguments[0] == call.arguments == result.value == {"n": 500, "tip": 1}
    assert result.repairs


def generate_id():
    return uuid.uuid4().hex


class Line(BaseModel):
    sku: str
    id: str = Field(default_factory=generate_id)
    note: str = Field("", exclude=True)


@attrs.define
class Parcel:
    id: str = attrs.Factory(generate_id)


@dataclasses.dataclass
class Stamp:
    id: str = dataclasses.field(default_factory=generate_id)
    private: str = dataclasses.field(init=False, default_factory=generate_id)


def test_generated_defaults_are_pinned_at_any_depth_and_sent_fields_are_displayed(tools):
    @tools.tool.approval
    def order(
        lines: list[Line],
        parcel: Parcel | None,
        stamps: dict[str, Stamp],
        ref: str = Field(default_factory=generate_id),
    ):
        return [lines[0].id, parcel.id, stamps["a"].id, ref]

    call = dispatch_pending(
        tools, "order", {"lines": [{"sku": "a", "note": "rush"}], "parcel": {}, "stamps": {"a": {}}}
    )
    displayed_arguments = call.arguments
    assert displayed_arguments["lines"][0]["note"] == "rush"
    ids = [
        displayed_arguments["lines"][0]["id"],
        displayed_arguments["parcel"]["id"],
        displayed_arguments["stamps"]["a"]["id"],
        displayed_arguments["ref"],
    ]
    assert approve_call(tools, call).value == ids


class Patch(BaseModel):
    tags: list[str] = Field(default_factory=list, min_length=1)
    title: str = ""


class Masked(BaseModel):
    cents: Annotated[int, PlainSerializer(lambda n: n // 100)] = Field(default_factory=lambda: 5000)
    path: str = Field("ALL", validation_alias="Path", serialization_alias="where", exclude=True)


class Doubled(BaseModel):
    n: Cents = Field(default_factory=lambda: 5, validate_default=True)


class Mail(BaseModel):
    to: str
    attach: list[str] = Field(default_factory=lambda: ["terms"])


class Token(BaseModel):
    secret: SecretStr = Field(default_factory=lambda: SecretStr("s3cret"))


class Terse(msgspec.Struct, omit_defaults=True, rename="upper"):
    path: str = "ALL"


BY_NAME = AfterValidator(lambda mails: sorted(mails, key=lambda mail: mail.to))
MAILS = [{"to": "zed"}, {"to": "amy", "attach": ["pay"]}]


@pytest.mark.parametrize(
    ("annotation", "sent", "displayed_arguments"),
    [
        (Patch, {"title": "new"}, {"tags": [], "title": "new"}),
        (Masked, {}, {"cents": 5000, "Path": "ALL"}),
        (Doubled, {}, {"n": 500}),
        (Annotated[list[Mail], BY_NAME], MAILS, [MAILS[1], {"to": "zed", "attach": ["terms"]}]),
        (Token, {}, {"secret": "**********"}),
        (Terse, {}, {"PATH": "ALL"}),
        (Iterable[int], [1, 2], [1, 2]),
    ],
)
def test_approval_tool_receives_same_arguments_as_server_tool_and_displays_them(
    tools, annotation, sent, displayed_arguments
):
    received = []

    def record_argument(x: annotation):
        received.append((x, x.model_fields_set if isinstance(x, Patch) else None))

    tools.register(record_argument, name="f")
    tools.register(record_argument, name="gated", kind="approval")
    tools.dispatch("openai", make_call_block("f", {"x": sent}))
    call = dispatch_pending(tools, "gated", {"x": sent})
    approve_call(tools, call)
    assert (call.arguments, received[1]) == ({"x": displayed_arguments}, received[0])


def test_time_dependent_default_is_pinned(tools):
    today = [date(2030, 1, 2)]

    class When(BaseModel):
        day: date = Field(default_factory=lambda: today[0])

    class Trip(BaseModel):
        when: When = Field(default_factory=When)

    tools.tool.approval(name="book", input_schema=Trip, execute=lambda trip: trip.when.day)
    call = dispatch_pending(tools, "book", {})
    today[0] = date(2030, 1, 3)
    assert approve_call(tools, call).value == date(2030, 1, 2)


def test_set_is_displayed_sorted_and_list_in_original_order(tools):
    tools.tool.approval(
        name="raw",
        input_schema={"type": "object", "properties": {"steps": {"type": "array", "uniqueItems": True}}},
        execute=lambda arguments: arguments,
    )

    @tools.tool.approval
    def typed(tags: set[str]): ...

    assert dispatch_pending(tools, "typed", {"tags": list("dbeac")}).arguments == {"tags": list("abcde")}
    assert dispatch_pending(tools, "raw", {"steps": list("dbeac")}).arguments == {"steps": list("dbeac")}


def test_non_serializable_argument_is_displayed_as_sent(tools):
    @tools.tool.approval
    def close(account: Annotated[str, AfterValidator(lambda _: object())]):
        return "closed"

    call = dispatch_pending(tools, "close", {"account": "a1"})
    assert (call.arguments, approve_call(tools, call).text) == ({"account": "a1"}, "closed")


def test_mutating_displayed_arguments_does_not_affect_execution(tools):
    tools.register(lambda n: n, name="pay", kind="approval")
    call = dispatch_pending(tools, "pay", {"n": 1})
    call.arguments["n"] = 999
    assert approve_call(tools, call).value == 1
