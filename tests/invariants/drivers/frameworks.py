"""The real agent loops of the three frameworks. Each resumption builds a new agent, as another worker would."""

import asyncio
from copy import deepcopy
from typing import ClassVar

import agents
import pydantic_ai
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai import messages as pai
from pydantic_ai.models.function import FunctionModel

from tests.integrations.frameworks.agent_runners import LangChainRunner, OpenAIAgentsRunner, PydanticAIRunner
from tests.invariants.drivers.base import CONTEXT, Capability, Driver, Outcome, Request
from toolwire import Answer, Approve, Deny, ToolwireError
from toolwire.integrations.openai_agents import pending_calls
from toolwire.integrations.pydantic_ai import to_pydantic_ai


def convert_request(id, fields):
    return Request(id, fields["reason"], fields["args"], fields["prompt"])


class PydanticAIDriver(Driver):
    limitations: ClassVar = {Capability.GRANTS: "`ToolApproved` has no such field."}

    def send_calls(self, calls, user):
        return self._run_agent(calls, user, user_prompt="Go", conversation_id=self.conversation_id)

    def send_decision(self, outcome, decision, user):
        calls, history = outcome.state
        results = pydantic_ai.DeferredToolResults()
        for request in outcome.requests:
            match decision or (Approve() if request.reason == "approval" else Answer(None)):
                case Approve(arguments=arguments):
                    results.approvals[request.id] = pydantic_ai.ToolApproved(override_args=arguments)
                case Deny():
                    results.approvals[request.id] = False
                case Answer(output=output):
                    results.calls[request.id] = output
        messages = pai.ModelMessagesTypeAdapter.validate_json(history)
        return self._run_agent(calls, user, message_history=messages, deferred_tool_results=results)

    def _run_agent(self, calls, user, **options):
        agent = pydantic_ai.Agent(
            FunctionModel(PydanticAIRunner(self.tools, calls).generate_response),
            capabilities=[to_pydantic_ai(self.tools, owner=user)],
            output_type=[str, pydantic_ai.DeferredToolRequests],
        )
        result = asyncio.run(agent.run(deps=CONTEXT, **options))
        outcome = Outcome(state=(calls, result.all_messages_json()))
        if isinstance(result.output, str):
            parts = [part for message in result.all_messages() for part in message.parts]
            outcome.results = [part.content for part in parts if part.part_kind in ("tool-return", "retry-prompt")]
        else:
            metadata = result.output.metadata
            outcome.requests = [convert_request(id, fields["toolwire"]) for id, fields in metadata.items()]
            outcome.displayed = repr((metadata, result.output.validated_args))
        return outcome


class LangChainDriver(Driver):
    limitations: ClassVar = {Capability.GRANTS: "Its human-in-the-loop decisions have no such field."}

    def send_calls(self, calls, user):
        return self._run_graph(calls, user, {"messages": [("user", "Go")]}, InMemorySaver())

    def send_decision(self, outcome, decision, user):
        match decision or Approve():
            case Approve(arguments=None):
                value = {"type": "approve"}
            case Approve(arguments=arguments):
                value = {"type": "edit", "edited_action": {"args": arguments}}
            case Deny():
                value = {"type": "reject"}
            case Answer(output=output):
                value = {"type": "answer", "output": output}
        calls, previous_saver = outcome.state
        saver = InMemorySaver()
        for name in ("storage", "writes", "blobs"):
            getattr(saver, name).update(deepcopy(dict(getattr(previous_saver, name))))
        return self._run_graph(calls, user, Command(resume={request.id: value for request in outcome.requests}), saver)

    def _run_graph(self, calls, user, input, saver):
        graph = LangChainRunner(self.tools, calls, owner=user).build_graph(saver)
        state = graph.invoke(input, {"configurable": {"thread_id": self.conversation_id}}, context=CONTEXT)
        interrupts = state.get("__interrupt__", [])
        results = [message.content for message in state["messages"] if isinstance(message, ToolMessage)]
        return Outcome(
            results=[] if interrupts else results,
            requests=[convert_request(interrupt.id, interrupt.value) for interrupt in interrupts],
            error=" ".join(interrupt.value["error"] for interrupt in interrupts if "error" in interrupt.value),
            displayed=repr(interrupts),
            state=(calls, saver),
        )


class OpenAIAgentsDriver(Driver):
    limitations: ClassVar = {Capability.EDITS: "An interruption is only approved or rejected."}
    can_remember_any_tool = True
    rejection_errors = (ToolwireError, agents.ModelBehaviorError)

    def send_calls(self, calls, user):
        agent = OpenAIAgentsRunner(self.tools, calls, owner=user).build_agent()
        return asyncio.run(self._run_agent([calls], agent, "Go", context=CONTEXT))

    def send_decision(self, outcome, decision, user, next_turns=()):
        return asyncio.run(self._resume_agent(outcome, decision or Approve(), user, next_turns))

    def resume_and_start(self, outcome, decision, next_call):
        """The SDK's conversation is one run."""
        next_outcome = self.send_decision(outcome, decision, "ana", [[self.encode_call(*next_call)]])
        next_outcome.results = next_outcome.results[1:]
        return next_outcome

    async def _resume_agent(self, outcome, decision, user, next_turns):
        turns, saved_state = outcome.state
        turns = [*turns, *next_turns]
        agent = OpenAIAgentsRunner(self.tools, *turns, owner=user).build_agent()
        state = await agents.RunState.from_string(agent, saved_state, context_override=CONTEXT)
        for request in outcome.requests:
            if isinstance(decision, Answer) and request.reason == "input":  # An interruption can't carry an answer.
                await self.tools.asettle(request.id, decision, owner=user, context=CONTEXT, resume=False)
        for item in state.get_interruptions():
            if isinstance(decision, Deny):
                state.reject(item)
            else:
                state.approve(item, always_approve=isinstance(decision, Approve) and bool(decision.remember))
        return await self._run_agent(turns, agent, state)

    async def _run_agent(self, turns, agent, input, **options):
        result = await agents.Runner.run(agent, input, **options)
        calls = (await pending_calls(result)).values()
        items = [item for item in result.to_input_list() if item.get("type") == "function_call_output"]
        results = [item["output"] for item in sorted(items, key=lambda item: item["call_id"])]
        return Outcome(
            results=[] if result.interruptions else results,
            requests=[Request(call.id, call.reason, call.arguments, call.prompt) for call in calls],
            displayed=repr([(call.arguments, call.display, call.prompt) for call in calls]),
            state=(turns, result.to_state().to_string() if result.interruptions else None),
        )
