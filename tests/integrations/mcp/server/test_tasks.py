"""Jobs: a task for a client that has the extension, and an id for any other."""

import asyncio
from typing import Any, Literal

import pytest
from mcp import Client, MCPError, types
from mcp.client.extension import ClientExtension, ResultClaim
from pydantic import RootModel

from tests.integrations.mcp.processes import serve_app
from tests.integrations.mcp.sample_tools import parse_result_request
from toolwire import Answer, Context, Fail, Suspension, ToolRegistry
from toolwire._utils.ids import hash_parts
from toolwire.integrations.mcp import aimport_tools, create_server

pytestmark = pytest.mark.anyio


class CreatedTask(types.Result):
    result_type: Literal["task"]
    task_id: str


class TaskRequest(types.Request[dict[str, Any], str]):
    name_param = "taskId"


class Tasks(ClientExtension):
    """Declares the extension, and returns a task's id as the text of the result."""

    identifier = "io.modelcontextprotocol/tasks"

    def claims(self):
        async def return_id(task, context):
            return types.CallToolResult(content=[types.TextContent(text=task.task_id)], is_error=True)

        return [ResultClaim(result_type="task", model=CreatedTask, resolve=return_id)]


async def send_task_request(client, method, task_id, **params):
    request = TaskRequest(method=f"tasks/{method}", params={"taskId": task_id, **params})
    return (await client.session.send_request(request, RootModel[dict[str, Any]])).root


async def call_for_text(client, name, arguments=None):
    return (await client.call_tool(name, arguments)).content[0].text


async def answer_question(context, form):
    return types.ElicitResult(action="accept", content={"answer": 2})


@pytest.fixture
def tools():
    tools = ToolRegistry()

    @tools.tool(suspendable=True)
    def deploy(ctx: Context) -> dict[str, int] | Suspension:
        return ctx.suspend_for_job(message="Deploying")

    def resume_build(resumption, ctx: Context):
        if resumption.state:
            return f"{ctx.value} built {resumption.answer}"
        return ctx.suspend_for_input("How many?", answer_type=int, state=True)

    @tools.tool(on_resume=resume_build)
    def build(ctx: Context):
        return ctx.suspend_for_job()

    return tools


def create_task_client(tools):
    return Client(create_server(tools, context="ada"), extensions=[Tasks()], elicitation_callback=answer_question)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_job_without_tasks_is_fetched_by_id(tools, mode):
    async with Client(create_server(tools), mode=mode) as client:
        text = await call_for_text(client, "deploy")
        (job,) = tools.pending()
        assert ("Deploying" in text, job.id in text) == (True, False)
        request = parse_result_request(text)
        tools.report_progress(job.id, 1, 4, "Uploading")
        assert "(Uploading, 1 of 4)" in await call_for_text(client, *request)
        tools.settle(job.id, Answer({"version": 7}), resume=False)
        assert (await client.call_tool(*request)).structured_content == {"version": 7}


@pytest.mark.parametrize(
    ("decision", "expected"), [(Answer({"version": 7}), (False, {"version": 7})), (Fail("Disk full"), (True, None))]
)
async def test_task_completes_with_result_of_job(tools, decision, expected):
    async with create_task_client(tools) as client, create_task_client(tools) as other_connection:
        task_id = await call_for_text(client, "deploy")
        assert (await send_task_request(client, "get", task_id))["status"] == "working"
        tools.settle(tools.pending()[0].id, decision, resume=False)
        task = await send_task_request(other_connection, "get", task_id)
    assert task["status"] == "completed"
    assert (task["result"]["isError"], task["result"].get("structuredContent")) == expected


async def test_client_cannot_settle_or_cancel_job(tools):
    async with create_task_client(tools) as client:
        task_id = await call_for_text(client, "deploy")
        (job,) = tools.pending()
        answer = {"action": "accept", "content": {"answer": "x", "approved": True}}
        responses = dict.fromkeys((job.id, task_id, hash_parts(job.id)), answer)
        await send_task_request(client, "update", task_id, inputResponses=responses)
        await send_task_request(client, "cancel", task_id)
        await client.session.call_tool(
            "deploy", {}, request_state=task_id, input_responses=responses, allow_claimed=True
        )
        for wrong_id in (job.id, job.turn_id, ""):
            with pytest.raises(MCPError, match="no task"):
                await send_task_request(client, "get", wrong_id)
    assert tools.pending() == [job]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_task_question_after_job_is_input_request(tools, is_cancelled):
    async with create_task_client(tools) as client:
        task_id = await call_for_text(client, "build")
        tools.settle(tools.pending()[0].id, Answer(None), resume=False)
        task = await send_task_request(client, "get", task_id)
        (key,) = task["inputRequests"]
        assert task["status"] == "input_required"

        def send_answer(answer):
            responses = {key: {"action": "accept", "content": {"answer": answer}}}
            return send_task_request(client, "update", task_id, inputResponses=responses)

        with pytest.raises(MCPError, match="integer"):
            await send_answer("many")
        if is_cancelled:
            await send_task_request(client, "cancel", task_id)
        await send_answer(3)
        task = await send_task_request(client, "get", task_id)
    if is_cancelled:
        assert (task["status"], "started and was stopped" in task["statusMessage"]) == ("cancelled", True)
    else:
        assert task["result"]["content"][0]["text"] == "ada built 3"


async def test_task_over_http_is_polled_by_imported_tool(tools):
    importer = ToolRegistry()
    with serve_app(create_server(tools).streamable_http_app()) as address:
        async with await aimport_tools(importer, f"{address}/mcp"), asyncio.timeout(30):
            call = asyncio.create_task(importer.acall("deploy", {}))
            while not tools.pending():
                await asyncio.sleep(0.01)
            tools.settle(tools.pending()[0].id, Answer({"version": 7}), resume=False)
            assert await call == {"version": 7}
