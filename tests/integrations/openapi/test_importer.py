"""Importing specs: files, names, schemas, and errors found in real specs."""

import copy
import json
import random
import subprocess
import sys

import pytest
import yaml

from tests.integrations.openapi.real_specs import DIRECTORY, GITHUB, PACKAGES, count_operations, find_invalid_exports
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
from tests.payloads import make_response
from toolwire import Approve, DefinitionError, Tool, ToolRegistry, ToolwireError
from toolwire.integrations.openapi import import_openapi, read_spec

needs_specs = pytest.mark.skipif(
    not GITHUB.is_file(), reason=f"no real specs: npm install {' '.join(PACKAGES)} in $TOOLWIRE_OPENAPI_DATA"
)

YAML = """
openapi: 3.0
servers: [{url: "https://api.test"}]
x-shared: &text {type: string, description: Shared.}
paths:
  /things:
    post:
      operationId: op
      requestBody:
        required: true
        content:
          application/json:
            schema:
              required: [on]
              properties:
                on: {<<: *text, enum: [on, no, 2024-01-31, 12:30, 007, 2]}
                404: {type: number, maximum: 1e3}
                day: {type: string, default: 2024-01-31}
      responses:
        200: {description: Fine.}
"""


def make_api_with_field(schema, **schemas):
    """An API whose body has the one field `x`."""
    return MockApi(make_spec(method="post", schemas=schemas, requestBody=make_body(make_object(x=schema))))


def accepts_value(api, value):
    api.requests.clear()
    result = api.call({"x": value})
    return result.status == "ok" and json.loads(api.requests[0].content) == {"x": value}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_spec_is_parsed_as_json_data(tmp_path, encoding):
    path = tmp_path / "spec.yaml"
    path.write_text(YAML, encoding=encoding)
    assert MockApi(path).schema["properties"] == {
        "on": {"type": "string", "description": "Shared.", "enum": ["on", "no", "2024-01-31", "12:30", "007", "2"]},
        "404": {"type": "number", "maximum": 1000},
        "day": {"type": "string", "default": "2024-01-31"},
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[+1, 0x1F, 0o17, 1.50, !!int '3', !!str 3, ! 3, 1_000]", [1, 31, 15, 1.5, 3, "3", "3", "1_000"]),
        ("{type: string, enum: [1.10, TRUE, 1e3, null]}", {"type": "string", "enum": ["1.10", "TRUE", "1e3", None]}),
        ("{type: integer, enum: [01, 02]}", {"type": "integer", "enum": [1, 2]}),
        ("{variables: {v: {default: 1.10}}}", {"variables": {"v": {"default": "1.10"}}}),
        ("{1.10: a, null: b, required: [007]}", {"1.10": "a", "null": "b", "required": ["007"]}),
        ("|-\n  \t\n  text", "\t\ntext"),
        ('"\\ud83d\\ude00 \x9d"', "\U0001f600 \x9d"),
        ("1\n\t\n\t# Comment\nother:\t2", 1),
        ("[:id, ?page, {a: :b}, {?c: d}, 'e, :f?g']", [":id", "?page", {"a": ":b"}, {"?c": "d"}, "e, :f?g"]),
        ('{"a"\n  : 1, "b" :2, "c":[/d?e=1]}', {"a": 1, "b": 2, "c": ["/d?e=1"]}),
        ("[&pet.v1 a, *pet.v1, &größe/x 1, *größe/x]", ["a", "a", 1, 1]),
        ("&oauth:read a\nother: *oauth:read", "a"),
        ("\n  ? a\n  : b", {"a": "b"}),
        ("a\u2028b\x85c", "a\u2028b\x85c"),
    ],
)
def test_yaml_scalar_keeps_text_and_type(text, expected):
    assert repr(read_spec(f"key: {text}".encode())["key"]) == repr(expected)


def test_yaml_default_of_string_array_keeps_text():
    field = read_spec(b"{type: array, items: {type: string}, default: [1.10, 007]}")
    assert make_api_with_field(field).schema["properties"]["x"]["default"] == ["1.10", "007"]


def test_import_pyyaml_dict_does_not_mutate_it():
    spec = yaml.safe_load(YAML)
    properties = MockApi(spec).schema["properties"]
    assert (properties["day"]["default"], "404" in properties) == ("2024-01-31", True)
    assert spec == yaml.safe_load(YAML)


def test_yaml_aliases_are_not_expanded():
    lines = ["a0: &a0 {type: string}"]
    lines += [f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}], default: [*a{n - 1}, *a{n - 1}]}}" for n in range(1, 60)]
    assert make_api_with_field(read_spec("\n".join(lines).encode())["a59"]).schema["properties"] == {"x": STRING}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('swagger: "1.2"', "got version '1.2'"),
        ("openapi: 4.0.0", "Only OpenAPI 3"),
        ("<html></html>", "not an OpenAPI document"),
        ("", "holds 0"),
        ('{"openapi": "3.1.0",\n"paths": {', "line 3"),
        ("openapi: 3.1.0\n---\nopenapi: 3.1.0", "holds 2"),
        ("a:\n\tb: 1", "line 2, a tab is used as indentation"),
        ("a: &a [*a]", "no complete anchor"),
        ("a: 1\nb: {{name}}", "line 2.*in quotes"),
        ("- " * 100_000, "nest"),
        ("[" * 100_000, "nest"),
    ],
    ids=lambda text: text[:20],
)
def test_import_invalid_spec_file_raises_with_reason(tmp_path, text, message):
    (tmp_path / "spec").write_text(text)
    with pytest.raises(DefinitionError, match=message):
        import_openapi(ToolRegistry(), tmp_path / "spec")


def test_import_invalid_options_raise():
    with pytest.raises(DefinitionError, match="No such file"):
        read_spec("missing.yaml")
    with pytest.raises(TypeError, match="aproval"):
        import_openapi(ToolRegistry(), make_spec(), aproval=True)
    with pytest.raises(DefinitionError, match="max_schema_size"):
        import_openapi(ToolRegistry(), make_spec(), max_schema_size=-1)
    with pytest.raises(DefinitionError, match="must be a dict or a function, got str"):
        import_openapi(ToolRegistry(), make_spec(), headers="Bearer token")
    with pytest.raises(DefinitionError, match="absolute URL"):
        import_openapi(ToolRegistry(), make_spec(), base_url="api.test")
    with pytest.raises(DefinitionError, match="names 'regoin'"):
        import_openapi(ToolRegistry(), make_spec(), server_variables={"regoin": "eu"})
    with pytest.raises(DefinitionError, match="Did you mean 'op'"):
        import_openapi(ToolRegistry(), make_spec(), only=["opp"])


def test_import_without_extra_names_install_command():
    code = "import sys; sys.modules['yaml'] = None; import toolwire.integrations.openapi"
    assert '".[openapi]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_import_derives_names_kinds_and_descriptions():
    paths = {
        "/pets/{id}": {"get": {}, "head": {"summary": "Check.", "description": "Cheap.", "deprecated": True}},
        "/a": {"put": {"operationId": "pets/save"}, "delete": {"operationId": "pets/save"}},
        "/b": {"options": {"operationId": "get_pets_by_id"}},
    }
    tools = ToolRegistry()
    import_openapi(tools, make_document(paths))
    assert [(tool.name, tool.needs_approval, tool.description) for tool in tools] == [
        ("get_pets_by_id_2", False, "GET /pets/{id}"),
        ("head_pets_by_id", False, "Deprecated. Check.\n\nCheap."),
        ("pets/save", True, "PUT /a"),
        ("pets/save_2", True, "DELETE /a"),
        ("get_pets_by_id", False, "OPTIONS /b"),
    ]
    chosen = import_openapi(ToolRegistry(), make_document(paths), only=["pets/save"], approval=["pets/save_2"])
    assert [(tool.name, tool.needs_approval) for tool in chosen.tools] == [("pets/save", False)]


def test_import_skips_only_invalid_operations():
    operations = {
        "fine": {"responses": {"200": {"$ref": "#/nowhere"}}},
        "remote": {"requestBody": make_body({"$ref": "https://api.test/pet.json"})},
        "dangling": {"requestBody": make_body(make_object(a=make_ref("Nothing")))},
        "loop": {"parameters": [{"$ref": "#/paths/~1loop/post/parameters/0"}]},
        "old": {"parameters": [make_parameter("pet", "body")]},
    }
    api = MockApi(make_document({f"/{name}": {"post": {"operationId": name, **op}} for name, op in operations.items()}))
    assert [tool.name for tool in api.tools] == ["fine"]
    reasons = ["never fetched", "does not resolve", "is circular", "is in 'body'"]
    assert [reason in entry.reason for reason, entry in zip(reasons, api.imported.skipped, strict=True)] == [True] * 4
    assert api.requests == []


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (STRING | {"nullable": True, "enum": ["a"]}, None, "b"),
        ({"allOf": [make_ref("Pet")], "nullable": True}, None, {}),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        (STRING | {"pattern": "([", "maxLength": "2"}, "ab", "abc"),
        (STRING | {"pattern": "/^[a-z]+$/i", "minLength": -1}, "ab", []),
        ({"type": "date", "enum": [], "maxLength": 1}, "a", "ab"),
        ({"type": "array", "items": "integer"}, [1], ["a"]),
        (make_object(a=STRING | {"required": True}), {"a": "x"}, {}),
        ({"oneOf": [make_object(a=STRING), make_object(b=STRING)]}, {"a": "x"}, 1),
        (
            {"allOf": [make_ref("Pet"), make_object(b=INTEGER) | {"additionalProperties": False}]},
            {"name": "x", "b": 1},
            {"b": 1},
        ),
        ({"allOf": [make_ref("Pet"), {"required": ["id"]}]}, {"name": "x"}, {}),
        ({"allOf": [make_ref("Pet"), make_object(name={"maxLength": 1})]}, {"name": "x"}, {"name": "xy"}),
        (make_ref("Shape"), {"kind": "circle", "radius": 1}, {"kind": "circle", "radius": "wide"}),
        (make_object(["b"], a=STRING) | {"additionalProperties": False}, {"b": 1}, {"a": "x"}),
        (make_ref("Tree"), {"kids": [{"kids": []}]}, {"kids": [{"kids": 1}]}),
    ],
)
def test_schema_accepts_valid_and_rejects_invalid_values(schema, good, bad):
    api = make_api_with_field(
        schema,
        Id=INTEGER | {"readOnly": True},
        Pet=make_object(["id", "name"], id=make_ref("Id"), name=STRING),
        Shape=make_object(["kind"], kind=STRING)
        | {"oneOf": [make_ref("Circle")], "discriminator": {"propertyName": "kind"}},
        Circle={"allOf": [make_ref("Shape"), make_object(radius=INTEGER)]},
        Tree=make_object(kids={"type": "array", "items": make_ref("Tree")}),
    )
    assert accepts_value(api, good)
    assert not accepts_value(api, bad)
    assert find_invalid_exports(api.tools) == {}


PAYMENTS = {
    "Card": make_object(kind=STRING, number=STRING),
    "Transfer": make_object(["iban"], kind=STRING, iban=STRING),
    "Pet": make_object(["kind"], kind=STRING) | {"discriminator": {"propertyName": "kind", "mapping": {"cat": "Cat"}}},
    "Cat": {"allOf": [make_ref("Pet"), make_object(lives=INTEGER)]},
    "Fish": {"allOf": [make_ref("Pet")]},
}


def test_discriminator_value_selects_union_member():
    discriminator = {"propertyName": "kind", "mapping": {"card_v2": "#/components/schemas/Card"}}
    union = {"oneOf": [make_ref("Card"), make_ref("Transfer")], "discriminator": discriminator}
    api = make_api_with_field(union, **PAYMENTS)
    assert accepts_value(api, {"kind": "card_v2", "number": "1"})
    assert accepts_value(api, {"kind": "Transfer", "iban": "1"})
    assert not accepts_value(api, {"kind": "card", "number": "1"})
    assert not accepts_value(api, {"number": "1"})
    assert '"Transfer"' in api.schema["properties"]["x"]["anyOf"][1]["properties"]["kind"]["description"]
    assert find_invalid_exports(api.tools) == {}


def test_discriminator_of_base_schema_lists_subtypes():
    api = make_api_with_field(make_ref("Pet"), **PAYMENTS)
    exported = json.dumps(api.tools.export("anthropic"))
    assert [word for word in ('"cat"', '"lives"', "Fish") if word not in exported] == []
    assert accepts_value(api, {"kind": "unlisted", "legs": 4})
    assert find_invalid_exports(api.tools) == {}
    cat = make_api_with_field(make_ref("Cat"), **PAYMENTS).schema["properties"]["x"]
    assert cat["properties"]["kind"]["enum"] == ["cat"]


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("time", "08:30:00", "8"), ("date-time", "2030-05-17T08:30:00", "x")]
)
def test_time_needs_no_offset(name, good, bad):
    api = make_api_with_field(STRING | {"format": name})
    assert (accepts_value(api, good), accepts_value(api, f"{good}Z"), accepts_value(api, bad)) == (True, True, False)


def test_tool_options_give_imported_write_an_approver():
    def get_options(tool):
        assert (tool.name, tool.needs_approval) == ("op", True)
        return {"approver": lambda call, by: by == "manager"}

    api = MockApi(make_spec(method="delete"), approval=True, prefix="shop_", tool_options=get_options)
    (call,) = api.tools.dispatch_all("openai", make_response(("shop_op", {})), owner="ana").pending
    with pytest.raises(ToolwireError):
        api.tools.settle(call.id, Approve(), owner="ana", by="ana")
    assert api.requests == []
    api.tools.settle(call.id, Approve(), owner="ana", by="manager")
    assert len(api.requests) == 1


def test_tool_options_error_raises_at_import_and_withholds_tool_later():
    with pytest.raises(DefinitionError, match="unknown option 'gaurd'"):
        MockApi(make_spec(), tool_options=lambda tool: {"gaurd": print})
    api = MockApi(make_spec(), tool_options=lambda tool: {"op": {"label": "Known"}}[tool.name])
    api.imported.update([Tool(name="op"), Tool(name="added")])
    assert [(tool.name, tool.display.label) for tool in api.tools] == [("op", "Known")]
    assert [entry.name for entry in api.imported.skipped] == ["added"]


def test_origin_identifies_server_method_and_path_without_secrets():
    def get_origin(base_url, **operation):
        return MockApi(make_spec(**operation), base_url=base_url).tools["op"].origin

    origin = get_origin("https://ana:T0ken@api.test/T0ken?key=T0ken")
    assert "T0ken" not in origin
    assert origin == get_origin("https://api.test/T0ken?key=rotated")
    others = [get_origin("https://api.test/T0ken", **change) for change in ({"method": "put"}, {"path": "/other"})]
    assert len({origin, *others, get_origin("https://api.test/v2"), get_origin("https://other.test/T0ken")}) == 5


def test_schema_defs_contain_only_shared_types():
    schemas = {"Place": make_object(city=STRING), "Once": make_object(a=STRING), "Unused": make_object(b=STRING)}
    schema = make_api_with_field(
        make_object(start=make_ref("Place"), end=make_ref("Place"), once=make_ref("Once")), **schemas
    ).schema
    assert list(schema["$defs"]) == ["Place"]
    assert "Unused" not in json.dumps(schema)


@pytest.mark.parametrize(
    "links",
    [
        lambda n: [n + 1],
        lambda n: [n + 1, n + 1, n + 1],
        lambda n: random.Random(n).sample(range(2000), 8),
    ],
    ids=["chain", "diamonds", "web"],
)
def test_large_schema_graph_gives_small_tool_accepting_deep_values(links):
    schemas = {
        f"T{n}": make_object(n=INTEGER, **{f"p{i}": make_ref(f"T{to}") for i, to in enumerate(links(n))})
        for n in range(2000)
    }
    api = make_api_with_field(make_ref("T0"), **schemas, T2000=make_object())
    value = {"n": 1}
    for _ in range(50):
        value = {"p0": value}
    assert accepts_value(api, value)
    assert not accepts_value(api, {"p0": {"n": "many"}})
    assert len(json.dumps(api.tools.export("openai"))) < 60_000
    assert find_invalid_exports(api.tools) == {}


def test_self_referential_dict_schema_is_validated():
    tree = make_object(n=INTEGER)
    tree["properties"]["next"] = tree
    assert not accepts_value(make_api_with_field(tree), {"next": {"next": {"n": "many"}}})


def iter_locations(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iter_locations(value[key])


def test_malformed_operation_does_not_affect_others():
    pet = make_object(["a"], a={"type": "array", "items": {"enum": ["x"]}}, b={"oneOf": [STRING | {"pattern": "a"}]})
    pet["patternProperties"] = {"^x": {"type": "integer", "format": "int32", "minimum": 1}}
    operation = {"tags": ["t"], "summary": "S", "parameters": [make_parameter("id", "path", style="simple")]}
    operation |= {"servers": [{"url": "https://{h}", "variables": {"h": {"default": "api.test"}}}]}
    operation |= {
        "requestBody": make_body({"allOf": [make_ref("Pet")]}, "multipart/form-data"),
        "responses": {"200": make_body({})},
    }
    spec = make_document({"/bad/{id}": {"post": operation}, "/good": {"get": {"operationId": "op"}}}, {"Pet": pet})
    api = MockApi(spec)
    count = len(list(iter_locations([spec["paths"]["/bad/{id}"], spec["components"]])))
    for index in range(count):
        for invalid_value in (None, 7, "(", [], [[{}]], {"$ref": 1}, {1: None}):
            broken = copy.deepcopy(spec)
            container, key = list(iter_locations([broken["paths"]["/bad/{id}"], broken["components"]]))[index]
            container[key] = invalid_value
            tools = ToolRegistry()
            import_openapi(tools, broken, client=api.client)
            assert "op" in tools


@needs_specs
def test_real_specs_import_fully_and_export_validly():
    small = [path for path in sorted(DIRECTORY.rglob("*.json")) if path.stat().st_size < 100_000]
    for path in random.Random(0).sample(small, 12):
        spec = read_spec(path)
        api = MockApi(spec)
        assert (len(api.tools), find_invalid_exports(api.tools)) == (count_operations(spec), {}), path


@needs_specs
def test_github_spec_imports_and_is_searchable():
    spec = read_spec(GITHUB)
    api = MockApi(spec, defer_loading=True)
    assert len(api.imported.tools) == count_operations(spec)
    assert "issues/create" in [tool.name for tool in api.tools.search("create an issue")]
    api.tools.call("issues/create", {"owner": "o", "repo": "r", "title": "Hello"})
    assert (api.requests[0].url.path, api.requests[0].content) == ("/repos/o/r/issues", b'{"title":"Hello"}')


def test_import_openapi_logs_optional_parameter_with_unknown_location(caplog):
    spec = make_spec("/items", parameters=[make_parameter("tags", "querry")])
    (tool,) = import_openapi(ToolRegistry(), spec, base_url="https://api.example.com").tools
    assert "properties" not in tool.input_schema
    assert "tags" in caplog.text and "querry" in caplog.text
