"""A server's questions, sign-in URLs and tasks."""

import asyncio
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, SecretStr

from tests.integrations.mcp.processes import serve_app, wait_until
from tests.payloads import make_call_block
from toolwire import ANY_OWNER, Answer, Deny, InvalidArguments, ToolRegistry, tool_channel
from toolwire.integrations.mcp import import_tools

LEGACY = {"client_options": {"mode": "legacy"}}
FORM = {"type": "object", "properties": {"city": {"type": "string"}, "seats": {"type": "integer", "default": 1}}}
FORM_REQUEST = {"method": "elicitation/create", "params": {"message": "Where?", "requestedSchema": FORM}}
SIGN_IN = {"mode": "url", "message": "Sign in.", "url": "http://127.0.0.1/sign-in"}


@pytest.fixture
def tools():
    return ToolRegistry()


def dispatch_call(tools, name="book", **arguments):
    return tools.dispatch("openai", make_call_block(name, arguments))


def answer_question(tools, result, answer):
    return tools.settle(result.pending.id, Answer(answer), owner=ANY_OWNER).results[0]


def build_text_result(text):
    return {"resultType": "complete", "content": [{"type": "text", "text": str(text)}]}


def create_booking_server(call_tool):
    async def list_tools(request, params):
        entry = {"name": "book", "inputSchema": {"type": "object"}}
        return {"resultType": "complete", "tools": [entry], "ttlMs": 0, "cacheScope": "private"}

    server = Server("booking")
    server.add_request_handler("tools/list", types.PaginatedRequestParams, list_tools)
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    return server


def test_input_required_result_is_answered_through_another_registry(tmp_path):
    requests = []

    async def call_tool(request, params):
        requests.append(params)
        if params.input_responses:
            return build_text_result("Booked")
        questions = {"login": {"method": "elicitation/create", "params": SIGN_IN}, "trip": FORM_REQUEST}
        return {"resultType": "input_required", "inputRequests": questions, "requestState": "state"}

    first, second = (ToolRegistry(store=f"sqlite:///{tmp_path}/calls.db") for _ in range(2))
    with import_tools(first, create_booking_server(call_tool)):
        result = dispatch_call(first)
    assert (result.pending.reason, result.pending.prompt) == ("input", "Sign in.\nhttp://127.0.0.1/sign-in")
    with import_tools(second, create_booking_server(call_tool)):
        result = answer_question(second, result, True)
        assert result.pending.prompt == "Where?"
        with pytest.raises(InvalidArguments):
            answer_question(second, result, {"city": ["Oslo"]})
        assert answer_question(second, result, {"city": "Oslo"}).text == "Booked"
    _, retry = requests
    assert retry.request_state == "state"
    assert retry.input_responses["login"].action == "accept"
    assert retry.input_responses["trip"].content == {"city": "Oslo", "seats": 1}


def test_secret_in_question_is_redacted_before_it_is_stored(tmp_path):
    async def call_tool(request, params):
        if params.input_responses:
            return build_text_result(params.input_responses["form"].content)
        key_field = {"type": "string", "title": "Replace example-key", "default": "example-key"}
        schema = {"type": "object", "properties": FORM["properties"] | {"key": key_field}}
        questions = {
            "login": SIGN_IN | {"url": "http://127.0.0.1/sign-in?key=example-key"},
            "form": {"message": "Use example-key?", "requestedSchema": schema},
        }
        requests = {key: {"method": "elicitation/create", "params": params} for key, params in questions.items()}
        return {"resultType": "input_required", "inputRequests": requests}

    tools = ToolRegistry(store=f"sqlite:///{tmp_path}/calls.db")
    headers = {"X-Key": SecretStr("example-key")}
    app = create_booking_server(call_tool).streamable_http_app()
    with serve_app(app) as address, import_tools(tools, f"{address}/mcp", headers=headers):
        result = answer_question(tools, dispatch_call(tools), True)
        assert result.pending.prompt == "Use [redacted]?"
        assert "example-key" not in str(result.pending.answer_schema)
        assert answer_question(tools, result, {}).text == "{'seats': 1}"
    assert b"example-key" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


def test_call_without_question_is_not_stored(tools):
    async def call_tool(request, params):
        return build_text_result("Booked")

    with import_tools(tools, create_booking_server(call_tool)):
        assert dispatch_call(tools).text == tools.call("book", {}) == "Booked"
    assert tools.history(ANY_OWNER) == []


@pytest.mark.parametrize(("has_signed_in", "status", "request_count"), [(True, "ok", 2), (False, "error", 1)])
def test_legacy_sign_in_error_is_retried_after_answer(tools, has_signed_in, status, request_count):
    requests = []

    async def call_tool(request, params):
        requests.append(params)
        if len(requests) == 1:
            raise MCPError(-32042, "Unauthorized.", {"elicitations": [SIGN_IN | {"elicitationId": "e1"}]})
        return build_text_result("Booked")

    with import_tools(tools, create_booking_server(call_tool), **LEGACY):
        result = dispatch_call(tools)
        assert SIGN_IN["url"] in result.pending.prompt
        assert answer_question(tools, result, has_signed_in).status == status
    assert [params.input_responses for params in requests] == [None] * request_count


class City(BaseModel):
    city: str


def create_legacy_server():
    server = MCPServer("old", log_level="CRITICAL")

    @server.tool()
    async def book(ctx: Context, questions: list[str]) -> str:
        return " ".join([(await ctx.elicit(question, City)).data.city for question in questions])

    @server.tool()
    async def sleep() -> str:
        await asyncio.sleep(0.3)
        return "Slept"

    return server


def test_legacy_questions_over_http_reach_their_own_callers(tools):
    owners = ["ana", "bob", "eve"]

    async def dispatch_concurrently():
        blocks = {owner: make_call_block("book", {"questions": [f"{owner} from?", "To?"]}) for owner in owners}
        return await asyncio.gather(*(tools.adispatch("openai", blocks[owner], owner=owner) for owner in owners))

    app = create_legacy_server().streamable_http_app()
    with serve_app(app) as address, import_tools(tools, f"{address}/mcp", **LEGACY):
        results = asyncio.run(dispatch_concurrently())
        assert [result.pending.prompt for result in results] == [f"{owner} from?" for owner in owners]
        results = [answer_question(tools, result, {"city": result.owner}) for result in results]
        texts = [answer_question(tools, result, {"city": "Oslo"}).text for result in results]
    assert texts == [f"{owner} Oslo" for owner in owners]


def test_legacy_question_without_request_stream_waits_for_other_calls(tools):
    async def dispatch_concurrently():
        calls = [make_call_block("sleep", {}), make_call_block("book", {"questions": ["To?"]})]
        return await asyncio.gather(*(tools.adispatch("openai", call) for call in calls))

    with serve_app(create_legacy_server().sse_app()) as address, import_tools(tools, f"{address}/sse"):
        other, asking = asyncio.run(dispatch_concurrently())
        assert other.text == "Slept"
        assert answer_question(tools, asking, {"city": "Oslo"}).text == "Oslo"


@pytest.mark.parametrize("answer_count", [0, 1])
@pytest.mark.parametrize("is_cancelled", [False, True])
def test_closed_legacy_question_releases_only_its_own_session_slot(tools, is_cancelled, answer_count):
    options = {"headers": lambda ctx: {"X-User": "ana"}, "max_sessions": 2, "timeout": 10, **LEGACY}
    app = create_legacy_server().streamable_http_app()
    with serve_app(app) as address, import_tools(tools, f"{address}/mcp", **options):
        other = dispatch_call(tools, questions=["To?"])
        result = dispatch_call(tools, questions=["From?", "To?"])
        for _ in range(answer_count):
            result = answer_question(tools, result, {"city": "Bergen"})
        if is_cancelled:
            tools.cancel(result.pending.turn_id)
        else:
            tools.settle(result.pending.id, Deny())
        assert dispatch_call(tools, questions=[]).status == "ok"
        assert answer_question(tools, other, {"city": "Oslo"}).text == "Oslo"


def test_legacy_question_answered_after_disconnect_is_unknown(tools):
    with import_tools(tools, create_legacy_server(), **LEGACY):
        result = dispatch_call(tools, questions=["To?"])
    with import_tools(tools, create_legacy_server(), **LEGACY):
        assert answer_question(tools, result, {"city": "Oslo"}).status == "unknown"


@pytest.fixture(params=["2025-11-25", "2026-07-28"])
def import_task_server(request, tools):
    command = [sys.executable, "-S", Path(__file__).with_name("task_server.py"), request.param]
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(import_tools(tools, command, **options))


def test_task_only_tool_is_polled_until_it_ends(tools, import_task_server):
    import_task_server()
    messages = []
    tools.bus.subscribe(tool_channel("build", "progress"), lambda event: messages.append(event.message))
    assert dispatch_call(tools, "build", statuses=["working", "working", "completed"]).text == "Built"
    assert messages == ["Compiling"]
    failed, cancelled = (dispatch_call(tools, "build", statuses=[status]) for status in ("failed", "cancelled"))
    assert (failed.status, cancelled.status) == ("error", "unknown")
    assert "Disk full" in failed.text


def test_task_question_becomes_pending_call(tools, import_task_server):
    import_task_server()
    result = dispatch_call(tools, "build", statuses=["input_required", "completed"])
    assert result.pending.prompt == "Target?"
    assert answer_question(tools, result, {"target": "arm"}).text == "Built arm"


def test_task_answer_that_cannot_be_sent_is_unknown(tools, tmp_path):
    script = tmp_path / "task_server.py"
    source = Path(__file__).with_name(script.name).read_text()
    script.write_text(source.replace('state["cancellation_count"]))', "sys.exit()))"))
    with import_tools(tools, [sys.executable, "-S", script, "2026-07-28"]):
        question = dispatch_call(tools, "build", statuses=["input_required"])
        script.unlink()
        assert dispatch_call(tools, "count_cancellations").status == "unknown"  # The server exits.
        assert answer_question(tools, question, {"target": "docs"}).status == "unknown"


def test_task_is_cancelled_at_max_timeout(tools, import_task_server):
    import_task_server(timeout=0.5, max_timeout=0.6)
    assert dispatch_call(tools, "build", statuses=["working"]).status == "unknown"
    wait_until(lambda: dispatch_call(tools, "count_cancellations").text == "1")
