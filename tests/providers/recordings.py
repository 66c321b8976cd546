"""Load recorded provider traffic from the corpus."""

import toolwire
from tests.corpus import load_records
from tests.providers.traffic import consume_stream

APIS = ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "ollama"]


def load_recordings(api, *files):
    records = [record for name in files for record in load_records(name) if record["api"] == api]
    assert records
    return api.removesuffix("-chat"), records


def load_payload(provider, record, load=lambda provider, data, event: data):
    if record.get("response"):
        return load(provider, record["response"], event=False)
    return consume_stream(provider, [load(provider, event, event=True) for event in record["events"]])[0]


def make_echo_registry(record):
    tools = toolwire.ToolRegistry()
    for name in {call["name"] for call in record["calls"]}:
        schema = {"type": "object", "additionalProperties": True}
        tools.tool(name=name, description="Echo.", input_schema=schema, execute=lambda arguments: arguments)
    return tools
