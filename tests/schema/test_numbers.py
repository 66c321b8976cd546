"""Numbers reach the function identically through every entry point: text, parsed input, `call` and approval."""

import json
from decimal import Decimal
from typing import Annotated, Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from tests.payloads import make_call_block, make_response
from toolwire import Approve, InvalidArguments, ToolRegistry

LONG = "12345678901234567890.12"
PI = "3.14159265358979323846"


class Line(BaseModel):
    price: Decimal
    weight: float = 1.0


def format_order(
    amount: Decimal,
    count: int,
    ratio: Annotated[float, Field(le=2**53)] = 0.5,
    lines: list[Line] | None = None,
    fees: dict[str, Decimal] | None = None,
    meta: dict[str, Any] | None = None,
):
    return repr((amount, count, ratio, lines, fees, meta))


def create_order_registry(**options):
    tools = ToolRegistry(**options)
    tools.register(format_order, name="order")
    tools.register(format_order, name="approved", kind="approval")
    return tools


EXACT, LENIENT = create_order_registry(repair=False), create_order_registry()


def dispatch_text(tools, text):
    return tools.dispatch("openai", make_call_block("order", text)).value


def dispatch_parsed(tools, arguments):
    return tools.dispatch_all("anthropic", make_response(("order", arguments), provider="anthropic")).results[0].value


def call_directly(tools, arguments):
    try:
        return tools.call("order", arguments)
    except InvalidArguments:
        return None


def dispatch_and_approve(tools, text):
    turn = tools.dispatch_all("openai", make_response(("approved", text)))
    for call in turn.pending:
        turn = tools.settle(call.id, Approve())
    return turn.results[0].value


EDGES = [2**53 - 1, 2**53, 2**53 + 1, 2**63, 2**64 + 1, -(2**63) - 1, 10**30 + 1, 2.0**53, 5.0, -0.0, 1e22, 1e308]
NUMBERS = st.sampled_from(EDGES) | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
DECIMALS = NUMBERS | st.decimals(allow_nan=False, allow_infinity=False).map(str)
ARGUMENTS = st.fixed_dictionaries(
    {"amount": DECIMALS, "count": st.integers() | NUMBERS},
    optional={
        "ratio": NUMBERS,
        "lines": st.lists(st.fixed_dictionaries({"price": DECIMALS}, optional={"weight": NUMBERS}), max_size=2),
        "fees": st.dictionaries(st.sampled_from("ab"), DECIMALS),
        "meta": st.dictionaries(st.sampled_from("ab"), DECIMALS | st.lists(NUMBERS, max_size=2)),
    },
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(ARGUMENTS)
def test_entry_points_agree_on_numbers(arguments):
    text = json.dumps(arguments)
    actual = dispatch_text(EXACT, text)
    assert [call_directly(EXACT, arguments), dispatch_and_approve(EXACT, text)] == [actual] * 2
    amounts = [
        arguments["amount"],
        *arguments.get("fees", {}).values(),
        *(line["price"] for line in arguments.get("lines", ())),
    ]
    floats = [Decimal(repr(amount)).normalize() for amount in amounts if type(amount) is float]
    can_be_rounded = any(len(amount.as_tuple().digits) > 15 or abs(amount) >= 2**53 for amount in floats)
    assert dispatch_parsed(EXACT, arguments) == (None if can_be_rounded else actual)
    count = arguments["count"]
    is_an_exact_integer = type(count) is int or (count.is_integer() and abs(count) < 2**53)
    assert (actual is not None) == (is_an_exact_integer and arguments.get("ratio", 0) <= 2**53)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.from_regex(r"-?[1-9][0-9]{0,14}\.[0-9]{0,25}[1-9]", fullmatch=True))
def test_long_number_is_exact_only_for_decimal(number):
    text = '{"amount":N,"count":1,"ratio":N,"lines":[{"price":N,"weight":N}],"fees":{"a":N},"meta":{"a":[N]}}'
    text = text.replace("N", number)
    exact, rounded = Decimal(number), float(number)
    arguments = {"amount": exact, "count": 1, "ratio": rounded, "lines": [Line(price=exact, weight=rounded)]}
    arguments |= {"fees": {"a": exact}, "meta": {"a": [rounded]}}
    assert [dispatch_text(EXACT, text), dispatch_and_approve(EXACT, text), call_directly(EXACT, arguments)] == [
        format_order(**arguments)
    ] * 3


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"amount":N,"count":1,"fees":{"a":N}}\n```',
        json.dumps('{"amount":N,"count":1,"fees":{"a":N}}'),
        "{'amount': N, 'count': 1, 'fees': {'a': N}}",
        '{}{"amount":N,"count":1,"fees":{"a":N}}',
        '{"amount":N,"count":"1","fees":[{"key":"a","value":N}]}',
        '{"amount":N,"count":1,"fees":"{\\"a\\":N}"}',
    ],
)
def test_decimal_is_exact_after_each_repair(text):
    assert dispatch_text(LENIENT, text.replace("N", LONG)) == format_order(Decimal(LONG), 1, fees={"a": Decimal(LONG)})


def test_decimal_below_float_range_is_exact():
    assert dispatch_text(EXACT, '{"amount":1e-400,"count":1}') == format_order(Decimal("1e-400"), 1)


def test_decimal_parsed_by_sdk_with_too_many_digits_asks_for_string():
    arguments = {"amount": 19.99, "count": 1, "ratio": float(PI), "lines": [{"price": float(PI)}]}
    (result,) = LENIENT.dispatch_all("anthropic", make_response(("order", arguments), provider="anthropic")).results
    assert result.text == "Invalid arguments: lines[0].price: has too many digits for a number; send it as a string"


@pytest.mark.parametrize("strict", [False, True])
def test_export_asks_for_decimal_string_where_sdk_parses_arguments(strict):
    tools = ToolRegistry()

    @tools.tool
    def pay(amount: Annotated[Decimal, Field(ge=0, description="In euros.")], lines: list[Line], tip: Decimal | float):
        """Pay."""

    schema = tools.export("anthropic", strict=strict)[0]["input_schema"]
    assert schema["properties"]["amount"] == {
        "type": "string",
        "description": "In euros. (a decimal number, minimum: 0.0)",
    }
    assert [node["type"] for node in schema["$defs"]["Line"]["properties"].values()] == ["string", "number"]
    assert "anyOf" in schema["properties"]["tip"]
    assert "anyOf" in tools.export("openai", strict=strict)[0]["function"]["parameters"]["properties"]["amount"]


@pytest.mark.parametrize("comma", ["", ","])
def test_decimal_is_exact_through_call_tool(comma):
    text = f'{{"name":"order","arguments":{{"amount":{LONG},"count":1,"meta":{{"pi":{PI}}}{comma}}}}}'
    result = create_order_registry(defer_loading=True).dispatch("openai", make_call_block("call_tool", text))
    assert result.value == format_order(Decimal(LONG), 1, meta={"pi": float(PI)})


@pytest.mark.parametrize("validator", [AfterValidator, BeforeValidator])
@pytest.mark.parametrize(
    ("arguments", "run_count"),
    [
        ({"a": 1}, 1),
        ({"a": 1.0}, 1),
        ({"a": "1"}, 1),
        ({"a": 1, "b": None}, 1),
        ({"a": 1, "b": "many"}, 0),
        ({"a": 1, "c": 1}, 0),
    ],
)
def test_user_validator_runs_once_after_schema_validation(validator, arguments, run_count):
    tools, seen = ToolRegistry(), []

    @tools.tool
    def f(a: Annotated[int, validator(lambda value: seen.append(value) or value)], b: int = 0):
        return a

    tools.dispatch("openai", make_call_block("f", arguments))
    assert repr(seen) == repr([1] * run_count)
