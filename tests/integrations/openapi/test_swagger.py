"""Swagger 2 documents."""

import httpx2
import pytest

from tests.integrations.openapi.specs import INTEGER, STRING, MockApi, make_object

ARRAY = {"type": "array", "items": STRING}


def make_swagger(parameters, **fields):
    operation = {"operationId": "op", "parameters": parameters}
    operation["responses"] = {"200": {"schema": {"$ref": "#/definitions/Pet"}}}
    return {
        "swagger": "2.0",
        "host": "api.test",
        "basePath": "/v1",
        "paths": {"/pets": {"post": operation}},
        "definitions": {"Pet": make_object(["name"], name=STRING, age=INTEGER | {"x-nullable": True})},
        **fields,
    }


@pytest.mark.parametrize("location", ["query", "formData"])
@pytest.mark.parametrize(
    ("collection_format", "expected"),
    [(None, b"c=a,b"), ("ssv", b"c=a%20b"), ("tsv", b"c=a%09b"), ("pipes", b"c=a%7Cb"), ("multi", b"c=a&c=b")],
)
def test_array_follows_collection_format(location, collection_format, expected):
    parameter = {"name": "c", "in": location, "collectionFormat": collection_format, **ARRAY}
    request = MockApi(make_swagger([parameter])).capture_request({"c": ["a", "b"]})
    assert (request.url.query if location == "query" else request.content) == expected


@pytest.mark.parametrize(("collection_format", "expected"), [("pipes", ["a,b|c"]), ("multi", ["a,b", "c"])])
def test_inner_array_follows_its_own_collection_format(collection_format, expected):
    parameter = {"name": "c", "in": "query", "type": "array", "collectionFormat": collection_format, "items": ARRAY}
    request = MockApi(make_swagger([parameter])).capture_request({"c": [["a", "b"], ["c"]]})
    assert request.url.params.get_list("c") == expected


def test_referenced_body_parameter_is_json_body():
    body = {"name": "pet", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}}
    api = MockApi(make_swagger([{"$ref": "#/parameters/Pet"}]) | {"parameters": {"Pet": body}})
    request = api.capture_request({"name": "Rex", "age": None})
    assert (request.content, request.headers["Accept"]) == (b'{"name":"Rex","age":null}', "application/json")
    assert api.call({"age": 1}).status == "error"
    assert list(api.tools["op"].get_result_schema()["properties"]) == ["name", "age"]


def test_file_parameter_is_multipart_upload():
    api = MockApi(make_swagger([{"name": "photo", "in": "formData", "type": "file"}]))
    content = api.capture_request({"photo": "data:image/png;name=a.png;base64,AP8="}).content
    assert b'filename="a.png"\r\nContent-Type: image/png\r\n\r\n\x00\xff\r\n' in content


def test_security_definition_is_reserved():
    definitions = {"key": {"type": "apiKey", "in": "query", "name": "pass"}}
    parameters = [{"name": name, "in": "query", **STRING} for name in ("pass", "q")]
    assert list(MockApi(make_swagger(parameters, securityDefinitions=definitions)).schema["properties"]) == ["q"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"schemes": ["http", "https"]}, "https://api.test/v1/pets"),
        ({"schemes": ["ws", "http"], "basePath": None}, "http://api.test/pets"),
        ({"host": None}, "https://docs.test/v1/pets"),
    ],
)
def test_server_is_built_from_schemes_host_and_base_path(fields, expected):
    api = MockApi("https://docs.test/spec", lambda request: httpx2.Response(200, json=make_swagger([], **fields)))
    assert str(api.capture_request().url) == expected
