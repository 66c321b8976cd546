"""Request injection, credential redaction and redirects."""

import html
import logging
import traceback
from base64 import b64encode
from urllib.parse import quote_plus

import httpx2
import pytest
from pydantic import SecretStr

from tests.integrations.openapi.specs import MockApi, make_document, make_parameter, make_spec
from toolwire import DefinitionError

SECRET = "s3cr3t/T0ken+value"
SCHEMES = {
    "header": {"type": "apiKey", "in": "header", "name": "X-Api-Key"},
    "query": {"type": "apiKey", "in": "query", "name": "apikey"},
}
SECURED = make_spec() | {"components": {"securitySchemes": SCHEMES}}

USERS = make_document(
    {
        "/users/{id}": {"get": {"operationId": "op"}},
        "/users/{id}/admin": {"get": {"operationId": "admin"}},
        "/users/{id}/keys/{name}.pem": {"get": {"operationId": "key"}},
    }
)


@pytest.mark.parametrize(
    "value", ["", ".", "..", "../admin", "a/../b", "1/admin", "1\\admin", "1//Admin/", "1/keys/a.pem", "\ud800"]
)
@pytest.mark.parametrize("option", ["allow_slashes", "unescaped_slashes"])
def test_path_traversal_value_is_not_sent(value, option):
    api = MockApi(USERS, only=["op"], **{option: True})
    assert api.call({"id": value}).status == "error"
    assert api.requests == []


@pytest.mark.parametrize("value", ["@other.test", "a?b=1", "a#b", "%2e%2e", "a\r\nb", "..;", ":8080"])
def test_path_value_is_percent_encoded(value):
    url = MockApi(make_spec("/{id}/x"), base_url="https://api.test").capture_request({"id": value}).url
    assert (url.netloc, url.path, url.query) == (b"api.test", f"/{value}/x", b"")


def test_path_slash_is_rejected_unless_allowed_for_parameter():
    arguments = {"id": "group/project"}
    for options in ({}, {"allow_slashes": False}, {"allow_slashes": ["name"]}):
        assert "can't hold a slash" in MockApi(USERS, **options).call(arguments).text
    for options in ({"allow_slashes": True}, {"allow_slashes": ["id"]}):
        assert MockApi(USERS, **options).capture_request(arguments).url.raw_path == b"/v1/users/group%2Fproject"
    assert MockApi(USERS, unescaped_slashes="id").capture_request(arguments).url.raw_path == b"/v1/users/group/project"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"schema": {"pattern": "^[^/]+/[^/]+$"}}, b"/v1/a%2Fb"),
        ({"schema": {"enum": ["a/b"]}}, b"/v1/a%2Fb"),
        ({"x-multi-segment": True}, b"/v1/a/b"),
        ({"allowReserved": True}, b"/v1/a/b"),
        ({"schema": {"pattern": "[^/]+"}}, None),
    ],
)
def test_path_slash_is_allowed_by_spec(fields, expected):
    api = MockApi(make_spec("/{id}", parameters=[make_parameter("id", "path") | fields]))
    api.call({"id": "a/b"})
    assert [request.url.raw_path for request in api.requests] == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("own_path", "other_path", "value", "is_sent"),
    [
        ("/items/{id}", "/items/all", "all", False),
        ("/items/{id}", "/items/all/", "ALL", False),
        ("/items/{id}", "/items/all", "ally", True),
        ("/items/{id}", "/items/{id}:purge", "7:purge", False),
        ("/items/{id}:purge", "/items/{id}", "7", True),
        ("/items/{id}", "/items/{name}{format}", "77", True),
        ("/items/{id}", "/{kind}/{name}", "7", True),
        ("/items/{id}", "/items/{name}#variant", "7", True),
        ("/{id}/me", "/books/{name}", "books", False),
        ("/v1/{+id}", "/v1/{+name}:cancel", "a/b:cancel", False),
        ("/v1/{+id}/logs", "/v1/{+name}", "a/b", True),
    ],
)
def test_path_value_that_fits_another_route_is_rejected(own_path, other_path, value, is_sent):
    api = MockApi(make_document({own_path: {"delete": {"operationId": "op"}}, other_path: {"post": {}}}), only=["op"])
    assert ("another operation" in api.call({"id": value}).text, len(api.requests)) == (not is_sent, is_sent)


def test_percent_encoded_route_is_compared_after_decoding():
    operations = {"/a%20b/{id}": {"delete": {"operationId": "op"}}, "/a%20b/%24batch": {"post": {}}}
    api = MockApi(make_document(operations))
    assert "another operation" in api.call({"id": "$batch"}).text
    assert api.capture_request({"id": "7"}).url.raw_path == b"/v1/a%20b/7"


def test_greedy_path_parameter_keeps_slashes():
    api = MockApi(make_spec("/{+id}"), base_url="https://api.test")
    assert str(api.capture_request({"id": "//other.test/a?b"}).url) == "https://api.test/other.test/a%3Fb"
    assert api.call({"id": "a/../b"}).status == "error"


@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "a\n", "\0", "é"])
def test_header_value_must_be_single_line_ascii(value):
    api = MockApi(make_spec(parameters=[make_parameter("X-Note", "header")]))
    assert "one line of ASCII" in api.call({"X-Note": value}).text
    assert api.requests == []


def test_schema_omits_credentials_and_application_parameters():
    parameters = [
        make_parameter(name, "header") for name in ("Authorization", "Host", "My-Api-Key", "x-tenant", "X-Own")
    ]
    parameters += [make_parameter(name) for name in ("pass", "access_token", "version", "page_token")]
    schemes = {"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "pass"}}}
    spec = make_document({"/": {"get": {"operationId": "op", "parameters": parameters}}}, components=schemes)
    api = MockApi(spec, headers={"X-Tenant": "acme"}, params={"version": "2"}, client={"headers": {"X-Own": "1"}})
    assert list(api.schema["properties"]) == ["page_token"]
    assert api.call({"Authorization": "x"}).status == "error"
    request = api.capture_request({"page_token": "p"})
    assert (request.url.query, request.headers["x-tenant"]) == (b"version=2&page_token=p", "acme")


def test_callable_credentials_override_arguments():
    spec = make_spec(
        parameters=[make_parameter("X-User", "header"), make_parameter("user"), make_parameter("sid", "cookie")]
    )
    api = MockApi(spec, headers=lambda _: {"x-user": "ana", "Cookie": "sid=1"}, params=lambda _: {"user": "ana"})
    request = api.capture_request({"X-User": "root", "user": "root", "sid": "2"})
    assert (request.headers["x-user"], request.url.query, request.headers["cookie"]) == ("ana", b"user=ana", "sid=1")


@pytest.mark.parametrize("name", ["api_key", "tenant", "method"])
def test_exploded_object_cannot_set_reserved_parameter(name):
    api = MockApi(make_spec("/?method=get", parameters=[make_parameter("filter", schema={})]), params={"tenant": "a"})
    assert "can't set" in api.call({"filter": {name: "x"}}).text
    assert api.requests == []


def add_query_key(request):
    request.url = request.url.copy_add_param("apikey", SECRET)
    return request


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"Authorization": f"Bearer {SECRET}"}},
        {"headers": {"Authorization": f'Token token="{SECRET}"'}},
        {"headers": lambda context: {"X-Api-Key": SECRET}},
        {"headers": {"X-Undeclared": SecretStr(SECRET)}},
        {"params": lambda context: {"undeclared": SecretStr(SECRET)}},
        {"headers": {"Cookie": f"a=1; sid={SECRET}"}},
        {"params": {"apikey": SECRET}},
        {"client": {"auth": ("ana", SECRET)}},
        {"client": {"auth": add_query_key}},
        {"client": {"params": {"apikey": SECRET}}},
        {"base_url": "https://ana:s3cr3t%2FT0ken+value@api.test"},
    ],
)
def test_credential_is_redacted_from_results_and_logs(options, status, caplog):
    def handle_request(request):
        echoed = {
            "url": request.url.raw_path.decode(),
            "headers": dict(request.headers),
            "detail": f"Bad token {SECRET}.",
            "escaped": [html.escape(SECRET).replace("/", "&#x2F;"), quote_plus(quote_plus(SECRET))],
        }
        return httpx2.Response(status, json=echoed)

    caplog.set_level(logging.DEBUG)
    result = MockApi(SECURED, handle_request, **options).call()
    assert "Bad token [redacted]." in result.text
    assert "HTTP Request: GET" in caplog.text
    for output in (result.text, repr(result.value), caplog.text):
        assert "T0ken" not in output
        assert b64encode(f"ana:{SECRET}".encode()).decode() not in output


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"X-Shop": "T0ken5f4dcc3b5aa765"}},
        {"server_variables": {"token": "T0ken5f4dcc3b5aa765"}},
        {"base_url": "https://api.test/bot1:T0ken5f4dcc3b5aa765"},
    ],
)
def test_credential_in_custom_header_or_server_variable_is_redacted(options, caplog):
    caplog.set_level(logging.DEBUG)
    spec = make_spec(servers=[{"url": "https://api.test/bot{token}", "variables": {"token": {"default": "none"}}}])
    result = MockApi(spec, lambda request: httpx2.Response(401, text="Bad: T0ken5f4dcc3b5aa765"), **options).call()
    assert result.text.endswith("Bad: [redacted]")
    assert "T0ken" not in caplog.text


def test_credential_is_redacted_in_escaped_json_and_files():
    headers = {"X-Key": SecretStr('T0ken+"value"')}
    escaped = httpx2.Response(200, text=r'["T0ken\u002b\"value\""]', headers={"Content-Type": "application/json"})
    assert MockApi(make_spec(), lambda request: escaped, headers=headers).call().value == ["[redacted]"]
    file = httpx2.Response(200, content=b'\xffT0ken+"value"', headers={"Content-Type": "application/zip"})
    assert MockApi(make_spec(), lambda request: file, headers=headers).call().value.data == b"\xff[redacted]"


def test_configured_value_is_redacted_in_errors_and_urls_but_not_in_data():
    options = {"params": {"class": "economy", "sort_key": "name"}, "headers": {"X-Tenant": "acme-production-2024"}}
    body = {"name": "economy", "tenant": "acme-production-2024", "next": "/things?page=2&class=economy"}
    result = MockApi(make_spec(), lambda request: httpx2.Response(200, json=body), **options).call()
    assert result.value == body | {"next": "/things?page=2&class=[redacted]"}
    error = MockApi(make_spec(), lambda request: httpx2.Response(400, json=body), **options).call()
    assert error.text.count("[redacted]") == 4


def test_numeric_credential_is_redacted_from_result():
    response = httpx2.Response(200, json=[8841207733519064, 7])
    api = MockApi(SECURED, lambda request: response, params={"apikey": "8841207733519064"})
    assert api.call().value == ["[redacted]", 7]


@pytest.mark.parametrize(
    ("root", "operation", "is_offered"),
    [
        ({}, {}, False),
        ({}, {"security": []}, True),
        ({"security": [{"admin": []}]}, {}, False),
        ({"security": [{"admin": []}]}, {"security": [{"other": []}]}, True),
    ],
)
def test_api_key_name_is_reserved_only_where_its_scheme_applies(root, operation, is_offered):
    components = {"securitySchemes": {"admin": {"type": "apiKey", "in": "query", "name": "key"}}}
    api = MockApi(make_spec(parameters=[make_parameter("key")], **operation) | root | {"components": components})
    assert ("key" in api.schema.get("properties", {})) == is_offered


def test_response_cookie_is_not_stored_and_configured_cookie_is_sent():
    response = httpx2.Response(204, headers={"Set-Cookie": "session=ana"})
    api = MockApi(make_spec(), lambda request: response, client={"cookies": {"theme": "dark"}})
    assert [api.capture_request().headers["Cookie"] for _ in range(2)] == ["theme=dark"] * 2
    assert dict(api.client.cookies) == {"theme": "dark"}


@pytest.mark.parametrize(
    ("server", "trusted_origins", "is_sent"),
    [("https://up.test", [], False), ("https://up.test", ["https://up.test"], True), ("https://api.test/v2", [], True)],
)
def test_operation_server_receives_credentials_only_if_trusted(server, trusted_origins, is_sent, caplog):
    client = {
        "auth": ("ana", "T0ken"),
        "headers": {"X-A": "T0ken"},
        "params": {"a": "T0ken"},
        "cookies": {"a": "T0ken"},
    }
    options = {"headers": {"X-B": "T0ken"}, "params": {"b": "T0ken"}, "trusted_origins": trusted_origins}
    request = MockApi(make_spec(servers=[{"url": server}]), client=client, **options).capture_request()
    assert f"{request.url} {request.headers.raw}".count("T0ken") == (5 if is_sent else 0)
    assert ("Authorization" in request.headers, "trusted_origins=" in caplog.text) == (is_sent, not is_sent)


def test_transport_error_omits_credential():
    def raise_read_error(request):
        raise httpx2.ReadError(f"lost {request.url}")

    result = MockApi(make_spec(method="post"), raise_read_error, params={"key": SECRET}).call()
    assert result.status == "unknown"
    assert "T0ken" not in result.text + "".join(traceback.format_exception(result.error))
    with pytest.raises(DefinitionError, match=r"^The header 'Authorization' must be one line of ASCII text\.$"):
        MockApi(make_spec(), headers={"Authorization": f"Bearer\n{SECRET}"})


@pytest.mark.parametrize("location", ["https://other.test/x", "http://api.test/x", "https://api.test:444/x"])
def test_cross_origin_redirect_is_not_followed(location):
    redirect = httpx2.Response(302, headers={"Location": location})
    api = MockApi(make_spec(), lambda request: redirect, headers={"X-Key": SECRET}, client={"follow_redirects": True})
    assert api.call().value == {"status": 302, "location": location}
    assert len(api.requests) == 1


@pytest.mark.parametrize(("code", "status", "request_count"), [(303, "ok", 1), (301, "error", 1), (307, "ok", 2)])
def test_redirected_write_is_repeated_only_for_307(code, status, request_count):
    def handle_request(request):
        return httpx2.Response(204 if request.url.path == "/new" else code, headers={"Location": "/new"})

    api = MockApi(make_spec(method="post"), handle_request)
    assert (api.call().status, len(api.requests)) == (status, request_count)


def test_https_upgrade_redirect_is_followed():
    def handle_request(request):
        if request.url.scheme == "http":
            return httpx2.Response(301, headers={"Location": str(request.url.copy_with(scheme="https"))})
        return httpx2.Response(200, text=request.headers["Authorization"])

    api = MockApi(
        make_spec(), handle_request, base_url="http://api.test", headers={"Authorization": f"Bearer {SECRET}"}
    )
    assert api.call().value == "[redacted]"


def test_redirect_loop_terminates():
    api = MockApi(make_spec(), lambda request: httpx2.Response(302, headers={"Location": "/again"}))
    assert api.call().value["status"] == 302
    assert len(api.requests) == 6


@pytest.mark.parametrize(
    ("method", "code", "status", "expected_message"),
    [
        ("post", 504, "unknown", "HTTP 504 Gateway Timeout: upstream"),
        ("post", 502, "unknown", "HTTP 502 Bad Gateway: upstream"),
        ("post", 503, "error", "HTTP 503 Service Unavailable: upstream"),
        ("post", 524, "unknown", "HTTP 524: upstream"),
        ("get", 504, "error", "HTTP 504 Gateway Timeout: upstream"),
    ],
)
def test_gateway_failure_is_unknown_only_for_writes(method, code, status, expected_message):
    result = MockApi(make_spec(method=method), lambda request: httpx2.Response(code, text="upstream")).call()
    assert (result.status, expected_message in result.text) == (status, True)


def test_oversized_write_response_reports_success():
    api = MockApi(make_spec(method="post"), lambda request: httpx2.Response(201, text="x" * 100), max_response_size=10)
    assert "succeeded" in api.call().value["note"]


@pytest.mark.parametrize(("base_url", "is_sent"), [("https://docs.test/v1", True), ("https://api.test", False)])
def test_spec_request_sends_credentials_only_to_api_origin(base_url, is_sent):
    options = {"base_url": base_url, "headers": {"X-Key": SECRET}, "client": {"auth": ("ana", SECRET)}}
    api = MockApi("https://docs.test/spec", lambda request: httpx2.Response(200, json=make_spec()), **options)
    assert ("x-key" in api.requests[0].headers, "authorization" in api.requests[0].headers) == (is_sent, is_sent)


def test_bound_secret_is_redacted_from_result_and_log(caplog):
    caplog.set_level(logging.INFO)
    api = MockApi(
        make_spec("/keys/{key}"),
        lambda request: httpx2.Response(200, json={"url": str(request.url)}),
        tool_options=lambda tool: {"bound_arguments": {"key": SecretStr("example+key")}},
    )
    assert api.call().value == {"url": "https://api.test/v1/keys/[redacted]"}
    assert "example" not in caplog.text


def test_origin_depends_on_settings_but_not_on_credentials():
    def get_origin(**options):
        return MockApi(SECURED, **options).tools["op"].origin

    assert get_origin(headers={"X-Tenant": "north"}) != get_origin(headers={"X-Tenant": "south"})
    assert get_origin(params={"tenant": "north"}) != get_origin(params={"tenant": "south"})
    assert get_origin(headers={"X-Api-Key": "first"}) == get_origin(headers={"X-Api-Key": "second"})
