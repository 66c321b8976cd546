"""The formats in which the chat templates of open models write a call. Every field is a regular expression."""

from typing import NamedTuple


class TextFormat(NamedTuple):
    opening: str
    """The start of a call. With a group `name` its arguments follow, and otherwise an object with both does."""
    closing: str
    parameter: str = ""
    """The tag before each value, with the group `key`, and `is_string` if it has a type. Empty for a literal."""
    parameter_closing: str = ""
    separator: str = "(?!)"
    """The text between two calls that share `opening`. It has the same groups."""
    has_marker: bool = True
    """False if the format is recognized only by being the whole reply. A malformed call must then name a tool."""


_NAME = r"(?P<name>[\w.:/-]{1,200}+)"
_DSML = r"(?:\uff5cDSML\uff5c ?)?"
_REPLY_START = r"(?:\A|(?<=</think>))\s*+"
_LIST_START = r"(?:\[\s*+|(?=\{))"
_NEXT_OBJECT = r"\s*+[,;]\s*+(?=\{)"
_NEXT_FUNCTION = rf"\s*+,\s*+{_NAME}(?=\()"
_LLAMA_END = r"\s*+(?:<\|eo[mt]_id\|>|\Z)"
_DEEPSEEK_CALL = r"<\uff5ctool\u2581call\u2581{}\uff5c>"

FORMATS = {
    "Qwen": TextFormat(
        r"<function=(?P<name>[^<>\n]{1,200}+)>(?!\s*+\{)",
        "</function>",
        r"<parameter=(?P<key>[^<>\n]{1,200}+)>(?:\r?\n)?",
        r"(?:\r?\n)?</parameter>",
    ),
    "GLM": TextFormat(
        rf"<tool_call>\n?{_NAME}",
        "</tool_call>",
        r"<arg_key>(?P<key>[^<>\n]{1,200}+)</arg_key>\s*+<arg_value>",
        "</arg_value>",
    ),
    "DeepSeek V3.2, MiniMax": TextFormat(
        rf'<{_DSML}invoke name="{_NAME}">',
        rf"</{_DSML}invoke>",
        rf'<{_DSML}parameter name="(?P<key>[^<>"\n]{{1,200}}+)"(?: string="(?P<is_string>true|false)")?>',
        rf"</{_DSML}parameter>",
    ),
    "Hermes": TextFormat(
        rf"<(?:tool_calls?|\|tool_call\||TOOLCALL)>\s*+(?:```\w*+\s*+)?{_LIST_START}",
        r"[\s,\]`]*+(?:<(?:/tool_calls?|\|/tool_call\||/TOOLCALL)>|(?=<tool_call>)|\Z)",
        separator=_NEXT_OBJECT,
    ),
    "DeepSeek V3": TextFormat(
        _DEEPSEEK_CALL.format("begin")
        + rf"(?:function(?=<[^>]*+>[\w.:/-]++\s)<[^>]*+>)?{_NAME}(?:<\uff5ctool\u2581sep\uff5c>|\s*+```json)\s*+",
        r"[\s`]*+" + _DEEPSEEK_CALL.format("end"),
    ),
    "Kimi K2": TextFormat(
        r"<\|tool_call_begin\|>\s*+(?:functions\.)?(?P<name>[\w./-]{1,200}+):\d++\s*+<\|tool_call_argument_begin\|>\s*+",
        r"\s*+<\|tool_call_end\|>",
    ),
    "Gemma": TextFormat(
        rf"(?:<\|tool_call>|<start_function_call>)call:{_NAME}", r"\s*+(?:<tool_call\|>|<end_function_call>|\Z)"
    ),
    "gpt-oss": TextFormat(
        rf"(?:<\|channel\|>\w++)? ?to=functions\.{_NAME}"
        r"(?:<\|(?:channel|constrain)\|>|[a-z ]){0,40}+<\|message\|>\s*+",
        r"\s*+(?:<\|call\|>|\Z)",
    ),
    "Mistral": TextFormat(rf"\[TOOL_CALLS\]\s*+{_NAME}(?:\[CALL_ID\]\w++)?(?:\[ARGS\]\s*+|(?=\{{))", ""),
    "Mistral Nemo": TextFormat(r"\[TOOL_CALLS\]\s*+\[\s*+", r"\s*+\]", separator=_NEXT_OBJECT),
    "Llama function tag": TextFormat(r"<function=(?P<name>[^<>\n]{1,200}+)>\s*+(?=\{)", r"\s*+</function>"),
    "Llama 3": TextFormat(rf"<\|python_tag\|>\s*+{_LIST_START}(?=\{{)", rf"\]?{_LLAMA_END}", separator=_NEXT_OBJECT),
    "Llama 3 built-in": TextFormat(r"<\|python_tag\|>\s*+(?P<name>\w{1,200}+)\.call(?=\()", _LLAMA_END),
    "Llama 4, LFM": TextFormat(
        rf"<\|(?:python_start|python_tag|tool_call_start)\|>\s*+\[\s*+{_NAME}(?=\()",
        r"\s*+\]\s*+(?:<\|(?:python_end|tool_call_end|eo[mt]_id)\|>|\Z)",
        separator=_NEXT_FUNCTION,
    ),
    "Llama 3 without a tag": TextFormat(
        rf'{_REPLY_START}(?=\{{\s*+(?:"type":\s*+"function",\s*+)?"name":\s*+"[\w.:/-]++",\s*+"(?:parameters|arguments)")',
        _LLAMA_END,
        separator=_NEXT_OBJECT,
        has_marker=False,
    ),
    "Llama 4 without a tag": TextFormat(
        rf"{_REPLY_START}\[{_NAME}(?=\(\s*+(?:\w++\s*+=|\)))",
        rf"\s*+\]{_LLAMA_END}",
        separator=_NEXT_FUNCTION,
        has_marker=False,
    ),
}

WRAPPER = (
    rf"</?(?:\w++:|{_DSML})(?:tool_calls?|function_calls| ?calls)>|<\|tool_calls_section_(?:begin|end)\|>"
    r"|<\uff5ctool\u2581calls\u2581(?:begin|end)\uff5c>|<\|start\|>assistant|<\|tool_response>"
)
"""The tags that enclose the calls of a reply."""

REASONING = (
    r"<(?:seed:)?think(?:ing)?>|\[THINK\]|<\|channel>thought|<\|channel\|>analysis<\|message\|>",
    r"</(?:seed:)?think(?:ing)?>|\[/THINK\]|<channel\|>|<\|end\|>(?=<\|start\|>)",
)
"""The opening and the closing tags of reasoning."""
