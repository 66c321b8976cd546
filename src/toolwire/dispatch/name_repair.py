"""Repair of tool names that contain chat template tokens, which open models and their servers leak."""

import re
from dataclasses import replace

from toolwire.calls import ToolCall
from toolwire.errors import UnknownTool
from toolwire.extension import Extension, ResolvedCall
from toolwire.providers import Provider
from toolwire.toolset import ToolSet

_MAX_LENGTH = 300
_TEMPLATE_TOKEN = (
    r"<\|(?:channel|constrain)\|>\w*(?: json\b)?|<[|\uff5c][^<>]*>|"
    r"</?(?:tool_call|function|parameter|arg_key|arg_value|think)>"
    r"|\[(?:TOOL_CALLS|ARGS)\]|^assistant(?=<|\s+to=)|\bto="
)
_NAME = r"(?:functions|default_api)[.:/]([\w./-]+)(?::\d+)?|([\w.:/-]+)"
_QUOTED_NAME = rf"""(?:["'`]|<function=)?(?:{_NAME})(?:\(\))?["'`>]?"""


class NameRepair(Extension):
    """Resolves a call whose name is a tool's name plus chat template tokens."""

    def resolve_call(self, toolset: ToolSet, call: ToolCall, provider: Provider) -> ResolvedCall | None:
        name = _strip_template_tokens(call.name)
        if name == call.name:
            return None
        repairs = (*call.repairs, f"read the name {call.name!r} as {name!r}")
        try:
            resolved = toolset.resolve_call(replace(call, name=name, repairs=repairs), provider)
        except UnknownTool:
            return None
        call.name = name  # The history must contain the repaired name too.
        return resolved


def _strip_template_tokens(name: str) -> str:
    """Extract the name from `read<|channel|>commentary` or `functions.read:0`. Returns `name` if it is ambiguous.

    Only chat template tokens are removed. Any other word or punctuation may identify a different tool.
    """
    if len(name) > _MAX_LENGTH:
        return name
    matches = [re.fullmatch(_QUOTED_NAME, word) for word in re.sub(_TEMPLATE_TOKEN, " ", name).split()]
    names = {match[1] or match[2] if match else name for match in matches}
    return names.pop() if len(names) == 1 else name
