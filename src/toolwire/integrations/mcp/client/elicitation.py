"""Represent a server's questions and sign-in URLs as the suspensions of a call."""

from contextlib import suppress
from typing import Any

from mcp import MCPError, types
from pydantic import BaseModel, ValidationError

from toolwire.calls import Suspension
from toolwire.errors import ToolError
from toolwire.integrations.redaction import REDACTED, Redactor
from toolwire.tools.context import Context

OPEN_REQUEST_TIMEOUT = 600
"""Seconds for which a request stays open while a legacy server waits for an answer."""


class Continuation(BaseModel):
    """The stored state of a suspended call.

    Attributes:
        questions: What the server asked, by the key under which it expects the response.
        responses: The answers so far.
        request_state: The server's own state, to send back with the retry.
        task_id: The task that asked. It receives the responses, and the call is not sent again.
        is_open_request: Whether a legacy server is waiting for the response, with the request still open.
        is_retry: Whether a legacy server rejected the call until the user signs in. It expects no response.
    """

    questions: dict[str, types.ElicitRequestParams] = {}
    responses: dict[str, types.ElicitResult] = {}
    request_state: str | None = None
    task_id: str | None = None
    is_open_request: bool = False
    is_retry: bool = False

    def get_unanswered_keys(self) -> list[str]:
        return [key for key in self.questions if key not in self.responses]

    def redact_questions(self, redactor: Redactor) -> None:
        for key, question in self.questions.items():
            fields = question.model_dump(mode="json", by_alias=True, exclude_none=True)
            self.questions[key] = question.model_validate(redactor.redact_result(fields))

    def suspend(self, ctx: Context[Any]) -> Suspension:
        """Return the suspension for the next question. For a URL, the answer is whether the user has opened it."""
        question = self.questions[self.get_unanswered_keys()[0]]
        answer_type: Any
        if question.mode == "url":
            prompt, answer_type = f"{question.message}\n{question.url}", bool
        else:
            prompt, answer_type = question.message, {**question.requested_schema, "additionalProperties": False}
        return ctx.suspend_for_input(
            prompt,
            answer_type=answer_type,
            state=self.model_dump(mode="json", by_alias=True, exclude_none=True),
            expires_in=OPEN_REQUEST_TIMEOUT if self.is_open_request else None,
        )

    def add_answer(self, answer: Any) -> None:
        key = self.get_unanswered_keys()[0]
        question = self.questions[key]
        if question.mode == "form":
            fields = question.requested_schema.get("properties", {})
            defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
            defaults = {name: value for name, value in defaults.items() if REDACTED not in str(value)}
            self.responses[key] = types.ElicitResult(action="accept", content=defaults | answer)
        elif not self.is_retry:
            self.responses[key] = types.ElicitResult(action="accept" if answer else "decline")
        elif answer:
            del self.questions[key]
        else:
            raise ToolError("The user declined to sign in to the server. The call did not run.")


class InputRequired(Exception):
    """The server needs answers to `continuation.questions`."""

    def __init__(self, continuation: Continuation) -> None:
        self.continuation = continuation


def raise_for_questions(input_requests: dict[str, Any], **state: Any) -> None:
    """Raise `InputRequired` with `state`, unless a request is for sampling or roots, which need the SDK's callbacks."""
    if input_requests and all(request["method"] == "elicitation/create" for request in input_requests.values()):
        questions = {key: request["params"] for key, request in input_requests.items()}
        raise InputRequired(Continuation(questions=questions, **state))


def list_sign_in_requests(error: MCPError) -> list[types.ElicitRequestURLParams]:
    """Return the URLs that the user must open, if `error` is a "URL elicitation required" error."""
    if error.code == types.URL_ELICITATION_REQUIRED:
        with suppress(ValidationError):
            return types.ElicitationRequiredErrorData.model_validate(error.error.data).elicitations
    return []
