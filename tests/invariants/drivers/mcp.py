"""The MCP server, through the official client in this process."""

import asyncio
import json
import re
from typing import ClassVar

from mcp import Client, MCPError, types
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken

from tests.invariants.drivers.base import CONTEXT, Capability, Driver, Outcome, Request
from toolwire import Answer, Approve, Deny
from toolwire.integrations.mcp import create_server

_ARGUMENT_LINE = re.compile(r'^  "(\w+)": (.*)$', re.MULTILINE)
_RESULT_REQUEST = re.compile(r"For its result, call (\w+) with (\{.*\})")


def encode_decision(decision):
    match decision:
        case Approve(remember=remember):
            return types.ElicitResult(action="accept", content={"approved": True, "remember": remember or "no"})
        case Answer(output=output):
            return types.ElicitResult(action="accept", content={"answer": output})
        case Deny():
            return types.ElicitResult(action="decline")


def parse_form(key, form):
    if "approved" not in form.requested_schema["properties"]:
        return Request(key, "input", prompt=form.message.splitlines()[-1])
    return Request(key, "approval", {name: json.loads(value) for name, value in _ARGUMENT_LINE.findall(form.message)})


class McpDriver(Driver):
    """Revision 2026-07-28, in which the client retries the call with its responses."""

    limitations: ClassVar = {
        Capability.EDITS: "An approval form has no fields for the arguments.",
        Capability.PARALLEL_CALLS: "A request has one call.",
    }
    rejection_errors = (MCPError,)
    mode = "2026-07-28"

    def __init__(self, tools):
        super().__init__(tools)
        self.server = create_server(tools, context=CONTEXT, conversation_id=lambda request: self.conversation_id)

    def get_owner(self, user):
        return f'["app",null,"{user}"]'

    def send_calls(self, calls, user):
        (call,) = calls
        return self.send_request(user, call)

    def send_decision(self, outcome, decision, user):
        call, request_state = outcome.state
        responses = {request.id: encode_decision(decision) for request in outcome.requests} if decision else None
        return self.send_request(user, call, request_state=request_state, input_responses=responses)

    def send_request(self, user, call, respond=lambda form: Deny(), **options):
        forms = []

        async def handle_elicitation(context, form):
            forms.append(form)
            return encode_decision(respond(form))

        async def call_tool():
            auth_context_var.set(AuthenticatedUser(AccessToken(token="t", client_id="app", subject=user, scopes=[])))
            async with Client(self.server, mode=self.mode, elicitation_callback=handle_elicitation) as client:
                try:
                    return await client.session.call_tool(*call, allow_input_required=True, **options)
                except MCPError as error:  # The client's task group would wrap it in an ExceptionGroup.
                    return error

        response = asyncio.run(call_tool())
        if isinstance(response, MCPError):
            raise response
        outcome = Outcome(displayed=repr(forms) + response.model_dump_json(), state=(call, None))
        if isinstance(response, types.InputRequiredResult):
            outcome.requests = [parse_form(key, request.params) for key, request in response.input_requests.items()]
            outcome.state = call, response.request_state
        elif match := _RESULT_REQUEST.search(response.content[0].text):
            outcome.state = (match[1], json.loads(match[2])), None
        else:
            outcome.results = [response.content[0].text]
        return outcome


class McpCallToolDriver(McpDriver):
    is_deferred = True


class LegacyMcpDriver(McpDriver):
    """Revision 2025-11-25, in which the server elicits within the request."""

    limitations = McpDriver.limitations | {Capability.RESUMPTION: "The client responds within the open request."}
    mode = "legacy"

    def complete(self, call, answer=None, *, user="ana"):
        def respond(form):
            return Answer(answer) if parse_form(None, form).reason == "input" else Approve()

        return self.send_request(user, call, respond)
