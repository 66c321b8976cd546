"""Tools whose parameters all have defaults, so a call that loses its arguments would still run."""

from toolwire import ToolRegistry

RAW_SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "path": {"type": "string"}},
    "additionalProperties": False,
}


def make_registry(**settings):
    tools = ToolRegistry(**settings)

    @tools.tool
    def typed(a: int = 0, path: str = "ALL"):
        return a

    tools.tool(name="raw", input_schema=RAW_SCHEMA, execute=lambda arguments: arguments.get("a", 0))
    tools.register(lambda: "pong", name="ping")
    return tools


TOOLS = make_registry()
