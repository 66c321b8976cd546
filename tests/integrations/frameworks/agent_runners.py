"""One interface to each framework's real agent loop, with a scripted model."""

import asyncio
import json
from copy import deepcopy
from dataclasses import dataclass, field
from uuid import uuid4

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai import messages as pai
from pydantic_ai.models.function import FunctionModel

from toolwire.integrations.langchain import to_langchain
from toolwire.integrations.openai_agents import pending_calls, to_openai_agents
from toolwire.integrations.pydantic_ai import to_pydantic_ai

agents.set_tracing_disabled(True)


@dataclass
class RunOutcome:
    results: list
    """The result that the model received for each call, in call order."""
    pending_arguments: dict = field(default_factory=dict)
    """The arguments of each pending call, by call call_id."""
    checkpoint: object = None
    raw: object = None
    pending_calls: dict = field(default_factory=dict)


class AgentRunner:
    """Each of `turns` is a list of (name, arguments). Call ids are call_0, call_1... in every conversation."""

    def __init__(self, tools, *turns, sync=True, finish_reason=None, **options):
        self.tools, self.turns, self.sync, self.finish_reason, self.options = tools, turns, sync, finish_reason, options
        self.declared = {}

    def list_calls(self, turn):
        calls = self.turns[turn] if turn < len(self.turns) else []
        return [(f"call_{index}", name, arguments) for index, (name, arguments) in enumerate(calls)]


class PydanticAIRunner(AgentRunner):
    def generate_response(self, messages, info):
        self.declared = {item.name: item.parameters_json_schema for item in info.function_tools}
        self.definitions = info.function_tools
        calls = self.list_calls(sum(isinstance(item, pai.ModelResponse) for item in messages))
        parts = [pai.ToolCallPart(name, arguments, call_id) for call_id, name, arguments in calls]
        return pai.ModelResponse(parts or [pai.TextPart("Done.")], finish_reason=self.finish_reason if parts else None)

    def run(self, context=None, *, prompt="Go", capabilities=None, **settings):
        agent = pydantic_ai.Agent(
            FunctionModel(self.generate_response),
            capabilities=capabilities or [to_pydantic_ai(self.tools, **self.options)],
            output_type=[str, pydantic_ai.DeferredToolRequests],
        )
        if self.sync:
            result = agent.run_sync(prompt, deps=context, **settings)
        else:
            result = asyncio.run(agent.run(prompt, deps=context, **settings))
        parts = [part for item in result.all_messages() for part in item.parts if isinstance(part, pai.ToolReturnPart)]
        pending_arguments = {} if isinstance(result.output, str) else result.output.validated_args
        return RunOutcome([item.content for item in parts], pending_arguments, result.all_messages_json(), result)

    def resume(self, paused, context=None, **approved):
        approvals = {
            call_id: is_approved or pydantic_ai.ToolDenied("Not now") for call_id, is_approved in approved.items()
        }
        return self.resume_with(paused, context, approvals=approvals)

    def resume_with(self, paused, context=None, **results):
        history = pai.ModelMessagesTypeAdapter.validate_json(paused.checkpoint)
        results = pydantic_ai.DeferredToolResults(**results)
        return self.run(context, prompt=None, message_history=history, deferred_tool_results=results)


class ScriptedChatModel(BaseChatModel):
    runner: AgentRunner
    _llm_type = property(lambda self: "script")

    def bind_tools(self, tools, **settings):
        functions = [convert_to_openai_tool(item)["function"] for item in tools]
        self.runner.declared = {item["name"]: item["parameters"] for item in functions}
        return self

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        calls = self.runner.list_calls(sum(isinstance(item, AIMessage) for item in messages))
        message = AIMessage(
            "" if calls else "Done.",
            tool_calls=[{"id": call_id, "name": name, "args": arguments} for call_id, name, arguments in calls],
            response_metadata={"finish_reason": self.runner.finish_reason},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


class LangChainRunner(AgentRunner):
    def build_graph(self, saver):
        return create_agent(
            ScriptedChatModel(runner=self), to_langchain(self.tools, **self.options), checkpointer=saver
        )

    def run(self, context=None):
        return self.invoke({"messages": [("user", "Go")]}, context, InMemorySaver())

    def invoke(self, input, context, saver):
        graph, config = self.build_graph(saver), {"configurable": {"thread_id": "1"}}
        if self.sync:
            state = graph.invoke(input, config, context=context)
        else:
            state = asyncio.run(graph.ainvoke(input, config, context=context))
        interrupts = [item for item in state.get("__interrupt__", []) if isinstance(item.value, dict)]
        results = [item.content for item in state["messages"] if isinstance(item, ToolMessage)]
        return RunOutcome(
            results, {item.value["tool_call_id"]: item.value["args"] for item in interrupts}, saver, state
        )

    def resume(self, paused, context=None, **approved):
        reject = {"type": "reject", "message": "Not now"}
        decisions = {
            call_id: {"type": "approve"} if is_approved else reject for call_id, is_approved in approved.items()
        }
        return self.resume_with(paused, context, **decisions)

    def resume_with(self, paused, context=None, **values):
        ids = {item.value["tool_call_id"]: item.id for item in paused.raw["__interrupt__"]}
        return self.resume_from_copy(
            paused, Command(resume={ids[call_id]: value for call_id, value in values.items()}), context
        )

    def resume_from_copy(self, paused, input, context=None):
        saver = InMemorySaver()  # Copy the checkpoint, like a worker that reads it before another one writes.
        for part in ("storage", "writes", "blobs"):
            getattr(saver, part).update(deepcopy(dict(getattr(paused.checkpoint, part))))
        return self.invoke(input, context, saver)


class OpenAIAgentsRunner(AgentRunner):
    def generate_response(self, request):
        self.declared = {item.name: item.params_json_schema for item in request.tools}
        call_count, turn = sum(item.get("type") == "function_call" for item in request.input), 0
        while sum(map(len, self.turns[:turn])) < call_count:
            turn += 1
        calls = [  # The SDK rejects duplicate call ids within a run.
            function_call(
                name, arguments if isinstance(arguments, str) else json.dumps(arguments), call_id=f"call_{index}"
            )
            for index, (_, name, arguments) in enumerate(self.list_calls(turn), call_count)
        ]
        return ModelStep(output=calls or [assistant_message("Done.")], response_id=uuid4().hex)

    def build_agent(self):
        model = ScriptedModel([ModelStep.respond(self.generate_response)] * (len(self.turns) + 1))
        return agents.Agent(name="Test", model=model, tools=to_openai_agents(self.tools, **self.options))

    def run(self, context=None, agent=None, input="Go"):
        agent = agent or self.build_agent()
        if self.sync:
            result = agents.Runner.run_sync(agent, input, context=context)
        else:
            result = asyncio.run(agents.Runner.run(agent, input, context=context))
        calls = run_on_new_loop(pending_calls(result))
        pending_arguments = {call_id: item.arguments for call_id, item in calls.items()}
        items = [item for item in result.to_input_list() if item.get("type") == "function_call_output"]
        results = [item["output"] for item in sorted(items, key=lambda item: item["call_id"])]
        return RunOutcome(
            results, pending_arguments, result.to_state().to_string() if result.interruptions else None, result, calls
        )

    def resume(self, paused, context=None, always=False, **approved):
        agent = self.build_agent()
        state = run_on_new_loop(agents.RunState.from_string(agent, paused.checkpoint, context_override=context))
        for item in state.get_interruptions():
            if approved.get(item.call_id):
                state.approve(item, always_approve=always)
            elif item.call_id in approved:
                state.reject(item, rejection_message="Not now")
        return self.run(agent=agent, input=state)


def run_on_new_loop(awaitable):
    """Run `awaitable` without replacing the thread's event loop, which `run_sync` reuses."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(awaitable)
