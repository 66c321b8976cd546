"""The interface that the tests use for every entry point."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar
from uuid import uuid4

from toolwire import Answer, Approve, ToolwireError

CONTEXT = {"tenant": "north"}


class Capability(Enum):
    APPROVALS = "It asks the user for approvals and answers."
    RESUMPTION = "A request stays pending, and its decision arrives separately."
    EDITS = "An approval can replace the arguments."
    GRANTS = "An approval can ask to be remembered."
    PARALLEL_CALLS = "One turn can have several calls."
    OWNER_ISOLATION = "A decision is made as one user, who can't reach another's calls."
    PROGRAMS = "It offers `run_code`."
    THREADS = "The driver can be used from several threads."


@dataclass
class Request:
    """An approval request, a question or a job, as the entry point displays it."""

    id: Any = field(compare=False)
    reason: str
    arguments: dict | None = None
    prompt: str | None = None


@dataclass
class Outcome:
    results: list[str] = field(default_factory=list)
    """What the model reads for each call. Empty until the turn has finished."""
    requests: list[Request] = field(default_factory=list)
    error: str = ""
    """The message with which the entry point rejected the request."""
    displayed: str = ""
    """Everything that the entry point sent to the user's interface."""
    state: Any = None
    """What the driver needs to resume. Resuming does not change it, so an outcome can be replayed."""

    @property
    def text(self):
        return "\n".join(filter(None, [*self.results, self.error]))


class Driver:
    """One conversation through one entry point. A call is a `(name, arguments)` pair."""

    limitations: ClassVar[dict[Capability, str]] = {}
    """The reason for each capability that the entry point lacks by design."""
    is_server_code = False
    """Whether its decisions are trusted: it may settle a job."""
    can_remember_any_tool = False
    can_edit_in_subset = True
    """Whether it settles through the subset that it was given, so that the subset's guards can check an edit."""
    is_deferred = False
    """Whether the tools are deferred, so that each call goes through `call_tool`."""
    rejection_errors = (ToolwireError,)

    def __init__(self, tools):
        self.tools = tools
        self.conversation_id = uuid4().hex

    def get_owner(self, user):
        return user

    def start(self, *calls, user="ana"):
        """Send the model's `calls` as one turn."""
        try:
            return self.send_calls([self.encode_call(*call) for call in calls], user)
        except self.rejection_errors as error:
            return Outcome(error=str(error))

    def resume(self, outcome, decision=None, *, user="ana"):
        """Send `decision` for each request of `outcome`. Without one, only ask for the result."""
        try:
            return self.send_decision(outcome, decision, user)
        except self.rejection_errors as error:
            return Outcome(error=str(error))

    def resume_and_start(self, outcome, decision, next_call):
        """Finish `outcome`, and return the outcome of `next_call` in the same conversation."""
        assert self.resume(outcome, decision).results
        return self.start(next_call)

    def complete(self, call, answer=None, *, user="ana"):
        """Send `call`, approve each distinct approval request once, and give `answer` to each question."""
        outcome, decided_requests, displayed = self.start(call, user=user), [], ""
        while any(request.reason != "job" and request not in decided_requests for request in outcome.requests):
            decided_requests += outcome.requests
            displayed += outcome.displayed
            decision = Answer(answer) if outcome.requests[0].reason == "input" else Approve()
            outcome = self.resume(outcome, decision, user=user)
        outcome.displayed += displayed
        return outcome

    def encode_call(self, name, arguments):
        if self.is_deferred and name != "run_code":
            return "call_tool", {"name": name, "arguments": arguments}
        return name, arguments

    def send_calls(self, calls, user):
        raise NotImplementedError

    def send_decision(self, outcome, decision, user):
        raise NotImplementedError
