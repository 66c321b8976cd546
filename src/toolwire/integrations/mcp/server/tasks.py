"""The tasks extension of revision 2026-07-28. A task is a view of a stored call, so any worker can serve it."""

from datetime import UTC, datetime
from typing import Annotated, Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.mcpserver import require_client_extension
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import Field

from toolwire.calls import ToolResult
from toolwire.errors import UnknownCall
from toolwire.integrations.mcp.server.elicitation import Elicitor
from toolwire.integrations.mcp.server.served_tools import ServedTools

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
TASK_METHODS = ("tasks/get", "tasks/update", "tasks/cancel")
_POLL_INTERVAL_MS = 500


class TaskParams(types.RequestParams):
    task_id: str
    input_responses: dict[str, Annotated[types.ElicitResult | Any, Field(union_mode="left_to_right")]] | None = None
    """A response of any other shape is ignored, like one with an unknown key."""


def supports_tasks(request: ServerRequestContext[Any]) -> bool:
    capabilities = request.session.client_capabilities
    extensions = capabilities.extensions if capabilities else None
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS and TASKS_EXTENSION in (extensions or ())


def describe_status(result: ToolResult, *, has_forms: bool) -> str:
    """Return what the pending `result` waits for, without the id of a job."""
    calls = result.pending_calls
    if not has_forms and (job := next((call for call in calls if call.reason == "job"), None)):
        done, total, message = job.progress or (None, None, None)
        amount = None if done is None else f"{done:g}" if total is None else f"{done:g} of {total:g}"
        details = ", ".join(filter(None, (message or job.prompt, amount)))
        return f"This call has started a job, which is still running{f' ({details})' if details else ''}."
    if not calls:
        return "This call has started, and has not finished."
    subject = "This call has started, and" if result.has_started else "This call has not run yet, and"
    return f"{subject} is waiting for {'more answers from the user' if has_forms else 'someone else to decide'}."


def build_task(result: ToolResult, task_id: str, status: str = "working") -> dict[str, Any]:
    assert result.stored_at is not None
    message = describe_status(result, has_forms=status == "input_required")
    return {
        "taskId": task_id,
        "status": status,
        "statusMessage": message if result.status == "pending" else result.status,
        "createdAt": result.stored_at.isoformat(),
        "lastUpdatedAt": datetime.now(UTC).isoformat(),
        "ttlMs": None,
        "pollIntervalMs": _POLL_INTERVAL_MS,
    }


async def handle_task_request(
    served: ServedTools, context: Any, request: ServerRequestContext[Any], params: TaskParams
) -> dict[str, Any]:
    """Handle one of `TASK_METHODS`."""
    require_client_extension(request, TASKS_EXTENSION)
    if request.request is not None and request.request.headers.get("mcp-name", params.task_id) != params.task_id:
        raise MCPError(types.HEADER_MISMATCH, "The Mcp-Name header does not match taskId.")
    elicitor = Elicitor(served.registry, context, request)
    try:
        result = await elicitor.load_result(params.task_id)
    except UnknownCall:
        raise MCPError(types.INVALID_PARAMS, "There is no task with this taskId.") from None

    if request.method == "tasks/cancel":
        await elicitor.cancel_call(result)
        return {}
    if request.method == "tasks/update":
        await elicitor.apply_responses(result, params.input_responses or {})
        if elicitor.problems:
            raise MCPError(types.INVALID_PARAMS, " ".join(elicitor.problems.values()))
        return {}

    result = await elicitor.cancel_if_unsupported(result)
    if result.status == "cancelled":
        return build_task(result, params.task_id, "cancelled") | {"statusMessage": result.text}
    if result.status != "pending":
        return build_task(result, params.task_id, "completed") | {"result": served.build_response(result)}
    if input_requests := elicitor.build_input_requests(result):
        return build_task(result, params.task_id, "input_required") | {"inputRequests": input_requests}
    return build_task(result, params.task_id)
