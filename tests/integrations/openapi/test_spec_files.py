"""Specs of several files, and references by `$id` and `$anchor`."""

import asyncio
import json
import os

import httpx2
import pytest

from tests.integrations.openapi.specs import INTEGER, STRING, MockApi, make_body, make_object, make_spec
from toolwire import ToolRegistry
from toolwire.integrations.openapi import aimport_openapi, spec_files

FILES = {
    "spec.json": make_spec() | {"paths": {"/pets": {"post": {"$ref": "pets/create.json"}}}, "x-name": STRING},
    "pets/create.json": {"operationId": "op", "requestBody": make_body({"$ref": "../my%20models.json#/Pet"})},
    "my models.json": {
        "Pet": make_object(name={"$ref": "spec.json#/x-name"}, age={"$ref": "#/Age"}, mate={"$ref": "#/Pet"}),
        "Age": INTEGER,
    },
}


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(json.dumps(data))
    return directory / "spec.json"


def make_referring_spec(reference):
    return make_spec(method="post", requestBody=make_body({"$ref": reference}))


def serve_file(request):
    return httpx2.Response(200, json=FILES.get(request.url.path.removeprefix("/docs/"), {}))


@pytest.mark.parametrize("is_url", [False, True])
def test_reference_is_relative_to_its_own_file(tmp_path, is_url):
    api = MockApi("https://api.test/docs/spec.json" if is_url else write_files(tmp_path, FILES), serve_file)
    assert len(api.requests) == (len(FILES) if is_url else 0)
    assert api.call({"name": "a", "mate": {"age": 1}}).status == "ok"
    assert api.call({"name": "a", "mate": {"age": "old"}}).status == "error"


def test_whole_section_can_be_reference(tmp_path):
    parameter = {"name": "n", "in": "query", "schema": {"$ref": "spec.json#/components/schemas/Count"}}
    files = {
        "spec.json": make_spec(schemas={"$ref": "schemas.json"}) | {"paths": {"$ref": "paths.json"}},
        "paths.json": {"/": {"get": {"operationId": "op", "parameters": {"$ref": "parameters.json"}}}},
        "parameters.json": [parameter],
        "schemas.json": {"Count": INTEGER},
    }
    assert MockApi(write_files(tmp_path, files)).schema["properties"] == {"n": INTEGER}


def test_async_import_fetches_referenced_files():
    client = httpx2.AsyncClient(transport=httpx2.MockTransport(serve_file))
    imported = asyncio.run(aimport_openapi(ToolRegistry(), "https://api.test/docs/spec.json", client=client))
    assert list(imported.tools[0].input_schema["properties"]) == ["name", "age", "mate"]


@pytest.mark.parametrize(
    "reference",
    ["../outside.json", "%2e%2e/outside.json", "{root}/outside.json", "link.json", "pipe", "https://api.test/a"],
)
def test_reference_outside_directory_tree_is_not_read(tmp_path, reference):
    write_files(
        tmp_path, {"outside.json": STRING, "api/spec.json": make_referring_spec(reference.format(root=tmp_path))}
    )
    (tmp_path / "api/link.json").symlink_to(tmp_path / "outside.json")
    os.mkfifo(tmp_path / "api/pipe")
    api = MockApi(tmp_path / "api/spec.json")
    assert "never fetched" in api.imported.skipped[0].reason
    assert api.requests == []


@pytest.mark.parametrize("reference", ["https://other.test/a", "http://api.test/a", "{file}", "moved"])
def test_reference_outside_origin_is_not_fetched(tmp_path, reference):
    spec = make_referring_spec(reference.format(file=write_files(tmp_path, {"spec.json": STRING}).as_uri()))

    def handle_request(request):
        if request.url.path == "/spec":
            return httpx2.Response(200, json=spec)
        return httpx2.Response(302, headers={"Location": "https://other.test/a"})

    api = MockApi("https://api.test/spec", handle_request)
    assert len(api.imported.skipped) == 1
    assert {(request.url.scheme, request.url.host) for request in api.requests} == {("https", "api.test")}


@pytest.mark.parametrize(("limit", "value"), [("_MAX_FILE_COUNT", 5), ("MAX_SPEC_SIZE", 50)])
def test_endless_reference_chain_stops_at_limit(monkeypatch, limit, value):
    def handle_request(request):
        index = int(request.url.path[1:])
        return httpx2.Response(200, json={"$ref": str(index + 1)} if index else make_referring_spec("1"))

    monkeypatch.setattr(spec_files, limit, value)
    api = MockApi("https://api.test/0", handle_request)
    assert ("is limited to" in api.imported.skipped[0].reason, len(api.requests) <= 6) == (True, True)


@pytest.mark.parametrize("reference", ["#note", "urn:example:note", "https://example.test/types/tag"])
def test_reference_to_identifier_resolves_in_document(reference):
    schemas = {
        "A": make_object(n=INTEGER) | {"$anchor": "note"},
        "B": make_object(n={"$ref": "#/$defs/n"}) | {"$id": "urn:example:note", "$defs": {"n": INTEGER}},
        "C": make_object(n={"$ref": "count"}) | {"$id": "https://example.test/types/tag"},
        "D": INTEGER | {"$id": "https://example.test/types/count"},
    }
    api = MockApi(make_referring_spec(reference) | {"openapi": "3.1.0", "components": {"schemas": schemas}})
    assert (api.schema["properties"], api.requests) == ({"n": INTEGER}, [])
