"""Small specs, and an API that records what it is sent."""

import httpx2

from tests.payloads import make_call_block
from toolwire import ToolRegistry
from toolwire.integrations.openapi import import_openapi

STRING = {"type": "string"}
INTEGER = {"type": "integer"}


def make_ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def make_object(required=(), /, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def make_parameter(name, location="query", schema=STRING, **fields):
    return {"name": name, "in": location, "schema": schema, **fields}


def make_body(schema, media_type="application/json", required=True, **media):
    return {"required": required, "content": {media_type: {"schema": schema, **media}}}


def make_document(paths, schemas=None, **fields):
    components = {"schemas": schemas or {}} | fields.pop("components", {})
    servers = [{"url": "https://api.test/v1"}]
    return {"openapi": "3.0.3", "servers": servers, "paths": paths, "components": components, **fields}


def make_spec(path="/things", method="get", schemas=None, **operation):
    """A spec whose one operation is named `op`."""
    return make_document({path: {method: {"operationId": "op", **operation}}}, schemas)


def call_tool(tools, name, arguments=None, **options):
    return tools.dispatch("openai", make_call_block(name, arguments or {}), **options)


class MockApi:
    """A spec's tools, whose requests go to `respond` and never reach the network."""

    def __init__(self, spec, respond=lambda request: httpx2.Response(204), client=None, **options):
        self.requests = []

        def handle_request(request):
            self.requests.append(request)
            return respond(request)

        self.tools = ToolRegistry()
        self.client = httpx2.AsyncClient(transport=httpx2.MockTransport(handle_request), **(client or {}))
        self.imported = import_openapi(self.tools, spec, client=self.client, **{"approval": False, **options})

    @property
    def schema(self):
        return self.tools["op"].input_schema

    def call(self, arguments=None, **options):
        return call_tool(self.tools, "op", arguments, **options)

    def capture_request(self, arguments=None):
        """Call `op`, assert that it succeeds, and return its request."""
        result = self.call(arguments)
        assert result.status == "ok", result.text
        return self.requests[-1]
