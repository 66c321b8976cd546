"""The corpus's tools, classified by the metaschema and not by toolwire."""

from functools import cache

from jsonschema_rs import meta

from tests.corpus import load_records


def is_well_formed(schema):
    if not (isinstance(schema, dict) and schema.get("type") == "object" and meta.is_valid(schema)):
        return False
    return "#/components/" not in str(schema)  # These refer to a missing part of an OpenAPI document.


@cache
def load_well_formed_tools():
    return [tool for tool in load_records("tools") if is_well_formed(tool["input_schema"])]


def load_malformed_tools():
    return [tool for tool in load_records("tools") if not is_well_formed(tool["input_schema"])]
