"""Lowering for Ollama, whose client keeps only `type`, `items`, `enum` and `description` of each argument."""

from toolwire._utils.json_pointer import join_pointer
from toolwire.schema.flatten import CONDITIONAL, Flattener, filter_by_type, get_covering_type
from toolwire.schema.keywords import (
    APPLICATORS,
    HINTS,
    RULES,
    Json,
    deduplicate_values,
    dump_json,
    omit_keywords,
    select_keywords,
)
from toolwire.schema.lowering.descriptions import append_remarks, prepend_description
from toolwire.schema.lowering.standard import StandardLowering

_ROOT_KEYWORDS = ("type", "properties", "required", "description")


class OllamaLowering(StandardLowering):
    """Applies the standard lowering, then moves the keywords that Ollama would drop into the description."""

    def lower_root(self) -> Json:
        root = super().lower_root()
        retained = select_keywords(root, _ROOT_KEYWORDS)
        retained["properties"] = {
            name: self._lower_argument(node, join_pointer("#/properties", name))
            for name, node in root["properties"].items()
        }
        rules = select_keywords(root, RULES)
        dropped = [keyword for keyword, value in rules.items() if keyword not in retained and value is not False]
        return append_remarks(retained, *(self.describe_keyword(keyword, root[keyword], "#") for keyword in dropped))

    def _lower_argument(self, node: Json, path: str) -> Json:
        branches = Flattener({}, frozenset(), generated=True).get_branches(node)
        not_null = [omit_keywords(branch, CONDITIONAL) for branch in branches if branch.get("type") != "null"]
        retained = _select_retained_keywords(branches, not_null)

        dropped = {keyword: value for keyword, value in select_keywords(node, HINTS).items() if value is not None}
        description = dropped.pop("description", None)
        dropped_by_branch = [omit_keywords(branch, "type", *retained) for branch in not_null]
        if len(dropped_by_branch) == 1:
            retained = prepend_description(retained, dropped_by_branch[0].pop("description", None))
            dropped = dropped_by_branch[0] | dropped
        elif any(dropped_by_branch):
            dropped["anyOf"] = not_null
        retained = prepend_description(retained, description)

        if APPLICATORS.isdisjoint(dropped):
            remarks = [self.describe_keyword(keyword, value, path) for keyword, value in dropped.items()]
            return append_remarks(retained, *remarks)
        message = "Ollama drops nested schemas, so this one is in the description, and checked locally"
        self.add_finding(path, "local", message)
        return append_remarks(retained, f"JSON Schema: {dump_json(dropped)}")


def _select_retained_keywords(branches: list[Json], not_null: list[Json]) -> Json:
    retained = get_covering_type(branches)
    if not_null and all("enum" in branch for branch in not_null):
        retained["enum"] = deduplicate_values([member for branch in branches for member in branch.get("enum", [None])])
    arrays = filter_by_type(not_null, "array")
    if len(arrays) == 1 and "items" in arrays[0] and "prefixItems" not in arrays[0]:
        retained["items"] = arrays[0]["items"]
    return retained
