"""The chat endpoint, over ASGI in this process. The real JavaScript clients run in tests/integrations/web."""

import asyncio
import json
from copy import deepcopy
from itertools import takewhile
from typing import ClassVar
from uuid import uuid4

import httpx
from starlette.applications import Starlette
from starlette.routing import Route

from tests.integrations.web.shop import Histories, to_async_iterator
from tests.invariants.drivers.base import CONTEXT, Capability, Driver, Outcome, Request
from toolwire import Answer, Approve, Deny, testing
from toolwire.integrations.web.starlette import chat_endpoint


def create_request(id, metadata, arguments, is_approval):
    reason = "approval" if is_approval or metadata.get("needsApprover") else "input" if "prompt" in metadata else "job"
    return Request(id, reason, arguments, metadata.get("prompt"))


class WebDriver(Driver):
    """The page loads the chat after each request, as the docs prescribe."""

    def __init__(self, tools):
        super().__init__(tools)
        self.histories, self.calls = Histories(), []
        endpoint = chat_endpoint(
            tools,
            self._run_model_loop,
            owner=lambda request: request.headers["x-user"],
            histories=self.histories,
            context=lambda request: CONTEXT,
        )
        self.app = Starlette(routes=[Route("/", endpoint, methods=["GET", "POST"])])

    async def _run_model_loop(self, chat):
        if chat.message:
            chat.history.append({"role": "user", "content": chat.message.text})
            await chat.step("openai", to_async_iterator(testing.stream("openai", *self.calls)))
        if chat.needs_model:
            await chat.step("openai", testing.response("openai", text="Done."))

    def send_calls(self, calls, user):
        self.calls = calls
        return asyncio.run(self._post_chat(self.build_message_body(), user))

    def send_decision(self, outcome, decision, user):
        body = self.build_decision_body(deepcopy(outcome.state), outcome.requests if decision else [], decision)
        return asyncio.run(self._post_chat(body, user))

    async def _post_chat(self, body, user):
        transport = httpx.ASGITransport(self.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://chat", headers={"x-user": user}) as client:
            stream = (await client.post("/", json=body)).raise_for_status().text
            transcript = (await client.get("/", params={self.id_field: self.conversation_id})).json()
        events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: {")]
        errors = [event.get("errorText") or event["message"] for event in events if event["type"] == self.error_type]
        history = self.histories.get((user, self.conversation_id), [])
        replies = takewhile(lambda message: not message.get("tool_calls"), reversed(history))
        return Outcome(
            results=[message["content"] for message in replies if message["role"] == "tool"][::-1],
            requests=list(self.parse_requests(transcript)),
            error=" ".join(errors),
            displayed=stream + json.dumps(transcript),
            state=transcript["messages"],
        )


class AiSdkDriver(WebDriver):
    limitations: ClassVar = {Capability.EDITS: "An approval response has no arguments."}
    id_field, error_type = "id", "error"

    def build_message_body(self):
        message = {"id": uuid4().hex, "role": "user", "parts": [{"type": "text", "text": "Go"}]}
        return {"id": self.conversation_id, "messages": [message]}

    def build_decision_body(self, messages, requests, decision):
        ids = {request.id for request in requests}
        for part in messages[-1]["parts"]:
            if part.get("toolCallId") not in ids:
                continue
            if isinstance(decision, Answer):
                part.update(state="output-available", output=decision.output, preliminary=False)
            elif isinstance(decision, Deny):
                part.update(state="approval-responded", approval={"id": part["toolCallId"], "approved": False})
            else:
                reason = decision.remember and f"remember:{decision.remember}"
                approval = {"id": part["toolCallId"], "approved": True, "reason": reason}
                part.update(state="approval-responded", approval=approval, input=decision.arguments or part["input"])
        return {"id": self.conversation_id, "messages": messages}

    def parse_requests(self, transcript):
        for message in transcript["messages"]:
            for part in message["parts"]:
                is_approval = part.get("state") == "approval-requested"
                is_job = part.get("preliminary") and part["toolMetadata"]["jobs"]
                if is_approval or is_job or part.get("state") == "input-available":
                    yield create_request(part["toolCallId"], part["toolMetadata"], part["input"], is_approval)


class AgUiDriver(WebDriver):
    id_field, error_type = "threadId", "RUN_ERROR"

    def build_message_body(self):
        return self.build_decision_body([{"id": uuid4().hex, "role": "user", "content": "Go"}], [], None)

    def build_decision_body(self, messages, requests, decision):
        resume = []
        for request in requests:
            if isinstance(decision, Answer):
                content = json.dumps(decision.output)
                messages.append({"id": uuid4().hex, "role": "tool", "toolCallId": request.id, "content": content})
                continue
            payload = {"approved": isinstance(decision, Approve)}
            if isinstance(decision, Approve):
                payload |= {"editedArgs": decision.arguments, "remember": decision.remember}
            resume.append({"interruptId": request.id, "status": "resolved", "payload": payload})
        return {"threadId": self.conversation_id, "runId": uuid4().hex, "messages": messages, "resume": resume}

    def parse_requests(self, transcript):
        finished_ids = {message.get("toolCallId") for message in transcript["messages"]}
        approval_ids = {interrupt["id"] for interrupt in transcript["interrupts"]}
        for message in transcript["messages"]:
            for call in message.get("toolCalls", ()):
                if call["id"] not in finished_ids and call["metadata"].get("jobs") != []:
                    arguments = json.loads(call["function"]["arguments"])
                    yield create_request(call["id"], call["metadata"], arguments, call["id"] in approval_ids)
