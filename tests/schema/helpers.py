"""Schema builders, and a fake model that generates values and encodes them using only the exported schema."""

import json
import re

from jsonschema import Draft202012Validator, FormatChecker

from tests.schema.provider_rules import get_declarations, get_input_schema, get_types
from toolwire import Tool, ToolRegistry

PROVIDERS = ["openai", "openai-responses", "openai-functions", "anthropic", "bedrock", "ollama", "mcp"]
PROVIDERS += ["gemini", "gemini-openapi", "gemini-interactions"]
STRICT_PROVIDERS = ["openai", "openai-responses", "anthropic", "bedrock"]
MODES = [(provider, False) for provider in PROVIDERS] + [(provider, True) for provider in STRICT_PROVIDERS]
DISTINCT_MODES = [mode for mode in MODES if mode[0] in ("openai", "anthropic", "gemini", "gemini-openapi", "ollama")]

FORMATS = {
    "date-time": "2030-01-02T03:04:05Z",
    "date": "2030-01-02",
    "time": "03:04:05Z",
    "duration": "P1D",
    "email": "a@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/a",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
}
FORMAT_CHECKER = FormatChecker(["ipv4", "ipv6"])
FORMAT_CHECKER.checks("email")(lambda value: not isinstance(value, str) or value == FORMATS["email"])
STRINGS = ["", "a", "abc", "5", "null", "{}", '{"a":1}', "[]", "é\n", "2030-01-02", "1.2.3"]
ANY = [None, True, 0, 2.5, "a", "{}", [], [1], {}, {"a": None}, [{"key": "a", "value": 1}], {"k": {"n": [1]}}]


def build_object(required=(), /, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def build_tool_schema(schema):
    """Return a tool schema with the single required argument `x`."""
    return build_object(["x"], x=schema)


def create_echo_registry(schema, name="f", **options):
    """Return a registry with one tool that returns its arguments."""
    tools = ToolRegistry(**options)
    tools.register(Tool(name=name, description="Echo.", input_schema=schema, execute=lambda given: given))
    return tools


def export_declaration(tools, provider, **options):
    return get_declarations(tools.export(provider, **options))[0]


def export_schema(tools, provider, **options):
    return get_input_schema(export_declaration(tools, provider, **options))


def dispatch_arguments(tools, arguments, name="f"):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return tools.dispatch("openai", call)


def resolve_references(node, root):
    while isinstance(node, dict) and "$ref" in node:
        target = root
        for step in node["$ref"].split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step]
        node = merge_schemas(target, {key: value for key, value in node.items() if key != "$ref"})
    return node if isinstance(node, dict) else {}


def merge_schemas(base, extra):
    base = base if isinstance(base, dict) else {}
    merged = base | extra
    if "properties" in base and "properties" in extra:
        base_properties, extra_properties = base["properties"], extra["properties"]
        shared = {
            name: {"allOf": [base_properties[name], extra_properties[name]]}
            for name in base_properties
            if name in extra_properties
        }
        merged["properties"] = base_properties | extra_properties | shared
    if "required" in base and "required" in extra:
        merged["required"] = base["required"] + extra["required"]
    return merged


def generate_value(node, root, random, depth=0):
    """Return a value that `node` probably accepts. An object gets undeclared properties only if it allows them."""
    if depth > 12:
        return None
    node = resolve_references(node, root)
    for key in ("allOf", "anyOf", "oneOf"):
        if key in node:
            merged = {other: value for other, value in node.items() if other != key}
            for part in node[key] if key == "allOf" else [random.choice(node[key])]:
                merged = merge_schemas(merged, resolve_references(part, root))
            return generate_value(merged, root, random, depth + (key != "allOf"))
    if "const" in node or "enum" in node:
        return random.choice(node.get("enum") or [node.get("const")])
    kind = random.choice(
        get_types(node) or ["object" if "properties" in node else "array" if "items" in node else "any"]
    )
    count = random.randint(0, 2) if depth < 6 else 0
    if kind == "object":
        declared_properties = node.get("properties", {})
        names = [name for name in declared_properties if depth < 6 and random.random() < 0.5] + node.get("required", [])
        extra = node.get("additionalProperties", not declared_properties and depth > 0)
        names += random.sample(["k1", "key", "other key"], count) if extra is not False else []
        return {
            name: generate_value(declared_properties.get(name, extra), root, random, depth + 1)
            for name in dict.fromkeys(names)
        }
    if kind == "array":
        items = node.get("items", {})
        positions = items if isinstance(items, list) else node.get("prefixItems", [])
        length = min(max(count, len(positions), node.get("minItems", 0)), node.get("maxItems", 9))
        return [
            generate_value([*positions, *[items] * length][index], root, random, depth + 1) for index in range(length)
        ]
    if kind == "string":
        text = random.choice(STRINGS).ljust(node.get("minLength", 0), "x")[: node.get("maxLength")]
        return FORMATS.get(node.get("format"), text)
    if kind in ("integer", "number"):
        low = int(max(node.get("minimum", node.get("exclusiveMinimum", 0) + 1), -5))
        return low + random.choice([0, 1] if kind == "integer" else [0, 0.5])
    return None if kind == "null" else random.choice([True, False] if kind == "boolean" else ANY)


def from_openapi(node):
    """Convert Gemini's OpenAPI form to JSON Schema. Gemini models send only the declared properties."""
    node = node | ({"type": node["type"].lower()} if "type" in node else {})
    node |= {"items": from_openapi(node["items"])} if "items" in node else {}
    node |= {"anyOf": [from_openapi(member) for member in node["anyOf"]]} if "anyOf" in node else {}
    if "properties" in node:
        node["properties"] = {name: from_openapi(sub) for name, sub in node["properties"].items()}
        node["additionalProperties"] = bool(re.search("additionalProperties: ", node.get("description", "")))
    return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", False) else node


class ArgumentEncoder:
    """Encodes values in the form that one exported schema requires."""

    def __init__(self, declaration, provider):
        self.nulls_omit = provider.startswith("openai") and declaration.get("strict")
        schema = get_input_schema(declaration) or {"type": "object", "additionalProperties": False}
        self.root = from_openapi(schema) if provider == "gemini-openapi" else schema
        self.validator = Draft202012Validator(self.root, format_checker=FORMAT_CHECKER)

    def encode(self, value):
        """Return the arguments for `value`, or None if the exported schema cannot express it."""
        if "toolwire_json" in self.root.get("properties", ()):
            return {"toolwire_json": json.dumps(value)}
        return next(iter(self.find_forms(value, self.root)), None)

    def find_forms(self, value, node, description=""):
        candidates = self.iter_candidates(value, resolve_references(node, self.root), description)
        return next(([form] for form in candidates if self.validator.evolve(schema=node).is_valid(form)), [])

    def iter_candidates(self, value, node, description):
        description += node.get("description", "")
        if isinstance(value, str) and "JSON text of" in description and get_types(node) and "enum" not in node:
            return  # A string here would be read as the JSON that it holds.
        if not isinstance(value, dict | list):
            yield value
        for part in node.get("allOf", ()):
            node = merge_schemas(node, resolve_references(part, self.root))
        choices = node.get("anyOf", []) + node.get("oneOf", [])
        forms = [form for choice in choices for form in self.find_forms(value, choice, description)]
        # Prefer the value's own type. Then, since null can mean "left out", prefer the form with the fewest nulls.
        yield from sorted(forms, key=lambda form: (type(form) is not type(value), json.dumps(form).count("null")))
        if "string" in get_types(node) and not isinstance(value, str | None):
            text = json.dumps(value, separators=(",", ":"))
            if text in node.get("enum", ()) or (isinstance(value, dict | list) and "JSON text of" in description):
                yield text
        pair = node.get("items") if isinstance(node.get("items"), dict) else {}
        if isinstance(value, dict) and list(pair.get("properties", ())) == ["key", "value"]:
            yield from self.iter_candidates([{"key": key, "value": item} for key, item in value.items()], node, "")
        elif isinstance(value, list):
            schemas = [*node.get("prefixItems", ()), *[pair] * len(value)]
            items = [self.find_forms(item, schema) for item, schema in zip(value, schemas, strict=False)]
            yield from [[form for (form,) in items]] if all(items) else []
        elif isinstance(value, dict):
            yield from self.iter_objects(value, node)
        if node.keys().isdisjoint({"properties", "items", "anyOf", "oneOf"}):  # Otherwise a member is inexpressible.
            yield value

    def iter_objects(self, value, node):
        declared_properties = node.get("properties", {})
        wire_names = {}
        for name, sub in declared_properties.items():
            while "description" not in sub and "anyOf" in sub:
                sub = sub["anyOf"][0]
            match = re.search(r'\(stands for (".*")\)', sub.get("description", ""))
            if match:
                wire_names[json.loads(match[1])] = name
        encoded = dict.fromkeys(declared_properties) if self.nulls_omit else {}
        for key, item in value.items():
            name = wire_names.get(key, key)
            forms = self.find_forms(item, declared_properties.get(name, node.get("additionalProperties", {})))
            if not forms:
                return
            encoded[name] = forms[0]
        yield encoded
