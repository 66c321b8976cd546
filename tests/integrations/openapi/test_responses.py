"""Response headers, numbers and result schemas."""

import json
from decimal import Decimal

import httpx2
import pytest

from tests.integrations.openapi.specs import INTEGER, STRING, MockApi, make_body, make_object, make_ref, make_spec
from toolwire import Approve, testing

LINK = '</things?page=2>; rel="next"'
DECLARED = {"200": {"headers": {"X-Total": {}, "Set-Cookie": {}}} | make_body({"type": "array", "items": INTEGER})}


@pytest.mark.parametrize(
    ("responses", "body", "headers", "expected"),
    [
        ({}, [1], {"Server": "test"}, [1]),
        ({}, [1], {"Link": LINK}, {"response_headers": {"link": LINK}, "body": [1]}),
        ({}, {"id": 7}, {"Location": "/jobs/7"}, {"response_headers": {"location": "/jobs/7"}, "id": 7}),
        (DECLARED, [1], {"X-Total": "9", "Set-Cookie": "a=1"}, {"response_headers": {"x-total": "9"}, "body": [1]}),
        (
            {},
            {"response_headers": 1},
            {"Link": LINK},
            {"response_headers": {"link": LINK}, "body": {"response_headers": 1}},
        ),
        (DECLARED, [1], {}, {"response_headers": {}, "body": [1]}),
    ],
)
def test_response_headers_reach_model_and_leave_value_equal(responses, body, headers, expected):
    api = MockApi(make_spec(responses=responses), lambda request: httpx2.Response(200, json=body, headers=headers))
    result = api.call()
    assert (json.loads(result.text), result.value) == (expected, body)


def test_approved_write_reports_location():
    response = httpx2.Response(202, json={"state": "queued"}, headers={"Location": "/jobs/7"})
    tools = MockApi(make_spec(method="post"), lambda request: response, approval=True).tools
    (call,) = tools.dispatch_all("openai", testing.response("openai", ("op", {}))).pending
    (result,) = tools.settle(call.id, Approve()).results
    assert (result.value, "/jobs/7" in result.text) == ({"state": "queued"}, True)


def test_link_header_is_redacted_and_survives_truncation():
    response = httpx2.Response(200, json=["x" * 100] * 5000, headers={"Link": "</things?page=2&code=T0ken>"})
    result = MockApi(make_spec(), lambda request: response, params={"code": "T0ken"}).call()
    assert "page=2&code=[redacted]" in result.text
    assert (len(result.text) < 500_000, result.value.headers) == (True, {"link": "</things?page=2&code=[redacted]>"})


@pytest.mark.parametrize(("status", "expected"), [(204, '{"status":204,"x-total":"9"}'), (429, "(X-Total: 9)")])
def test_declared_header_is_reported_without_content(status, expected):
    api = MockApi(make_spec(responses=DECLARED), lambda request: httpx2.Response(status, headers={"X-Total": "9"}))
    assert expected in api.call().text


def test_response_number_keeps_every_digit():
    response = httpx2.Response(200, text="[12345678901234567.89,0.5]", headers={"Content-Type": "application/json"})
    result = MockApi(make_spec(), lambda request: response).call()
    assert (result.value, result.text) == ([Decimal("12345678901234567.89"), 0.5], '["12345678901234567.89",0.5]')


def test_result_schema_describes_formatted_result():
    def get_schema(responses):
        user = make_object(id=INTEGER | {"readOnly": True}, password=STRING | {"writeOnly": True})
        return MockApi(make_spec(schemas={"User": user}, responses=responses)).tools["op"].get_result_schema()

    assert get_schema({"201": make_body(make_ref("User")), "404": make_body(STRING)})["properties"] == {"id": INTEGER}
    assert get_schema(DECLARED)["properties"]["body"] == {"type": "array", "items": INTEGER}
    assert get_schema({"200": make_body(make_ref("Missing"))}) is None
