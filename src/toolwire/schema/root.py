"""Merge the root of a tool's schema into the single object schema that providers require."""

from toolwire.schema.flatten import CONDITIONAL, ORIGIN, Flattener, is_open
from toolwire.schema.keywords import (
    HINTS,
    Json,
    build_any_of,
    deduplicate_values,
    dump_json,
    omit_keywords,
    select_keywords,
)

WHOLE_ARGUMENTS = "toolwire_json"
"""The only property of a free-form root, in a dialect that cannot express a free-form object."""

_PRESENCE_KEYWORDS = ("minProperties", "maxProperties", "dependentRequired", "not")


def has_open_root(branch: Json) -> bool:
    """Return whether a root `branch` allows additional properties. Unlike for a nested object, the default is no."""
    return is_open({"additionalProperties": False} | branch)


def is_free_form_root(branches: list[Json]) -> bool:
    """Return whether a root is free-form, and so can be sent as JSON text in `WHOLE_ARGUMENTS`."""
    return any(map(has_open_root, branches)) and not any(branch.get("properties") for branch in branches)


def merge_root(root: Json, flattener: Flattener) -> tuple[Json, str]:
    """Return one object schema that accepts every value of `root`, and a description of the union that it omits."""
    branches = flattener.get_branches(root)
    hints = select_keywords(root, HINTS)
    if len(branches) == 1:
        return omit_keywords(branches[0], ORIGIN) | hints, ""

    variants: dict[str, list[Json]] = {}
    for branch in branches:
        for name, node in branch.get("properties", {}).items():
            variants.setdefault(name, []).append(node)
    required = [set(branch.get("required", ())) for branch in branches]
    always_required = set.intersection(*required)
    ever_required = set.union(*required)
    open_branches = [branch for branch in branches if has_open_root(branch)]

    properties = {}
    for name, nodes in variants.items():
        properties[name] = _merge_property(name, nodes, open_branches, name in ever_required, flattener)
    merged: Json = {
        "type": "object",
        "properties": properties,
        "required": [name for name in variants if name in always_required],
    }
    if open_branches or all(branch.get("additionalProperties") is False for branch in branches):
        merged["additionalProperties"] = bool(open_branches)
    merged[CONDITIONAL] = [name for branch in branches for name in branch.get(CONDITIONAL, ())]

    common = {name for name, nodes in variants.items() if len(nodes) == len(branches)}
    shared = {name for name in common if len(deduplicate_values(variants[name])) == 1}
    shared -= ever_required - always_required
    summaries = deduplicate_values([_summarize_branch(branch, shared, flattener) for branch in branches])
    quantifier = "exactly" if "oneOf" in root else "at least"
    merged |= select_keywords(root, _PRESENCE_KEYWORDS) | hints
    return merged, f"give {quantifier} one of: {' | '.join(summaries)}"


def _merge_property(
    name: str, nodes: list[Json], open_branches: list[Json], is_ever_required: bool, flattener: Flattener
) -> Json:
    unlisted = [
        flattener.get_member_schema(branch, name)
        for branch in open_branches
        if name not in branch.get("properties", ())
    ]
    merged = build_any_of(nodes + unlisted)
    if is_ever_required:
        # Its presence selects a branch, so null cannot represent omission.
        if merged.get("default") is None:
            return omit_keywords(merged, "default")
        return merged
    if all(flattener.get_default(node) is None for node in nodes):
        return merged | {"default": None}
    return merged


def _summarize_branch(branch: Json, shared: set[str], flattener: Flattener) -> str:
    """Summarize `branch`, as in `{kind="cat", lives, toy?}`."""
    parts = []
    for name, node in branch.get("properties", {}).items():
        if name in shared:
            continue
        part = name
        if name not in branch.get("required", ()):
            part += "?"
        members = flattener.get_enum_values(node)
        if len(members) == 1:
            part += f"={dump_json(members[0])}"
        parts.append(part)
    return f"{{{', '.join(parts)}}} {branch.get('description', '')}".rstrip()
