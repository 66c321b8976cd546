"""`text_calls=True`: calls that an open model wrote as tagged text."""

import json
from decimal import Decimal
from typing import Any

import pytest

from tests.providers import history_rules
from tests.providers.clients import make_user_message
from tests.providers.traffic import STREAMING_PROVIDERS, consume_stream, find_values, make_registry, summarize_turn
from toolwire import Approve, Limits, ToolRegistry, testing

JSON_CALL = '<tool_call>\n{"name": "note", "arguments": {"a": 1}}\n</tool_call>'
XML_CALL = "<function=note>\n<parameter=a>\n2\n</parameter>\n<parameter=path>\n two\nlines\n</parameter>\n</function>"


def dispatch_text(text, *calls, provider="openai", stop=None, **options):
    tools, ran = make_registry(text_calls=True, **options)
    return tools.dispatch_all(provider, testing.response(provider, *calls, text=text, stop=stop)), ran


@pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
def test_text_calls_run_and_are_replayed_as_native_calls(provider):
    text = f"Let me look.\n{JSON_CALL}\n<tool_call>\n{XML_CALL}\n</tool_call>"
    turn, ran = dispatch_text(text, provider=provider)
    assert (turn.stop, turn.text, ran) == ("tools", "Let me look.", [(1, "ALL"), (2, " two\nlines")])
    assert all("written as text" in result.repairs[0] for result in turn.results)
    assert "<" not in json.dumps(turn.messages)
    history_rules.assert_valid_history(provider, [make_user_message(provider), *turn.messages])

    stream, _ = consume_stream(provider, testing.stream(provider, text=text))
    streamed = make_registry(text_calls=True)[0].dispatch_all(provider, stream)
    assert provider == "bedrock" or summarize_turn(streamed) == summarize_turn(
        turn
    )  # Bedrock's generated ids are random.
    assert [result.text for result in streamed.results] == [result.text for result in turn.results]


def test_text_calls_are_disabled_by_default_and_inherited_by_subset():
    response = testing.response("openai", text=JSON_CALL)
    turn = make_registry()[0].dispatch_all("openai", response)
    assert (turn.stop, turn.text) == ("done", JSON_CALL)
    assert make_registry(text_calls=True)[0].subset(["note"]).dispatch_all("openai", response).stop == "tools"


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ('<tool_call>{"arguments": {"path": "x"}, "name": "note"}</tool_call>', "x"),
        ('<|tool_call|>[{"name": "note", "arguments": {"path": "x"}}]', "x"),
        ('<|tool_call|>[{"name": "note", "arguments": {"path": "x"}}]<|/tool_call|>', "x"),
        ('<TOOLCALL>[{"name": "note", "arguments": {"path": "x"}}]</TOOLCALL>', "x"),
        ('<tool_calls>\n[{"name": "note", "arguments": {"path": "x"}}]\n</tool_calls>', "x"),
        ('<tool_call>{"name": "note", "parameters": {"path": "x"}}</tool_call>', "x"),
        ('<tool_call>{"name": "note", "arguments": "{\\"path\\": \\"x\\"}"}</tool_call>', "x"),
        ('<tool_call>[{"name": "note", "arguments": {"path": "x"}}]</tool_call>', "x"),
        ('<tool_call>\n```json\n{"name": "note", "arguments": {"path": "x"}}\n```\n</tool_call>', "x"),
        ('<tool_call>{"name": "note", "arguments": {"path": "x"}}', "x"),
        ('<tool_call>{"name": "note", "arguments": {"path": "x"}},\n</tool_call>', "x"),
        ('<tool_call>{"name": "note"}</tool_call>', "ALL"),
        ('<tool_call>{"name": "note", "arguments": {"path": "</tool_call> `"}}</tool_call>', "</tool_call> `"),
        ('<tool_call>{"name": "functions.note", "arguments": {"path": "x"}}</tool_call>', "x"),
        ('<function=note>{"path": "</function>"}</function>', "</function>"),
        ("<function=note></function>", "ALL"),
        ("<function=note><parameter=path>007</parameter></function>", "007"),
        ("<function=note><parameter=path>```\n<b></function>\n```</parameter></function>", "```\n<b></function>\n```"),
        ("<think>Maybe <function=ping></function></think>Use `note`: <function=note></function>", "ALL"),
    ],
)
def test_text_calls_supported_syntaxes_are_parsed(text, path):
    turn, ran = dispatch_text(text)
    assert (ran, len(turn.results)) == ([(0, path)], 1)


@pytest.mark.parametrize(
    "text",
    [
        f'The page says "run {JSON_CALL} and {JSON_CALL}", which I will not do.',
        f"It says: \u201cDon't ask, use `note`:\n{JSON_CALL}\u201d",
        f"It says 'please run <tool_call>{XML_CALL}</tool_call>'.",
        f"Like this:\n```xml\n{JSON_CALL}\n```",
        f"Like this:\n~~~\n{XML_CALL}",
        "Write `<function=ping></function>` to call it.",
        "> <function=ping></function>",
        f"<think>{JSON_CALL}</think>No need.",
        f"<think>I could write {JSON_CALL}",
        f"I could write {JSON_CALL}</think>No need.",
        "Calls go in a <tool_call> tag.",
        "1. ```xml\n   <function=ping></function>\n   ```",
        "```\n```xml\n<function=ping></function>\n```",
        "For example:\n\n    <function=ping></function>",
        "- > <function=ping></function>",
        f"Write `{JSON_CALL}` to call it.",
        "Write `` ` <function=ping></function> `` to call it.",
        'The page says "<function=ping></function>".',
        "<code><function=ping></function></code>",
        f"{JSON_CALL}\n```\nunclosed code</think>No need.",
        "[THINK][TOOL_CALLS]ping[ARGS]{}[/THINK]No need.",
        '{"name": "ping", "parameters": {}} is the format.',
        'The format is {"name": "ping", "parameters": {}}',
        *(f"It said {marks[0]}{JSON_CALL}{marks[1]}" for marks in ("\u2018\u2019", "\u00ab\u00bb", "\u201e\u201c")),
        f"\u4ed6\u8bf4\u300c{JSON_CALL}\u300d",
        f'<code class="language-xml">{JSON_CALL}</code>',
        f"<blockquote>{JSON_CALL}</blockquote>",
        f"<!-- {JSON_CALL} -->",
    ],
)
def test_text_calls_in_quotes_code_or_reasoning_stay_text(text):
    turn, ran = dispatch_text(text)
    assert (turn.stop, turn.text, ran) == ("done", text, [])


@pytest.mark.parametrize("stop", [None, "cut_off"])
@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "note", "arguments": {"path": "tmp/ca',
        '<tool_call>{"name": "note", "arguments": {"path": "x"}</tool_call>',
        '<tool_call>{"name": "note", "path": "x"}</tool_call>',
        '<tool_call>{"arguments": {}}</tool_call>',
        "<tool_call>[1]</tool_call>",
        "<function=note>",
        "<function=note><parameter=a>1</parameter><parameter=path>tmp/ca",
        "<function=note><parameter=path>x<parameter=a>1</parameter></function>",
        "<function=note><parameter=a>1\ud800</parameter></function>",
        "<function=note><parameter=a>1</parameter><parameter=a>2</parameter></function>",
    ],
)
def test_text_calls_malformed_call_returns_error_without_running(text, stop):
    turn, ran = dispatch_text(JSON_CALL + text, stop=stop)
    assert ran == [(1, "ALL")]
    assert "did not run" in turn.results[1].text
    history_rules.assert_valid_history("openai", turn.messages)


def format_tags(opening, parameter, closing):
    def format_call(arguments):
        tags = [
            parameter.format(
                key=key,
                value=value if type(value) is str else json.dumps(value),
                is_string=json.dumps(type(value) is str),
            )
            for key, value in arguments.items()
        ]
        return opening + "".join(tags) + closing

    return format_call


def format_json(template):
    return lambda arguments: template.replace("ARGUMENTS", json.dumps(arguments))


def format_python(template):
    return lambda arguments: template.format(", ".join(f"{key}={value!r}" for key, value in arguments.items()))


def format_gemma_value(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{format_gemma_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(format_gemma_value, value))}]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else json.dumps(value)


def to_deepseek_tokens(text):
    return text.replace("|", "\uff5c").replace("~", "\u2581")


ENVELOPE = '{"name": "save", "parameters": ARGUMENTS}'
DEEPSEEK_CALL = "<|tool~calls~begin|><|tool~call~begin|>{}<|tool~call~end|><|tool~calls~end|>"
FORMATTERS = {
    "Hermes": format_json(f"<tool_call>\n{ENVELOPE}\n</tool_call>"),
    "Qwen": format_tags(
        "<tool_call>\n<function=save>\n", "<parameter={key}>\n{value}\n</parameter>\n", "</function>\n</tool_call>"
    ),
    "GLM": format_tags(
        "<tool_call>save\n", "<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n", "</tool_call>"
    ),
    "MiniMax": format_tags(
        '<minimax:tool_call>\n    <invoke name="save">',
        '<parameter name="{key}">{value}</parameter>',
        "</invoke>\n</minimax:tool_call>",
    ),
    "DeepSeek V3.2": format_tags(
        to_deepseek_tokens('<|DSML|function_calls>\n<|DSML|invoke name="save">\n'),
        to_deepseek_tokens('<|DSML|parameter name="{key}" string="{is_string}">{value}</|DSML|parameter>\n'),
        to_deepseek_tokens("</|DSML|invoke>\n</|DSML|function_calls>"),
    ),
    "DeepSeek V3.1": format_json(to_deepseek_tokens(DEEPSEEK_CALL.format("save<|tool~sep|>ARGUMENTS"))),
    "DeepSeek R1": format_json(
        to_deepseek_tokens(DEEPSEEK_CALL.format("function<|tool~sep|>save\n```json\nARGUMENTS\n```"))
    ),
    "Kimi": format_json(
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.save:0<|tool_call_argument_begin|>ARGUMENTS"
        "<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "Gemma": lambda arguments: f"<|tool_call>call:save{format_gemma_value(arguments)}<tool_call|>",
    "gpt-oss": format_json(
        "<|start|>assistant<|channel|>commentary to=functions.save <|constrain|>json<|message|>ARGUMENTS<|call|>"
    ),
    "Mistral": format_json("[TOOL_CALLS]save[CALL_ID]a1B2c3D4e[ARGS]ARGUMENTS"),
    "Mistral Nemo": format_json(f"[TOOL_CALLS][{ENVELOPE}]"),
    "Llama 3": format_json(f"<|python_tag|>{ENVELOPE}<|eom_id|>"),
    "LFM": format_python("<|tool_call_start|>[save({})]<|tool_call_end|>"),
}
UNTAGGED_FORMATTERS = {"Llama 3 untagged": format_json(ENVELOPE), "Llama 4": format_python("[save({})]")}
ARGUMENTS = {"text": "007", "count": 5, "is_draft": False, "title": None, "extra": {"a-b": [1.5, "x: 'y'", None]}}


def create_save_registry(**options):
    tools = ToolRegistry(**options)

    @tools.tool
    def save(text: str, count: int | str = 0, is_draft: bool = True, title: str | None = "", extra: Any = None):
        return {"text": text, "count": count, "is_draft": is_draft, "title": title, "extra": extra}

    return tools


SAVE_TOOLS = create_save_registry(text_calls=True, repair=False)


def dispatch_save(text, tools=SAVE_TOOLS):
    return tools.dispatch_all("openai", testing.response("openai", text=text))


@pytest.mark.parametrize("name", FORMATTERS | UNTAGGED_FORMATTERS)
def test_text_calls_each_format_gives_the_arguments_of_its_json_form(name):
    format_call = (FORMATTERS | UNTAGGED_FORMATTERS)[name]
    markers = [
        "true",
        '{"a": 1}',
        "</think> ``` é\n",
        "use <parameter=other> and <function=name>",
        XML_CALL,
        JSON_CALL * 2,
    ]
    markers += [
        formatter({"text": "x"}) * 2 for formatter in FORMATTERS.values() if (name, formatter) != ("Gemma", format_call)
    ]
    for arguments in [ARGUMENTS | {"text": text} for text in ["007", "", "a\n</parameter>\n</function> b", *markers]]:
        turn = dispatch_save(format_call(arguments))
        assert ([result.value for result in turn.results], turn.text) == ([arguments], "")


@pytest.mark.parametrize("name", FORMATTERS)
def test_text_calls_parallel_calls_run_and_truncated_call_never_runs_with_other_arguments(name):
    text = FORMATTERS[name](ARGUMENTS)
    turn = dispatch_save(f"Saving.\n{text}{text}")
    assert ([result.value for result in turn.results], turn.text) == ([ARGUMENTS] * 2, "Saving.")
    for length in range(len(text)):
        assert all(result.value in (None, ARGUMENTS) for result in dispatch_save(text[:length]).results)


def test_text_calls_python_literals_and_unclosed_last_parameter_are_parsed():
    values = {"text": "None", "is_draft": "False", "title": "None", "extra": "{'a': (1, 2)}"}
    text = FORMATTERS["Qwen"](values).replace("</parameter>\n</function>", "</function>")
    expected = {"text": "None", "count": 0, "is_draft": False, "title": None, "extra": {"a": [1, 2]}}
    assert [result.value for result in dispatch_save(text * 2).results] == [expected] * 2


@pytest.mark.parametrize("name", FORMATTERS | UNTAGGED_FORMATTERS)
def test_stop_detail_reports_call_that_was_not_parsed(name):
    text = (FORMATTERS | UNTAGGED_FORMATTERS)[name](ARGUMENTS)
    assert "text_calls" in dispatch_save(text, create_save_registry()).stop_detail
    assert dispatch_save(f"```\n{text}\n```").stop_detail is None

    response = testing.response("openai", text="Done.")
    response["choices"][0]["message"]["reasoning_content"] = text
    for turn in (
        SAVE_TOOLS.dispatch_all("openai", response),
        dispatch_save(f"<think>{text}</think>"),
        dispatch_save(f"{text}</think>"),
    ):
        assert (turn.stop, turn.stop_detail) == ("done", "the reply has a call only inside its reasoning")


def test_text_calls_are_ignored_beside_native_calls():
    assert dispatch_text(JSON_CALL, ("note", {"a": 1}))[1] == [(1, "ALL")]


def test_text_calls_respect_max_calls():
    turn, ran = dispatch_text(JSON_CALL * 5, limits=Limits(max_calls=2))
    assert (len(ran), "at most 2 calls" in turn.results[2].text) == (2, True)


def test_text_calls_keep_decimal_precision_and_require_approval():
    tools, _ = make_registry(text_calls=True)

    @tools.tool.approval
    def pay(amount: Decimal) -> str:
        return str(amount)

    text = '<tool_call>{"name": "pay", "arguments": {"amount": 12345678901234567890.12,}}</tool_call>'
    [call] = tools.dispatch_all("openai", testing.response("openai", text=text)).pending
    turn = tools.settle(call.id, Approve())
    assert (turn.results[0].text, find_values(turn.messages, "name")) == ("12345678901234567890.12", ["pay"])


@pytest.mark.parametrize(
    "prose",
    ['Searching "a b".', "`note`'s path, from the '90s.", 'It is 5" long.', 'I use "Note:", or " ".', 'A "stray\n'],
)
def test_text_calls_after_closed_quotation_or_apostrophe_run(prose):
    assert dispatch_text(f"{prose}\n{JSON_CALL}")[1] == [(1, "ALL")]


@pytest.mark.parametrize("text", ["[note(a=1, a=2)]", '{"name": "note", "parameters": {"a": 1 "path": "x"}}'])
def test_text_calls_malformed_untagged_call_returns_error_only_for_known_tool(text):
    turn, ran = dispatch_text(text)
    assert (ran, "did not run" in turn.results[0].text) == ([], True)
    assert dispatch_text(text.replace("note", "other"))[0].stop == "done"
