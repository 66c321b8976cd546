"""Serialize a request body as XML, following the `xml` fields of its schema."""

import re
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from toolwire.errors import ToolError
from toolwire.integrations.openapi.fields import JsonObject, is_true, to_object, to_string
from toolwire.integrations.openapi.schema_graph import SchemaGraph
from toolwire.integrations.openapi.styles import serialize_value

_NAME = re.compile(r"[^\W\d][\w.:-]*")
_FORBIDDEN_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NIL_ATTRIBUTES = {"xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance", "xsi:nil": "true"}


def write_xml(value: Any, source: Any, graph: SchemaGraph, default_name: str = "request") -> bytes:
    """Serialize `value` according to the schema `source`."""
    container = Element("container")
    name = to_string(_get_xml_options(source, graph).get("name")) or graph.read(source).node.name
    if not name and isinstance(value, dict) and len(value) == 1:
        # The schema has no name of its own, so its one property is the root element.
        _fill_element(container, default_name, value, source, graph)
    if len(container) != 1:
        container.clear()
        _add_element(container, name or default_name, value, source, graph)
    # A parser would read a literal carriage return as a line feed.
    return tostring(container[0], encoding="unicode").replace("\r", "&#13;").encode()


def _fill_element(element: Element, name: str, value: Any, source: Any, graph: SchemaGraph) -> None:
    """Add the content of `value` to `element`. An array's items are named `name` by default."""
    node = graph.read(source).node
    if isinstance(value, dict):
        properties = node.properties
        # Schema order comes first, because an XML schema's sequence is ordered.
        for key in dict.fromkeys([*properties, *value]):
            if key in value:
                _add_node(element, key, value[key], properties.get(key), graph)
    elif isinstance(value, list):
        prefix_items = [child.source for child in node.children if child.keyword == "prefixItems"]
        for index, item in enumerate(value):
            _add_node(element, name, item, prefix_items[index] if index < len(prefix_items) else node.items, graph)
    elif len(element):
        element[-1].tail = (element[-1].tail or "") + _to_text(value)
    else:
        element.text = (element.text or "") + _to_text(value)


def _add_node(parent: Element, name: str, value: Any, source: Any, graph: SchemaGraph) -> None:
    xml_options = _get_xml_options(source, graph)
    node_type = xml_options.get("nodeType")
    if node_type is None and isinstance(value, list) and not is_true(xml_options.get("wrapped")):
        node_type = "none"
    if node_type == "attribute" or is_true(xml_options.get("attribute")):
        if value is not None:
            parent.set(_get_qualified_name(parent, name, xml_options), _to_text(value))
    elif node_type not in ("none", "text", "cdata"):
        _add_element(parent, name, value, source, graph)
    elif value is not None:  # A CDATA section and escaped text are the same to a parser.
        _fill_element(parent, name, value, source, graph)


def _add_element(parent: Element, name: str, value: Any, source: Any, graph: SchemaGraph) -> None:
    xml_options = _get_xml_options(source, graph)
    element = SubElement(parent, name)
    element.tag = _get_qualified_name(element, name, xml_options)
    if value is None:
        element.attrib |= _NIL_ATTRIBUTES
    else:
        _fill_element(element, to_string(xml_options.get("name")) or name, value, source, graph)


def _to_text(value: Any) -> str:
    text = serialize_value(value)
    if match := _FORBIDDEN_CHARACTER.search(text):
        raise ToolError(f"XML can't hold the character {match[0]!a}. Nothing was sent.")
    return text


def _get_qualified_name(element: Element, name: str, xml_options: JsonObject) -> str:
    """Return the name to write, and declare its namespace on `element`."""
    name = to_string(xml_options.get("name")) or name
    prefix = to_string(xml_options.get("prefix"))
    declaration = "xmlns"
    if prefix:
        name = f"{prefix}:{name}"
        declaration = f"xmlns:{prefix}"
    if not _NAME.fullmatch(name):
        raise ToolError(f"{name!r:.100} can't be a name in XML. Nothing was sent.")
    if xml_options.get("namespace"):
        element.set(declaration, to_string(xml_options["namespace"]))
    return name


def _get_xml_options(source: Any, graph: SchemaGraph) -> JsonObject:
    return to_object(graph.get_field(source, "xml"))
