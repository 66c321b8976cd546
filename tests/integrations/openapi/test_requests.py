"""Request serialization: parameter styles, bodies and server URLs."""

import json
from email import message_from_bytes

import httpx2
import pytest

from tests.integrations.openapi.specs import (
    INTEGER,
    STRING,
    MockApi,
    make_body,
    make_document,
    make_object,
    make_parameter,
    make_ref,
    make_spec,
)
from toolwire import testing

FORM = "application/x-www-form-urlencoded"
PNG_URL = "data:image/png;name=a.png;base64,AP8="
COLORS = ("blue", ["blue", "black", "brown"], {"R": 100, "G": 200, "B": 150})
LIST = ["blue", "b,k"]
OBJECT = {"R": 1, "G": True}


@pytest.mark.parametrize(
    ("location", "style", "explode", "value", "expected"),
    [
        ("path", "simple", False, LIST, "blue,b%2Ck"),
        ("path", "simple", False, OBJECT, "R,1,G,true"),
        ("path", "simple", True, OBJECT, "R=1,G=true"),
        ("path", "label", False, LIST, ".blue,b%2Ck"),
        ("path", "label", True, OBJECT, ".R=1.G=true"),
        ("path", "matrix", False, LIST, ";c=blue,b%2Ck"),
        ("path", "matrix", True, LIST, ";c=blue;c=b%2Ck"),
        ("path", "matrix", True, OBJECT, ";R=1;G=true"),
        ("query", "form", False, LIST, "c=blue,b%2Ck"),
        ("query", "form", False, OBJECT, "c=R,1,G,true"),
        ("query", "form", True, LIST, "c=blue&c=b%2Ck"),
        ("query", "form", True, OBJECT, "R=1&G=true"),
        ("query", "form", True, "", "c="),
        ("query", "spaceDelimited", False, LIST, "c=blue%20b%2Ck"),
        ("query", "pipeDelimited", False, LIST, "c=blue%7Cb%2Ck"),
        ("query", "deepObject", True, {"a": {"b": [1]}, "n": None}, "c%5Ba%5D%5Bb%5D%5B0%5D=1"),
        ("header", "simple", False, [1, 2], "1,2"),
        ("header", "simple", True, OBJECT, "R=1,G=true"),
        ("cookie", "form", False, LIST, "c=blue,b%2Ck"),
        ("cookie", "form", True, "a=b; admin=1", "c=a=b%3B%20admin=1"),
    ],
)
def test_parameter_style_escapes_values(location, style, explode, value, expected):
    assert serialize_parameter(location, style, explode, value) == expected


@pytest.mark.parametrize(
    ("location", "style", "explode", "expected"),
    [
        ("path", "matrix", False, (";c=blue", ";c=blue,black,brown", ";c=R,100,G,200,B,150")),
        ("path", "matrix", True, (";c=blue", ";c=blue;c=black;c=brown", ";R=100;G=200;B=150")),
        ("path", "label", False, (".blue", ".blue,black,brown", ".R,100,G,200,B,150")),
        ("path", "label", True, (".blue", ".blue.black.brown", ".R=100.G=200.B=150")),
        ("path", "simple", False, ("blue", "blue,black,brown", "R,100,G,200,B,150")),
        ("path", "simple", True, ("blue", "blue,black,brown", "R=100,G=200,B=150")),
        ("header", "simple", False, ("blue", "blue,black,brown", "R,100,G,200,B,150")),
        ("header", "simple", True, ("blue", "blue,black,brown", "R=100,G=200,B=150")),
        ("query", "form", False, ("c=blue", "c=blue,black,brown", "c=R,100,G,200,B,150")),
        ("query", "form", True, ("c=blue", "c=blue&c=black&c=brown", "R=100&G=200&B=150")),
        ("query", "spaceDelimited", False, (None, "c=blue%20black%20brown", "c=R%20100%20G%20200%20B%20150")),
        ("query", "pipeDelimited", False, (None, "c=blue%7Cblack%7Cbrown", "c=R%7C100%7CG%7C200%7CB%7C150")),
        ("query", "deepObject", True, (None, None, "c%5BR%5D=100&c%5BG%5D=200&c%5BB%5D=150")),
        ("cookie", "cookie", True, ("c=blue", "c=blue; c=black; c=brown", "R=100; G=200; B=150")),
    ],
)
def test_parameter_style_matches_specification_table(location, style, explode, expected):
    """The results are those of OpenAPI 3.2's "Style Examples". None marks an undefined combination."""
    for value, text in zip(COLORS, expected, strict=True):
        assert text is None or serialize_parameter(location, style, explode, value) == text


@pytest.mark.parametrize(
    ("method", "fields", "value", "expected"),
    [
        ("delete", {"required": True}, [], None),
        ("get", {"required": True}, {"a": None}, None),
        ("delete", {}, [], None),
        ("get", {}, [], b""),
        ("get", {"required": True}, None, b"c="),
        ("get", {"style": "spaceDelimited"}, ["New York", "Paris"], None),
        ("get", {"style": "pipeDelimited"}, ["a|b"], None),
        ("get", {"style": "deepObject"}, {"a][b": 1}, None),
        ("get", {"in": "header"}, ["a,b"], None),
        ("get", {"allowReserved": True}, "a%2Fb/100%", b"c=a%2Fb/100%25"),
        ("get", {}, 1e-7, b"c=0.0000001"),
    ],
)
def test_parameter_value_is_sent_unchanged_or_rejected(method, fields, value, expected):
    api = MockApi(make_spec(method=method, parameters=[make_parameter("c", schema={}) | fields]))
    assert ("Nothing was sent" in api.call({"c": value}).text) == (expected is None)
    assert [request.url.query for request in api.requests] == ([] if expected is None else [expected])


def test_number_that_float_would_round_is_rejected():
    api = MockApi(make_spec(method="post", requestBody=make_body(make_object(n={"type": "number"}))))
    for text, status in (("1.000000000000000001", "error"), ("0.1234567890123456", "ok"), ("9" * 25, "ok")):
        response = testing.response("openai", ("op", f'{{"n":{text}}}'))
        assert api.tools.dispatch_all("openai", response).results[0].status == status
    assert [request.content for request in api.requests] == [b'{"n":0.1234567890123456}', b'{"n":%s}' % (b"9" * 25)]


def test_header_default_is_sent_unless_overridden():
    spec = make_spec(parameters=[make_parameter("Version", "header", STRING | {"default": "2022"}, required=True)])
    assert MockApi(spec).capture_request().headers["Version"] == "2022"
    assert MockApi(spec).capture_request({"Version": "2025"}).headers["Version"] == "2025"
    assert MockApi(spec, headers=lambda _: {"version": "2030"}).capture_request().headers["Version"] == "2030"


@pytest.mark.parametrize(
    ("media_type", "schema", "value", "expected"),
    [
        (FORM, make_object(a=STRING, b={}), {"a": "x&y", "b": [1, 2]}, b"a=x%26y&b=1&b=2"),
        ("application/json", make_object(a=STRING), {"a": "&"}, b"%7B%22a%22%3A%22%26%22%7D"),
        ("text/plain", STRING, "a=1&b=x y#", b"a=1&b=x%20y%23"),
    ],
)
def test_querystring_parameter_is_whole_query(media_type, schema, value, expected):
    parameter = {"name": "q", "in": "querystring", "content": {media_type: {"schema": schema}}}
    assert MockApi(make_spec(parameters=[parameter])).capture_request({"q": value}).url.query == expected


def test_additional_operation_sends_referenced_item_sequence():
    body = {"content": {"application/jsonl": {"$ref": "#/components/mediaTypes/Lines"}}}
    paths = {"/": {"additionalOperations": {"COPY": {"operationId": "op", "requestBody": body}}}}
    api = MockApi(make_document(paths, components={"mediaTypes": {"Lines": {"itemSchema": make_object(a=INTEGER)}}}))
    request = api.capture_request({"body": [{"a": 1}, {"a": 2}]})
    assert (request.method, request.content) == ("COPY", b'{"a":1}\n{"a":2}\n')


def serialize_parameter(location, style, explode, value):
    path = "/{c}" if location == "path" else "/"
    request = MockApi(
        make_spec(path, parameters=[make_parameter("c", location, {}, style=style, explode=explode)])
    ).capture_request({"c": value})
    locations = {
        "path": request.url.raw_path.decode().removeprefix("/v1/"),
        "query": request.url.query.decode(),
        "header": request.headers.get("c"),
        "cookie": request.headers.get("cookie"),
    }
    return locations[location]


def test_query_json_content_and_reserved_characters():
    filter_ = {"name": "filter", "in": "query", "content": {"application/json": {"schema": make_object(a=INTEGER)}}}
    api = MockApi(make_spec(parameters=[filter_, make_parameter("path", allowReserved=True)]))
    url = api.capture_request({"filter": {"a": 1}, "path": "a/b&c=#"}).url
    assert url.query == b"filter=%7B%22a%22%3A1%7D&path=a/b%26c%3D%23"


def test_whole_float_is_sent_as_integer():
    api = MockApi(make_spec("/{id}", parameters=[make_parameter("id", "path", INTEGER)]))
    assert api.capture_request({"id": 5.0}).url.path == "/v1/5"


def test_same_name_parameters_get_distinct_arguments():
    parameters = [
        make_parameter("id", "header"),
        make_parameter("id"),
        make_parameter("id", "path"),
        make_parameter("body"),
    ]
    api = MockApi(make_spec("/{id}", "post", parameters=parameters, requestBody=make_body(make_object(id=STRING))))
    request = api.capture_request({"id": "p", "id_query": "q", "id_header": "h", "body": "b", "body_": {"id": "j"}})
    assert (request.url.raw_path, request.headers["id"], request.content) == (b"/v1/p?id=q&body=b", "h", b'{"id":"j"}')


def test_operation_parameter_overrides_path_item_and_undeclared_is_string():
    item = {"parameters": [make_parameter("n"), make_parameter("stray", "path")]}
    item["get"] = {"operationId": "op", "parameters": [{"$ref": "#/components/parameters/N"}]}
    api = MockApi(make_document({"/{id}": item}, components={"parameters": {"N": make_parameter("n", schema=INTEGER)}}))
    assert api.schema["properties"] == {"id": STRING, "n": INTEGER}


def test_path_with_query_or_fragment_is_split():
    request = MockApi(make_spec("/rest?method=find&page={page}#variant")).capture_request({"page": "2"})
    assert str(request.url) == "https://api.test/v1/rest?method=find&page=2"


def test_optional_body_is_sent_only_if_given():
    api = MockApi(make_spec(method="post", requestBody=make_body(make_object(["a"], a=STRING), required=False)))
    assert (api.capture_request().content, api.capture_request({"body": {"a": "x"}}).content) == (b"", b'{"a":"x"}')
    assert (
        MockApi(make_spec(method="post", requestBody=make_body(make_object(a=STRING)))).capture_request().content
        == b"{}"
    )


def test_body_prefers_json_and_preserves_media_type():
    content = {
        "application/xml": {"schema": make_object(a=STRING)},
        "application/merge-patch+json": {"schema": make_object(a={})},
    }
    responses = {200: {"content": {"text/xml": {}, "application/hal+json": {}}}}
    request = MockApi(make_spec(method="patch", requestBody={"content": content}, responses=responses)).capture_request(
        {"a": None}
    )
    assert json.loads(request.content) == {"a": None}
    assert request.headers["content-type"] == "application/merge-patch+json"
    assert request.headers["accept"] == "application/hal+json"


def test_form_objects_follow_encoding():
    encoding = {"deep": {"style": "deepObject"}, "ids": {"explode": False}}
    form = make_body(make_object(deep={}, plain={}, ids={}), "application/x-www-form-urlencoded", encoding=encoding)
    request = MockApi(make_spec(method="post", requestBody=form)).capture_request(
        {"deep": {"a": 1}, "plain": {}, "ids": [1, 2]}
    )
    assert request.content == b"deep%5Ba%5D=1&plain=%7B%7D&ids=1,2"


def test_multipart_object_is_json_part():
    api = MockApi(
        make_spec(method="post", requestBody=make_body(make_object(meta=make_object(a=INTEGER)), "multipart/form-data"))
    )
    assert (
        b'name="meta"\r\nContent-Type: application/json\r\n\r\n{"a":1}\r\n'
        in api.capture_request({"meta": {"a": 1}}).content
    )


@pytest.mark.parametrize(
    ("encoding", "value", "expected"),
    [
        ({}, [{"a": 1}, [2]], b"f=%7B%22a%22%3A1%7D&f=%5B2%5D"),
        ({"contentType": "application/json"}, "id", b"f=%22id%22"),
        ({"contentType": "application/json"}, '{"a":1}', b"f=%7B%22a%22%3A1%7D"),
        ({"allowReserved": True}, {"a": "%2F/&"}, b"a=%2F/%26"),
        ({}, [], None),
    ],
)
def test_form_field_follows_encoding_object(encoding, value, expected):
    form = make_body(make_object(["f"], f={}), FORM, encoding={"f": encoding})
    api = MockApi(make_spec(method="post", requestBody=form))
    api.call({"f": value})
    assert [request.content for request in api.requests] == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("schema", "encoding", "value", "expected"),
    [
        ({}, {}, PNG_URL, [("f", "a.png", "image/png", b"\x00\xff")]),
        ({"type": "array"}, {}, [PNG_URL] * 2, [("f", "a.png", "image/png", b"\x00\xff")] * 2),
        (STRING, {"contentType": "image/*"}, PNG_URL, [("f", "a.png", "image/png", b"\x00\xff")]),
        ({}, {"contentType": "text/csv"}, "a,b", [("f", "f.csv", "text/csv", b"a,b")]),
        ({}, {}, "text", [("f", None, None, b"text")]),
        (STRING, {}, PNG_URL, [("f", None, None, PNG_URL.encode())]),
        (STRING | {"contentEncoding": "base64"}, {}, "AP8=", [("f", None, "application/octet-stream", b"AP8=")]),
        ({}, {"explode": False}, ["a b", "c"], [("f", None, None, b"a b,c")]),
        ({}, {"style": "deepObject"}, {'a"\r\n': 1}, [("f[a%22%0D%0A]", None, None, b"1")]),
        ({}, {"contentType": "text/xml"}, {"a": 1, "b": 2}, [("f", None, "text/xml", b"<f><a>1</a><b>2</b></f>")]),
    ],
)
def test_multipart_part_follows_schema_and_encoding(schema, encoding, value, expected):
    body = make_body(make_object(f=schema), "multipart/form-data", encoding={"f": encoding})
    request = MockApi(make_spec(method="post", requestBody=body)).capture_request({"f": value})
    message = message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.content)
    assert [
        (
            part.get_param("name", header="Content-Disposition"),
            part.get_filename(),
            part["Content-Type"],
            part.get_payload(decode=True),
        )
        for part in message.get_payload()
    ] == expected


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ({"xml": {"name": "b"}}, ["x"], "<r><a>x</a></r>"),
        ({"xml": {"name": "b", "wrapped": True}}, ["x"], "<r><b><b>x</b></b></r>"),
        ({"xml": {"nodeType": "element"}, "items": {"xml": {"name": "i"}}}, ["x"], "<r><a><i>x</i></a></r>"),
        ({"xml": {"nodeType": "attribute"}}, "x\n", '<r a="x&#10;" />'),
        ({"xml": {"nodeType": "attribute"}}, None, "<r />"),
        ({"xml": {"nodeType": "cdata"}}, "<\r", "<r>&lt;&#13;</r>"),
        ({"prefixItems": [{}, {"xml": {"nodeType": "text"}}]}, [1, "t", 2], "<r><a>1</a>t<a>2</a></r>"),
        ({"xml": {"prefix": "p", "namespace": "urn:p"}}, 1, '<r><p:a xmlns:p="urn:p">1</p:a></r>'),
        ({}, None, '<r><a xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:nil="true" /></r>'),
        ({}, "\x1b[31m", None),
    ],
)
def test_xml_node_follows_xml_object(schema, value, expected):
    body = make_body(make_object(a=schema) | {"xml": {"name": "r"}}, "application/xml")
    api = MockApi(make_spec(method="post", requestBody=body))
    api.call({"a": value})
    assert [request.content.decode() for request in api.requests] == ([expected] if expected else [])


def test_xml_body_follows_schema():
    tags = {"type": "array", "xml": {"wrapped": True}, "items": {"type": "string", "xml": {"name": "tag"}}}
    pet = make_object(id=INTEGER | {"xml": {"attribute": True}}, name=STRING, tags=tags, url={"type": "array"})
    spec = make_spec(method="put", schemas={"Pet": pet}, requestBody=make_body(make_ref("Pet"), "application/xml"))
    request = MockApi(spec).capture_request({"id": 1, "name": "<&>", "tags": ["a"], "url": ["u", "v"]})
    expected = '<Pet id="1"><name>&lt;&amp;&gt;</name><tags><tag>a</tag></tags><url>u</url><url>v</url></Pet>'
    assert request.content.decode() == expected


@pytest.mark.parametrize(
    ("media_type", "value", "sent_type", "content"),
    [
        ("text/csv", "a,é", "text/csv", "a,é".encode()),
        ("application/octet-stream", "data:image/png;base64,AP8=", "application/octet-stream", b"\x00\xff"),
        ("image/*", "data:image/png;base64,AP8=", "image/png", b"\x00\xff"),
    ],
)
def test_raw_body_content_and_media_type(media_type, value, sent_type, content):
    request = MockApi(make_spec(method="put", requestBody=make_body(STRING, media_type))).capture_request(
        {"body": value}
    )
    assert (request.headers["content-type"], request.content) == (sent_type, content)


REGIONAL = [
    {"url": "https://{region}.api.test:{port}/", "variables": {"region": {"default": "eu"}, "port": {"enum": [8]}}}
]


@pytest.mark.parametrize(
    ("servers", "options", "expected"),
    [
        (REGIONAL, {}, "https://eu.api.test:8/things"),
        (REGIONAL, {"server_variables": {"region": "us"}}, "https://us.api.test:8/things"),
        (REGIONAL, {"base_url": "http://other.test/a/?v=1"}, "http://other.test/a/things?v=1"),
        ([{"url": "http://api.test"}, {"url": "https://api.test"}], {}, "https://api.test/things"),
        ([{"url": "//api.test/v2"}], {}, "https://api.test/v2/things"),
        (["api.test/v2"], {}, "https://api.test/v2/things"),
        ([{"url": "/v3"}], {"client": {"base_url": "http://app.test"}}, "http://app.test/v3/things"),
        (REGIONAL, {"client": {"base_url": "http://app.test/x"}}, "http://app.test/x/things"),
    ],
)
def test_server_url_resolution(servers, options, expected):
    assert str(MockApi(make_spec() | {"servers": servers}, **options).capture_request().url) == expected


def test_operation_server_takes_precedence():
    assert MockApi(make_spec(servers=[{"url": "https://up.test"}])).capture_request().url.host == "up.test"


@pytest.mark.parametrize(("server", "expected"), [("v2", "/docs/v2/things"), ("/v2", "/v2/things"), (None, "/things")])
def test_relative_server_resolves_against_spec_url(server, expected):
    spec = make_spec() | {"servers": [{"url": server}] if server else []}
    api = MockApi("https://api.test/docs/spec.json", lambda request: httpx2.Response(200, json=spec))
    assert str(api.capture_request().url) == f"https://api.test{expected}"


def test_call_without_server_reports_base_url(caplog):
    api = MockApi(make_spec() | {"servers": [{"url": "/v1"}]})
    assert "base_url=" in caplog.text
    assert "base_url=" in api.call().text
    assert api.requests == []


@pytest.mark.parametrize(("value", "expected"), [("a%20b=", ["c=a%20b="]), ("a b", []), ("a;b=1", [])])
def test_cookie_style_value_is_sent_unchanged_or_rejected(value, expected):
    api = MockApi(make_spec(parameters=[make_parameter("c", "cookie", style="cookie")]))
    assert api.call({"c": value}).status == ("ok" if expected else "error")
    assert [request.headers["Cookie"] for request in api.requests] == expected
