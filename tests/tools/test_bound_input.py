import asyncio
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr, model_validator

from toolwire import (
    Answer,
    Approve,
    Context,
    DefinitionError,
    InvalidArguments,
    NotRunnable,
    ToolError,
    ToolRegistry,
)

TENANT = {"tenant": lambda ctx: ctx.value}
OPEN_SCHEMA = {
    "type": "object",
    "properties": {"amount": {"type": "integer"}, "tenant": {"type": "string"}},
    "required": ["amount", "tenant"],
}


class Payment(BaseModel):
    amount: int
    tenant: str


def pay(amount: int, tenant: str):
    """Pay an invoice."""
    return f"{tenant}:{amount}"


DEFINITIONS = {
    "function": {"execute": pay},
    "model": {"input_schema": Payment, "execute": lambda payment: pay(payment.amount, payment.tenant)},
    "open schema": {"input_schema": OPEN_SCHEMA, "execute": lambda arguments: pay(**arguments)},
    "allOf": {
        "input_schema": {"type": "object", "allOf": [{"$ref": "#/$defs/Payment"}], "$defs": {"Payment": OPEN_SCHEMA}},
        "execute": lambda arguments: pay(**arguments),
    },
}


@pytest.fixture(params=DEFINITIONS.values(), ids=DEFINITIONS)
def definition(request):
    return {"name": "pay", **request.param}


def create_response(name, arguments):
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}]}


def dispatch(tools, arguments, name="pay", **options):
    return tools.dispatch_all("openai", create_response(name, arguments), **options).results[0]


def test_bound_argument_is_hidden_and_filled(definition):
    tools = ToolRegistry()
    tools.tool(**definition, bound_arguments=TENANT)
    assert "tenant" not in json.dumps([tools.to_anthropic(), tools.to_openai(strict=True), tools.manifest()])
    assert dispatch(tools, {"amount": "5"}, context="acme").value == "acme:5"
    assert tools["pay"].replace(label="Pay").input_schema == tools["pay"].input_schema


def test_model_cannot_set_bound_argument(definition):
    tools = ToolRegistry()
    tools.tool(**definition, bound_arguments=TENANT)
    result = dispatch(tools, {"amount": 5, "tenant": "other"}, context="acme")
    assert (result.status, result.was_executed) == ("error", False)
    assert "tenant" in result.text
    with pytest.raises(InvalidArguments):
        tools.call("pay", {"amount": 5, "tenant": "other"}, context="acme")


def test_deferred_tool_and_program_use_bound_value():
    tools = ToolRegistry(defer_loading=True, code_mode=True)
    tools.register(pay, bound_arguments=TENANT)
    tools.to_openai()
    assert "tenant" not in dispatch(tools, {"query": "pay"}, "search_tools").text
    assert "acme:5" in dispatch(tools, {"code": "await pay(amount=5)"}, "run_code", context="acme").text
    result = dispatch(tools, {"code": "await pay(**{'amount': 5, 'tenant': 'other'})"}, "run_code", context="acme")
    assert "other:5" not in result.text
    assert result.status == "error"


def test_guard_when_and_approver_receive_bound_value():
    seen = []
    tools = ToolRegistry()

    async def get_tenant(ctx: Context[str]):
        return ctx.value

    tools.tool.approval(
        pay,
        bound_arguments={"tenant": get_tenant},
        guard=lambda execution: seen.append(execution.input["tenant"]),
        when=lambda arguments: seen.append(arguments["tenant"]),
        approver=lambda call, by: seen.append(call.arguments["tenant"]),
    )
    dispatch(tools, {"amount": 5}, context="sync")
    asyncio.run(tools.adispatch_all("openai", create_response("pay", {"amount": 5}), context="async"))
    assert seen == ["sync"] * 3 + ["async"] * 3


def test_value_is_fixed_across_registries_and_edits(definition, tmp_path):
    first, second = (ToolRegistry(store=f"sqlite:///{tmp_path}/calls.db") for _ in range(2))
    for tools in (first, second):
        tools.tool.approval(**definition, bound_arguments=TENANT, editable=True)
    calls = [dispatch(first, {"amount": 5}, context="acme").pending for _ in range(3)]
    assert calls[0].arguments == {"amount": 5, "tenant": "acme"}
    assert second.settle(calls[0].id, Approve(), context="other").results[0].value == "acme:5"
    with pytest.raises(InvalidArguments, match="tenant: the application sets it"):
        second.settle(calls[1].id, Approve({"amount": 6, "tenant": "other"}))
    for call, edit in zip(calls[1:], [{"amount": 6, "tenant": "acme"}, {"amount": 6}], strict=True):
        result = second.settle(call.id, Approve(edit)).results[0]
        assert result.value == "acme:6"
        assert 'to {"amount":6} before' in result.text


def test_changed_bound_names_make_call_unrunnable():
    tools = ToolRegistry()
    tools.tool.approval(pay, bound_arguments=TENANT)
    call = dispatch(tools, {"amount": 5}, context="acme").pending
    tools.register(tools["pay"], bound_arguments={}, replace=True)
    with pytest.raises(NotRunnable, match="bound_arguments"):
        tools.settle(call.id, Approve())


def test_later_step_has_same_value():
    def start(tenant: str, ctx: Context):
        return ctx.suspend_for_input("Continue?")

    tools = ToolRegistry()
    tools.register(start, bound_arguments=TENANT, on_resume=lambda resumption: resumption.input["tenant"])
    call = dispatch(tools, {}, "start", context="acme").pending
    assert tools.settle(call.id, Answer("yes"), context="other").results[0].value == "acme"


def pay_with_secret(amount: int, tenant: SecretStr):
    return f"{tenant.get_secret_value()}:{amount}"


@pytest.mark.parametrize(
    ("options", "wrap"),
    [*((options, SecretStr) for options in DEFINITIONS.values()), ({"execute": pay_with_secret}, str)],
)
def test_secret_is_masked_never_stored_and_recomputed(options, wrap, tmp_path):
    tokens = {"ada": "token-one"}
    tools = ToolRegistry(store=f"sqlite:///{tmp_path}/calls.db")
    tools.tool.approval(
        name="pay",
        **options,
        bound_arguments={"tenant": lambda ctx: wrap(tokens[ctx.owner])},
        approver=lambda call, by: by == "bob",
        editable=True,
        format_result=len,
    )
    call = dispatch(tools, {"amount": 5}, owner="ada").pending
    assert call.arguments == {"amount": 5, "tenant": "**********"}
    tokens.clear()
    with pytest.raises(NotRunnable, match="KeyError"):
        tools.settle(call.id, Approve(), by="bob")
    tokens["ada"] = "token-two"
    turn = asyncio.run(tools.asettle(call.id, Approve(call.arguments | {"amount": 6}), by="bob"))
    assert turn.results[0].value == "token-two:6"
    assert b"token-" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


def test_secret_is_wrapped_for_hooks_and_redacted_from_errors():
    def send(arguments):
        raise ToolError(f"{arguments['tenant']} was rejected")

    tools = ToolRegistry()
    tools.tool.approval(
        execute=send, input_schema=OPEN_SCHEMA, bound_arguments={"tenant": SecretStr("token")}, approval_description=str
    )
    call = dispatch(tools, {"amount": 5}, "send").pending
    assert "token" not in call.display.description
    assert tools.settle(call.id, Approve()).results[0].text == "********** was rejected"


def test_remembered_arguments_include_bound_value():
    tools = ToolRegistry()
    tools.tool.approval(pay, bound_arguments=TENANT)
    call = dispatch(tools, {"amount": 5}, context="acme", conversation_id="chat").pending
    tools.settle(call.id, Approve(remember="arguments"))
    assert dispatch(tools, {"amount": 5}, context="acme", conversation_id="chat").status == "ok"
    assert dispatch(tools, {"amount": 5}, context="other", conversation_id="chat").status == "pending"


def test_nested_field_is_bound_only_at_its_path():
    class Filter(BaseModel):
        tenant: str
        limit: int = 10

    def find(where: Filter | None = None, other: Filter | None = None):
        return [where.tenant, where.limit, other and other.tenant]

    tools = ToolRegistry()
    tools.register(find, bound_arguments={"where.tenant": "acme"})
    assert dispatch(tools, {}, "find").value == dispatch(tools, {"where": None}, "find").value == ["acme", 10, None]
    assert tools.call("find", {"where": {"limit": 2}, "other": {"tenant": "b"}}) == ["acme", 2, "b"]
    assert dispatch(tools, {"where": {"tenant": "other"}}, "find").status == "error"


def test_values_are_converted_and_validated_together():
    class Booking(BaseModel):
        account: UUID
        day: date
        price: Decimal

        @model_validator(mode="after")
        def check_price(self):
            if self.price > 100:
                raise ValueError("the price is too high")
            return self

    tools = ToolRegistry()
    tools.register(lambda booking: booking, name="book", input_schema=Booking, bound_arguments={"account": UUID(int=1)})
    booking = tools.call("book", {"day": date(2030, 1, 2), "price": Decimal("1.10")})
    assert (booking.account, booking.day, str(booking.price)) == (UUID(int=1), date(2030, 1, 2), "1.10")
    result = dispatch(tools, {"day": "2030-01-02", "price": 101.5}, "book")
    assert result.text == "Invalid arguments: the price is too high"


def test_invalid_bound_value_is_an_internal_error():
    tools = ToolRegistry()
    tools.register(pay, bound_arguments={"amount": SecretStr("token")})
    result = dispatch(tools, {"tenant": "acme"})
    assert result.text == "The tool failed with an internal error."
    assert str(result.error) == "The bound value of 'amount' is not valid for that argument."


@pytest.mark.parametrize("bound_arguments", [{"tennant": 1}, {"tenant.id": 1}, {"tenant": lambda: 1}, ["tenant"]])
def test_invalid_definition_is_rejected(bound_arguments):
    with pytest.raises(DefinitionError):
        ToolRegistry().register(pay, bound_arguments=bound_arguments)


def test_rule_on_whole_object_does_not_quote_secret():
    tools = ToolRegistry()
    schema = OPEN_SCHEMA | {"not": {"required": ["tenant", "note"]}}
    tools.register(len, name="pay", input_schema=schema, bound_arguments={"tenant": SecretStr("token")})
    assert dispatch(tools, {"amount": 5, "note": ""}).text == "Invalid arguments: this value is not allowed"


def test_alias_of_bound_argument_is_rejected_in_open_model():
    class Account(BaseModel, extra="allow", populate_by_name=True):
        tenant: str = Field(alias="tenantId")

    tools = ToolRegistry()
    tools.register(
        lambda account: account.model_dump(), name="pay", input_schema=Account, bound_arguments={"tenantId": "a"}
    )
    assert dispatch(tools, {"note": 1}).value == {"tenant": "a", "note": 1}
    assert dispatch(tools, {"tenant": "other"}).status == "error"


class Login(BaseModel, frozen=True):
    token: str = Field(alias="apiToken")


@dataclass(frozen=True, slots=True)
class SlottedLogin:
    token: str


def read_model(login: Login) -> str:
    return login.token


def read_dataclass(login: SlottedLogin) -> str:
    return login.token


def read_alias(token: Annotated[str, Field(alias="apiToken")]) -> str:
    return token


@pytest.mark.parametrize(
    ("function", "name", "options"),
    [
        (read_model, "login.apiToken", {}),
        (read_model, "apiToken", {"input_schema": Login}),
        (read_dataclass, "login.token", {}),
        (read_alias, "apiToken", {}),
    ],
)
def test_bound_secret_in_field_or_alias_stays_wrapped_for_hooks(function, name, options):
    tools, inputs = ToolRegistry(), []
    options |= {"bound_arguments": {name: SecretStr("example-token")}, "guard": lambda run: inputs.append(run.input)}
    tools.register(function, name="read", **options)
    assert tools.call("read", {"login": {}} if "." in name else {}) == "example-token"
    assert "SecretStr" in repr(inputs)
    assert "example-token" not in repr(inputs)
