"""An independent check of exports against the providers' documented rules. It shares no code with the compiler."""

import json
import re

import jsonschema_rs

OPENAI_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
ANNOTATIONS = {"title", "description", "$schema"}
STRICT_CORE = ANNOTATIONS | {"type", "properties", "required", "additionalProperties", "items", "enum", "const"}
STRICT_CORE |= {"anyOf", "$ref", "$defs", "definitions", "pattern", "format", "minItems", "default"}
OPENAI_STRICT = STRICT_CORE | {"maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
OPENAPI = {"type", "format", "title", "description", "nullable", "enum", "items", "properties", "required", "anyOf"}
OPENAPI |= {"default", "example", "pattern", "minimum", "maximum", "propertyOrdering"}
OPENAPI |= {prefix + name for prefix in ("min", "max") for name in ("Length", "Items", "Properties")}
LOOKAROUND = re.compile(r"\(\?<?[=!]|(?<!\\)\\[1-9]")
NAMES = {
    "openai": r"[a-zA-Z0-9_-]{1,64}",
    "anthropic": r"[a-zA-Z0-9_-]{1,64}",
    "bedrock": r"[a-zA-Z0-9_-]{1,64}",
    "gemini": r"[a-zA-Z_][a-zA-Z0-9_.-]{0,63}",
    "ollama": r".+",
    "mcp": r"[A-Za-z0-9._-]{1,128}",
}
SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
METASCHEMA = jsonschema_rs.Draft202012Validator({"$ref": "https://json-schema.org/draft/2020-12/schema"}, offline=True)


def get_declarations(export):
    """Return the tool declarations in `export` without their provider-specific wrappers."""
    results = []
    for entry in export:
        results += entry.get("functionDeclarations") or [entry.get("function") or entry.get("toolSpec") or entry]
    return results


def get_input_schema(declaration):
    schema = next((declaration[key] for key in SCHEMA_KEYS if key in declaration), None)
    return schema["json"] if isinstance(schema, dict) and list(schema) == ["json"] else schema


def iter_children(node):
    for key in ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions"):
        yield from (node.get(key) or {}).values()
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        yield from node.get(key, ())
    for key in ("items", "not", "if", "then", "else", "contains", "propertyNames", "additionalProperties"):
        if isinstance(node.get(key), dict):
            yield node[key]


def iter_nodes(node):
    yield node
    for child in iter_children(node) if isinstance(node, dict) else ():
        yield from iter_nodes(child)


def resolve_reference(root, reference):
    for step in reference.split("/")[1:]:
        root = root.get(step) if isinstance(root, dict) else None
    return root if reference.startswith("#") else None


def get_types(node):
    declared = node.get("type", [])
    return [declared] if isinstance(declared, str) else declared


def find_violations(provider, export, *, cautious=True):
    """Return every rule that `export` violates. `cautious` adds the rules on which the sources disagree."""
    family = provider.split("-")[0]
    tools = get_declarations(export)
    results = ["names repeat"] if len({tool["name"] for tool in tools}) < len(tools) else []
    for tool in tools:
        if not re.fullmatch(NAMES[family], tool["name"]):
            results.append(f"tool name {tool['name']}")
        if family == "bedrock" and tool.get("description") == "":
            results.append("empty description")
        if provider == "openai-responses" and cautious and "strict" not in tool:
            results.append("strict left out")
        if family == "openai" and cautious and tool.keys() - {"type", "name", "description", "parameters", "strict"}:
            results.append("an unknown key beside the schema")
        if get_input_schema(tool) is not None:
            results += find_schema_violations(provider, get_input_schema(tool), tool.get("strict"), cautious)
        elif family not in ("openai", "gemini"):
            results.append("no schema")
    if family in ("anthropic", "bedrock") and not results:
        results += check_claude_budget([get_input_schema(tool) for tool in tools if tool.get("strict")])
    return results


def find_schema_violations(provider, root, strict, cautious):
    if not isinstance(root, dict) or str(root.get("type")).lower() != "object":
        return ["the root is not an object"]
    if provider == "gemini-openapi":
        return [problem for node in iter_nodes(root) for problem in check_openapi(node, root, cautious)]
    if not METASCHEMA.is_valid(root) and (cautious or provider == "anthropic"):
        return ["fails the metaschema"]
    results = []
    if provider != "mcp":
        banned = {"anyOf", "oneOf", "allOf"} | ({"enum", "not"} if provider.startswith("openai") else set())
        results += [f"{key} at the root" for key in banned & root.keys()]
    rules = {"openai": check_openai, "anthropic": check_claude, "bedrock": check_claude}
    rules |= {"gemini": check_gemini, "ollama": check_ollama}
    for node in iter_nodes(root):
        if not isinstance(node, dict):
            results += ["a boolean schema"] if strict else []
            continue
        if "$ref" in node and resolve_reference(root, node["$ref"]) is None:
            results.append(f"dangling {node['$ref']}")
        if provider != "mcp":
            results += rules[provider.split("-")[0]](node, root, strict, cautious)
    return results + (list(check_openai_sizes(root)) if strict and provider.startswith("openai") else [])


def check_strict_rules(node, keywords, formats):
    yield from (f"{key} is not permitted" for key in node.keys() - keywords)
    if "object" in get_types(node) and node.get("additionalProperties") is not False:
        yield "an open object"
    if "format" in node and node["format"] not in formats:
        yield f"format {node['format']}"
    if LOOKAROUND.search(node.get("pattern", "")):
        yield "lookaround"
    if "$ref" in node and len(node) > 1:
        yield "siblings beside $ref"
    if not node.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}:
        yield "no type"


def check_openai(node, root, strict, cautious):
    if "array" in get_types(node) and not isinstance(node.get("items"), dict):
        yield "array schema missing items"
    if "object" in get_types(node) and "properties" not in node and cautious:
        yield "object schema missing properties"
    if r"\p{" in node.get("pattern", ""):
        yield "a pattern that does not compile"
    if strict:
        yield from check_strict_rules(node, OPENAI_STRICT - ({"default"} if cautious else set()), OPENAI_FORMATS)
        if "object" in get_types(node) and sorted(node.get("required", ["?"])) != sorted(node.get("properties", ())):
            yield "required must list every property"
        if not re.fullmatch(r"#(/(\$defs|definitions)/[^/]+)?", node.get("$ref", "#")):
            yield "a pointer into the schema"


def check_openai_sizes(root):
    def measure_depth(node):
        inner = [child for child in iter_children(node) if child not in node.get("$defs", {}).values()]
        return ("object" in get_types(node)) + max(map(measure_depth, inner), default=0)

    enums = [node["enum"] for node in iter_nodes(root) if "enum" in node]
    if sum(map(len, enums)) > 1000 or any(len(enum) > 250 and len("".join(map(str, enum))) > 15_000 for enum in enums):
        yield "enums too large"
    if sum(len(node.get("properties", ())) for node in iter_nodes(root)) > 5000:
        yield "too many properties"
    if max(map(measure_depth, [root, *root.get("$defs", {}).values()])) > 10:
        yield "nested too deeply"


def check_claude(node, root, strict, cautious):
    for name in node.get("properties", ()):
        if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name):
            yield f"property key {name}"
    if not strict:
        return
    yield from check_strict_rules(node, STRICT_CORE | {"allOf"}, OPENAI_FORMATS | {"uri"})
    if node.get("minItems", 0) > 1:
        yield "minItems above 1"
    if "anyOf" in node and node.keys() & {"type", "properties"}:
        yield "anyOf beside type"
    if "enum" in node and (len(get_types(node)) > 1 or any(isinstance(member, dict | list) for member in node["enum"])):
        yield "a complex enum"
    if re.search(r"(?<!\\)\\b|\{\d*,?\d{4}", node.get("pattern", "")):
        yield "a complex pattern"
    if "$ref" in node and is_reachable(root, node["$ref"], node["$ref"], set(), iter_nodes):
        yield "circular reference"


def is_reachable(root, start, goal, seen, walk):
    for node in walk(resolve_reference(root, start) or {}):
        reference = node.get("$ref")
        if reference == goal:
            return True
        if reference and reference not in seen and is_reachable(root, reference, goal, seen | {reference}, walk):
            return True
    return False


def check_claude_budget(schemas):
    all_nodes = [node for schema in schemas for node in iter_nodes(schema)]
    optional = sum(name not in node.get("required", ()) for node in all_nodes for name in node.get("properties", ()))
    unions = sum("anyOf" in node or len(get_types(node)) > 1 for node in all_nodes)
    exceeded = {"tools": len(schemas) > 20, "optional parameters": optional > 24, "unions": unions > 16}
    if len(schemas) == 1:  # Recorded: one schema that uses a whole budget is "too complex".
        exceeded |= {"optional parameters": optional >= 13, "unions": unions >= 16}
    return [f"too many {name}" for name in exceeded if exceeded[name]]


def iter_required_nodes(node):
    """Yield the subschemas of `node` that cannot be avoided by an optional property, null or an empty array."""
    yield node
    inner = [node["properties"][name] for name in node.get("required", ()) if name in node.get("properties", {})]
    inner += [node["items"]] if node.get("minItems") and "items" in node else []
    choices = node.get("anyOf", []) + node.get("oneOf", [])
    inner += [] if any("null" in get_types(choice) for choice in [node, *choices]) else choices
    for child in [] if "null" in get_types(node) else inner:
        yield from iter_required_nodes(child)


def check_gemini(node, root, strict, cautious):
    if set(node.get("required", ())) - set(node.get("properties", ())):
        yield "required names no property"
    if "$ref" in node and is_reachable(root, node["$ref"], node["$ref"], set(), iter_required_nodes):
        yield "a ref loop with no way out"
    if cautious:
        yield from (f"{key} is disputed" for key in node.keys() & {"const", "exclusiveMinimum", "allOf", "$schema"})


def check_openapi(node, root, cautious):
    kind = str(node.get("type", "")).upper()
    yield from (f"unknown name {key}" for key in node.keys() - OPENAPI)
    if kind not in ("", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "ARRAY", "OBJECT", "NULL"):
        yield f"type {kind}"
    if kind == "ARRAY" and not node.get("items"):
        yield "items: missing field"
    if kind == "OBJECT" and not node.get("properties") and (cautious or node is not root):
        yield "properties: should be non-empty"
    if "enum" in node and (kind != "STRING" or not all(member and isinstance(member, str) for member in node["enum"])):
        yield f"enum {json.dumps(node['enum'])}"
    if kind == "STRING" and node.get("format", "enum") not in ("enum", "date-time") and cautious:
        yield f"format {node['format']}"
    if "anyOf" in node and len(node) > 1:
        yield "other fields alongside anyOf"
    if set(node.get("required", ())) - set(node.get("properties", ())):
        yield "required names no property"
    for name in node.get("properties", ()):
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}", name):
            yield f"property key {name}"


def check_ollama(node, root, strict, cautious):
    """Ollama rejects nothing, so report the keywords that it silently drops."""
    if cautious and "$ref" in node:
        yield "$ref is lost"
    if cautious and node is root:
        for argument in root.get("properties", {}).values():
            yield from (f"{key} is lost" for key in argument.keys() - {"type", "items", "enum", "description"})
