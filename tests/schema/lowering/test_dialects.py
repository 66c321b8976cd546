"""Exports satisfy the providers' rules and the SDKs' own types."""

import json
import os
from functools import cache

import httpx2
import pytest
from pydantic import TypeAdapter

from tests.corpus import load_records, needs_corpus
from tests.schema.corpus_tools import load_malformed_tools, load_well_formed_tools
from tests.schema.helpers import MODES, build_object, create_echo_registry, dispatch_arguments
from tests.schema.provider_rules import find_violations, get_declarations, get_input_schema
from toolwire.errors import DefinitionError

COMPLEX_SCHEMA = build_object(
    ["tree", "page[size]"],
    **{"page[size]": {"enum": [10, 50]}},
    tree={"$ref": "#/$defs/Tree", "description": "A tree."},
    point={"type": "array", "prefixItems": [{"type": "number"}, {"type": "string"}], "items": False},
    labels={"type": "object", "additionalProperties": {"type": "string", "pattern": r"^\p{L}+$"}},
    extra={"type": "object"},
    either={"oneOf": [{"type": "string", "format": "uri"}, {"type": "integer", "exclusiveMinimum": 0}]},
) | {"$defs": {"Tree": build_object(kids={"type": "array", "items": {"$ref": "#/$defs/Tree"}})}}

SHARING_A_DIALECT = ("openai-responses", "openai-functions", "bedrock")
ALLOWED_FALLBACKS = (
    "untyped",
    "root allows additional",
    "differs from null",
    "would be ambiguous",
    "recursive",
    "the limit",
)


@cache
def load_registries():
    found = [create_echo_registry(tool["input_schema"], tool["name"]) for tool in load_well_formed_tools()]
    return [create_echo_registry(COMPLEX_SCHEMA, "crm.find"), create_echo_registry({"type": "object"}), *found]


@pytest.mark.parametrize(("provider", "strict"), MODES)
def test_export_corpus_tools_satisfy_provider_rules(provider, strict):
    # A mode whose dialect another mode shares differs only in its wrapping, which a sample covers.
    for tools in load_registries() if provider not in SHARING_A_DIALECT else load_sample_registries():
        assert find_violations(provider, tools.export(provider, strict=strict)) == [], tools.manifest()


@needs_corpus
def test_corpus_classification_has_expected_counts():
    assert (len(load_well_formed_tools()), len(load_malformed_tools())) == (1927, 416)


@needs_corpus
@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_strict_export_falls_back_only_without_equivalent_form(provider):
    reasons = []
    for tools in load_registries():
        found = [finding.message for finding in tools.check(provider, strict=True) if finding.kind == "not_strict"]
        assert bool(get_declarations(tools.export(provider, strict=True))[0].get("strict")) == (not found)
        reasons += found
    assert len(reasons) < 0.09 * len(load_registries())
    unexplained = [reason for reason in reasons if not any(phrase in reason for phrase in ALLOWED_FALLBACKS)]
    assert all("no value is valid" in reason for reason in unexplained) and len(unexplained) < 4


@needs_corpus
def test_malformed_corpus_schema_has_finding_or_raises_with_path():
    errors = []
    for tool in load_malformed_tools():
        try:
            tools = create_echo_registry(tool["input_schema"])
        except DefinitionError as error:
            errors.append(str(error))
            continue
        assert any(finding.kind == "read" for finding in tools.check("mcp"))
        for provider, strict in MODES:
            assert find_violations(provider, tools.export(provider, strict=strict)) == []
        assert dispatch_arguments(tools, {"unheard_of": None}).text
    assert len(errors) == 25
    assert all("at #" in error_message for error_message in errors)


@needs_corpus
def test_find_violations_agrees_with_recorded_responses():
    disagreements = []
    for record in load_records("verdicts"):
        provider, sent = record["api"].replace("openai-chat", "openai"), record.get("tools") or [record["tool"]]
        if provider == "gemini" and "parameters" in sent[0]:
            provider = "gemini-openapi"
        if provider.startswith("openai") and record["vendor"] != "openai":  # Other vendors have rules of their own.
            sent = [{**tool, "strict": False} for tool in get_declarations(sent)]
        if bool(find_violations(provider, sent, cautious=False)) == record["accepted"]:
            disagreements.append(record["error"] or record)
    # One vendor refuses an unknown key beside the schema on one model and takes it on another. Exports have none.
    assert [str(error)[:30] for error in disagreements] == ["Extra inputs are not permitted"]


@pytest.mark.skipif("TOOLWIRE_MODEL_URL" not in os.environ, reason="no llama.cpp server: set TOOLWIRE_MODEL_URL")
def test_llama_cpp_accepts_every_export():
    url = f"{os.environ['TOOLWIRE_MODEL_URL']}/apply-template"
    with httpx2.Client(trust_env=False) as client:
        for tools in load_registries():
            reply = client.post(url, json={"messages": [{"role": "user", "content": "Hi"}], "tools": tools.to_openai()})
            assert reply.status_code == 200, (reply.text, tools.manifest())


def load_sample_registries():
    return load_registries()[:2] + load_registries()[2::8]


def test_google_genai_round_trips_both_gemini_exports():
    from google.genai import types

    for tools in load_sample_registries():
        for provider in ("gemini", "gemini-openapi"):
            (export,) = tools.export(provider)
            assert types.Tool.model_validate(export).model_dump(mode="json", by_alias=True, exclude_none=True) == export


def test_ollama_client_preserves_every_exported_keyword():
    from ollama._client import _copy_tools

    for tools in load_sample_registries():
        export = tools.export("ollama")
        assert [tool.model_dump(exclude_none=True) for tool in _copy_tools(export)] == export


@pytest.mark.parametrize("strict", [False, True])
def test_sdk_request_types_accept_exports(strict):
    from anthropic.types import ToolParam
    from botocore.session import get_session
    from botocore.validate import validate_parameters
    from mcp.types import Tool
    from openai.types.chat import ChatCompletionFunctionToolParam
    from openai.types.responses import FunctionToolParam

    params = {"openai": ChatCompletionFunctionToolParam, "openai-responses": FunctionToolParam, "anthropic": ToolParam}
    adapters = {provider: TypeAdapter(param) for provider, param in params.items()}
    config = get_session().get_service_model("bedrock-runtime").shape_for("ToolConfiguration")
    for tools in load_sample_registries():
        for provider, adapter in adapters.items():
            (export,) = tools.export(provider, strict=strict)
            assert adapter.validate_python(export).keys() == export.keys()
        validate_parameters({"tools": tools.export("bedrock", strict=strict)}, config)
        (export,) = tools.export("mcp")
        assert Tool.model_validate(export).input_schema == json.loads(json.dumps(get_input_schema(export)))
