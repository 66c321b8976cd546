"""Questions, inner approvals, batches and remembered approvals, as elicitation forms."""

import enum
from datetime import date
from typing import Annotated, Literal

import pytest
from mcp import Client, types
from pydantic import BaseModel, Field

from tests.integrations.mcp.sample_tools import parse_result_request
from toolwire import Context, ToolCall, ToolRegistry
from toolwire.integrations.mcp import create_server

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("mode", ["2025-06-18", "legacy", "auto"])]
APPROVAL = {"approved": True}
BATCH_PROGRAM = "await asyncio.gather(*[send(to=number) for number in range({})], return_exceptions=True)"
LOOP_PROGRAM = "for number in range({}):\n    await send(to=number)\n'done'"


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Order(BaseModel):
    size: Size
    day: date
    toppings: list[Literal["ham", "egg"]] = []
    note: str | None = None
    sizes: list[Size] = []
    counts: dict[str, int] = {}


class ScriptedUser:
    """An elicitation callback that gives `answers` in order and then repeats the last. None declines."""

    def __init__(self, *answers):
        self.answers = answers
        self.forms = []

    async def __call__(self, context, form):
        content = self.answers[min(len(self.forms), len(self.answers) - 1)]
        self.forms.append(form)
        return types.ElicitResult(action="decline" if content is None else "accept", content=content)


@pytest.fixture
def connect(mode, monkeypatch):
    if mode == "2025-06-18":
        monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", mode)

    def create_client(tools, user, **options):
        client_mode = "auto" if mode == "auto" else "legacy"
        return Client(create_server(tools, **options), mode=client_mode, elicitation_callback=user)

    return create_client


@pytest.fixture
def call_tool(connect):
    async def call_for_text(tools, user, name, arguments=None, **options):
        async with connect(tools, user, **options) as client:
            return (await client.call_tool(name, arguments)).content[0].text

    return call_for_text


def make_question_tool(answer_type):
    tools = ToolRegistry()

    @tools.tool(on_resume=lambda resumption: repr(resumption.answer))
    def ask(ctx: Context):
        return ctx.suspend_for_input("Which one?", answer_type=answer_type)

    return tools


def make_sender(**options):
    tools, recipients = ToolRegistry(code_mode=True), []

    @tools.tool.approval(**options)
    def send(to: int) -> int:
        recipients.append(to)
        return to

    return tools, recipients


@pytest.mark.parametrize(
    ("answer_type", "field_type", "value", "expected"),
    [
        (str, "string", "[1]", "[1]"),
        (int, "integer", 3, 3),
        (bool, "boolean", False, False),
        (Size, "string", "small", Size.SMALL),
        (Literal[1, 2], "string", "2", 2),
        (int | None, "string", "null", None),
        (list[int], "string", "[1, 2]", [1, 2]),
        ({"type": "object"}, "string", '{"a": 1}', {"a": 1}),
    ],
)
async def test_question_answer_has_declared_type(call_tool, answer_type, field_type, value, expected):
    user = ScriptedUser({"answer": value})
    assert await call_tool(make_question_tool(answer_type), user, "ask") == repr(expected)
    (form,) = user.forms
    assert form.message == "ask\nQuestion:\nWhich one?"
    assert form.requested_schema["properties"]["answer"]["type"] == field_type


async def test_question_model_has_field_for_each_property(call_tool, mode):
    has_arrays = mode != "2025-06-18"
    content = {"size": "large", "day": "2030-01-02", "counts": '{"a": 1}'}
    user = ScriptedUser(content | {"toppings": ["egg"] if has_arrays else '["egg"]'})
    expected = Order(size=Size.LARGE, day=date(2030, 1, 2), toppings=["egg"], counts={"a": 1})
    assert await call_tool(make_question_tool(Order), user, "ask") == repr(expected)
    fields = user.forms[0].requested_schema["properties"]
    assert (fields["size"]["enum"], fields["note"]) == (["small", "large"], {"type": "string"})
    assert fields["sizes"]["type"] == ("array" if has_arrays else "string")


async def test_question_invalid_answer_is_asked_again(call_tool):
    user = ScriptedUser({"answer": "x"}, {"answer": "7"})
    assert await call_tool(make_question_tool(Annotated[str, Field(pattern=r"^\d$")]), user, "ask") == "'7'"
    assert ["rejected" in form.message for form in user.forms] == [False, True]

    user = ScriptedUser({"answer": "["})
    assert "more answers from the user" in await call_tool(make_question_tool(list[int]), user, "ask")
    assert len(user.forms) == 10


@pytest.mark.parametrize("user", [ScriptedUser(None), None], ids=["declined", "no elicitation"])
async def test_question_without_answer_reports_that_tool_started(call_tool, user):
    tools = make_question_tool(str)
    text = await call_tool(tools, user, "ask")
    assert ("started and was stopped" in text, "did not run" in text, tools.pending()) == (True, False, [])


async def test_questions_in_turn_and_inner_approval_run_each_step_once(call_tool):
    tools, recipients = make_sender()
    steps = []

    def resume(resumption, ctx: Context):
        steps.append(resumption.state)
        if resumption.state == "first":
            return ctx.suspend_for_input("Second?", answer_type=int, state="second")
        if resumption.state == "second":
            return ctx.suspend_for_turn(tools.dispatch_calls([ToolCall("1", "send", {"to": resumption.answer})]))
        return f"{ctx.value} sent {resumption.answer.results[0].text}"

    @tools.tool(on_resume=resume)
    def delegate(ctx: Context):
        return ctx.suspend_for_input("First?", state="first")

    user = ScriptedUser({"answer": "yes"}, {"answer": 8}, APPROVAL)
    assert await call_tool(tools, user, "delegate", context="ada") == "ada sent 8"
    assert [form.message.splitlines()[-1] for form in user.forms] == ["First?", "Second?", '  "to": 8']
    assert (steps, recipients) == (["first", "second", None], [8])


@pytest.mark.parametrize(("call_count", "form_count"), [(40, 1), (60, 2)])
async def test_program_concurrent_approvals_share_forms(call_tool, call_count, form_count):
    (tools, recipients), user = make_sender(), ScriptedUser(APPROVAL)
    await call_tool(tools, user, "run_code", {"code": BATCH_PROGRAM.format(call_count)})
    assert (sorted(recipients), len(user.forms)) == (list(range(call_count)), form_count)
    assert sum(form.message.count('\n  "to": ') for form in user.forms) == call_count


async def test_program_excluded_calls_are_denied(call_tool, mode):
    tools, recipients = make_sender()
    user = ScriptedUser(APPROVAL | {"excluded": ["9"]}, APPROVAL | {"excluded": ["2"]})
    await call_tool(tools, user, "run_code", {"code": BATCH_PROGRAM.format(3)})
    assert sorted(recipients) == [0, 2]
    assert "excluded must be a list of call numbers" in user.forms[1].message
    assert ("excluded" in user.forms[0].requested_schema["properties"]) == (mode != "2025-06-18")


async def test_program_past_client_round_limit_continues_by_id(connect, mode):
    (tools, recipients), user = make_sender(), ScriptedUser(APPROVAL)
    async with connect(tools, user) as client:
        result = await client.call_tool("run_code", {"code": LOOP_PROGRAM.format(12)})
        if mode == "auto":
            result = await client.call_tool(*parse_result_request(result.content[0].text))
    assert (result.content[0].text, recipients, len(user.forms)) == ("done", list(range(12)), 12)


async def test_program_without_elicitation_lists_calls_that_ran(call_tool):
    tools, recipients = make_sender(when=lambda arguments: arguments["to"] > 0)
    text = await call_tool(tools, None, "run_code", {"code": LOOP_PROGRAM.format(2)})
    assert ("could not ask" in text, "send" in text, recipients, tools.pending()) == (True, True, [0], [])


@pytest.mark.parametrize(("is_rememberable", "form_count"), [(True, 2), (False, 6)])
async def test_remember_in_program_needs_opt_in_and_ends_with_program(call_tool, is_rememberable, form_count):
    (tools, recipients), user = make_sender(rememberable=is_rememberable), ScriptedUser(APPROVAL | {"remember": "tool"})
    for _ in range(2):
        await call_tool(tools, user, "run_code", {"code": LOOP_PROGRAM.format(3)})
    assert (len(recipients), len(user.forms)) == (6, form_count)
    assert ("remember" in user.forms[0].requested_schema["properties"]) == is_rememberable


async def test_remember_outside_program_needs_conversation_id(call_tool):
    (tools, recipients), user = make_sender(rememberable=True), ScriptedUser(APPROVAL | {"remember": "tool"})
    form_counts = []
    for chat in (None, None, "a", "a", "b"):
        options = {"conversation_id": lambda request, chat=chat: chat} if chat else {}
        await call_tool(tools, user, "send", {"to": 1}, **options)
        form_counts.append(len(user.forms))
    assert (form_counts, len(recipients)) == ([1, 2, 3, 3, 4], 5)
