"""Determine whether a lowered form can be a valid value of a sibling, which is another branch of the same union.

A valid value is never restored, so a lowered form is used only if every sibling rejects it. These checks are
conservative: if in doubt, they report that a sibling can accept it.
"""

from toolwire.schema.flatten import Flattener, filter_by_type, is_open
from toolwire.schema.keywords import SCALARS, Json, has_type

_JSON_PREFIXES = tuple("{[-0123456789")
_NEVER_LOWERED = ("string", "boolean", "null")
_NEVER_A_LOWERED_FORM = ("boolean", "integer", "number")


def find_siblings(own: list[Json], branches: list[Json]) -> list[Json]:
    """Return the `branches` that are not in `own` and can accept a lowered form of one of `own`."""
    if all(branch.get("type") in _NEVER_LOWERED for branch in own):
        return []
    own_ids = set(map(id, own))
    others = [branch for branch in branches if id(branch) not in own_ids]
    return [branch for branch in others if branch.get("type") not in _NEVER_A_LOWERED_FORM]


def count_comparisons(own: list[Json], branches: list[Json]) -> int:
    """Return an upper bound on the pairs that `find_siblings` yields for all of `own`."""
    return sum(branch.get("type") not in _NEVER_LOWERED for branch in own) * len(branches)


def can_accept_json_text(branches: list[Json]) -> bool:
    for branch in filter_by_type(branches, "string"):
        if "enum" not in branch or any(member.startswith(_JSON_PREFIXES) for member in branch["enum"]):
            return True
    return False


def can_accept_object(sibling: Json, branch: Json, flattener: Flattener, all_required: bool) -> bool:
    """Return False if `sibling` rejects every object sent for `branch`. With `all_required`, none omits a property."""
    if sibling.get("type", "object") != "object":
        return False
    declared = branch.get("properties", {})
    required = branch.get("required", ())
    if not is_open(branch) and any(name not in declared for name in sibling.get("required", ())):
        return False
    for name in declared if all_required else required:
        own_branches = flattener.get_branches(declared[name])
        sibling_branches = flattener.get_branches(flattener.get_member_schema(sibling, name))
        if own_branches and not sibling_branches and name not in sibling.get("properties", ()):
            return False
        if name in required and all(_are_disjoint(left, right) for left in own_branches for right in sibling_branches):
            return False
    return True


def _are_disjoint(left: Json, right: Json) -> bool:
    """Return whether two branches are scalars with no common value, even when sent as text."""
    if left.get("type") not in SCALARS or right.get("type") not in SCALARS:
        return False
    if "enum" in left and "enum" in right:
        return _get_members_and_texts(left).isdisjoint(_get_members_and_texts(right))
    if "enum" in left or "enum" in right:
        return False
    return not has_type(left["type"], right["type"]) and not has_type(right["type"], left["type"])


def _get_members_and_texts(branch: Json) -> set[object]:
    return {*branch["enum"], *map(str, branch["enum"])}
