"""The web process: one approval tool that starts a Celery task. It keeps no state, so it can be killed at any time."""

import os
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Header, Request
from fastapi.responses import JSONResponse
from worker import run_deploy

from toolwire import Approve, Context, Suspension, ToolRegistry, ToolwireError, Turn, UnknownCall, testing

tools = ToolRegistry(store=os.environ["DATABASE_URL"])
app = FastAPI()

# A placeholder for authentication. A real application gets the user from its session.
User = Annotated[str, Header(alias="X-User")]


@tools.tool.approval(suspendable=True)
def deploy(service: Literal["api", "billing"], ctx: Context) -> str | Suspension:
    """Deploy a service to production."""
    run_deploy.delay(service, ctx.pending_id)
    return ctx.suspend_for_job(message=f"Deploying {service}", expires_in=3600)


def serialize_turn(turn: Turn) -> dict[str, Any]:
    return {
        "id": turn.id,
        "approvals": [{"id": call.id, "arguments": call.arguments} for call in turn.pending if call.reason != "job"],
        # A job's id is for the worker only.
        "jobs": [{"message": call.prompt, "progress": call.progress} for call in turn.pending if call.reason == "job"],
        "results": [{"status": result.status, "text": result.text} for result in turn.results if result.text],
        # True in exactly one response. That request would append turn.messages and call the model.
        "just_finished": turn.just_finished,
    }


@app.post("/deploys/{service}")
def request_deploy(service: str, user: User) -> dict[str, Any]:
    response = testing.response("anthropic", ("deploy", {"service": service}))  # in place of a model's response
    return serialize_turn(tools.dispatch_all("anthropic", response, owner=user))


@app.post("/approvals/{id}")
def approve_call(id: str, user: User) -> dict[str, Any]:
    return serialize_turn(tools.settle(id, Approve(), owner=user))


@app.get("/turns/{id}")
def get_turn(id: str, user: User) -> dict[str, Any]:
    return serialize_turn(tools.turn(id, user))


@app.exception_handler(ToolwireError)
def handle_error(request: Request, error: ToolwireError) -> JSONResponse:
    return JSONResponse({"error": str(error)}, 404 if isinstance(error, UnknownCall) else 400)
