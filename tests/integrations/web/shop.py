"""A test application with one tool of each kind and a scripted model."""

import asyncio
import json
import threading
from copy import deepcopy

from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.routing import Route

from toolwire import ToolRegistry
from toolwire.integrations.web.starlette import chat_endpoint

SEARCH, PAY = ("search", {"query": "socks"}), ("pay", {"amount": 5})
PICK, GO = ("pick", {"options": ["red", "blue"]}), ("go", {"page": "cart"})
PAID_HISTORY = ["Buy", "pay", '{"paid":5}']
MAX_STEPS = 6
STREAMING_PROVIDERS = ["anthropic", "bedrock", "gemini", "gemini-interactions", "ollama", "openai", "openai-responses"]


class Choice(BaseModel):
    option: str


class Histories(dict):
    async def load(self, owner, chat_id):
        return deepcopy(self.get((owner, chat_id), []))

    async def save(self, owner, chat_id, messages):
        self[owner, chat_id] = deepcopy(messages)


class Shop:
    def __init__(self, store=None, **registry_options):
        self.executions, self.script, self.model_inputs, self.offered_tools = [], [], [], []
        self.histories = Histories()
        self.payment_started, self.payment_allowed = threading.Event(), threading.Event()
        self.payment_allowed.set()
        self.tools = tools = ToolRegistry(store, **registry_options)

        @tools.tool(label="Searching")
        def search(query: str):
            self.executions.append("search")
            if query == "crash":
                raise RuntimeError("password=example")
            return {"found": 2} if query else None

        @tools.tool.approval(label="Paying", approval_description="This charges your card.")
        def pay(amount: int, currency: str = "EUR"):
            self.payment_started.set()
            assert self.payment_allowed.wait(20)
            self.executions.append(amount)
            return {"paid": amount}

        @tools.tool.interactive(check_answer=lambda arguments, answer: answer.option in arguments["options"])
        def pick(options: list[str]) -> Choice:
            raise NotImplementedError

        @tools.tool.client
        def go(page: str) -> str:
            raise NotImplementedError

        self.serve()

    def serve(self, reply=None, **options):
        options = {"owner": lambda request: request.headers.get("x-user"), "histories": self.histories, **options}
        self.endpoint = chat_endpoint(options.pop("tools", self.tools), reply or self.run_model_loop, **options)
        self.app = Starlette(routes=[Route("/", self.endpoint, methods=["GET", "POST"])])

    def queue_responses(self, *responses):
        """Queue responses. Each is an item or a list: text, a (name, arguments) call, an exception, or an event."""
        self.script += [items if isinstance(items, list) else [items] for items in responses]

    async def run_model_loop(self, chat):
        if chat.message:
            chat.history.append({"role": "user", "content": chat.message.text})
        while chat.needs_model and chat.steps < MAX_STEPS:
            self.model_inputs.append(deepcopy(chat.history))
            self.offered_tools = chat.tools.to_openai()
            await chat.step("openai", self._stream(self.script.pop(0)))

    def summarize_model_input(self):
        """Assert that calls and results are paired in the last model input, and return one value per message."""
        unpaired_call_ids = []
        for message in self.model_inputs[-1]:
            if message["role"] == "tool":
                assert message["tool_call_id"] == unpaired_call_ids.pop(0)
            else:
                assert not unpaired_call_ids
                unpaired_call_ids = [call["id"] for call in message.get("tool_calls", ())]
        assert not unpaired_call_ids
        return [
            message.get("content") or message["tool_calls"][0]["function"]["name"] for message in self.model_inputs[-1]
        ]

    async def _stream(self, items):
        call_count = 0
        for item in items:
            if isinstance(item, Exception):
                raise item
            if isinstance(item, threading.Event):
                while not item.is_set():
                    await asyncio.sleep(0.01)
            elif isinstance(item, dict):
                yield item
            elif isinstance(item, str):
                yield _build_chunk(content=item)
            else:
                name, text = item[0], item[1] if isinstance(item[1], str) else json.dumps(item[1])
                # Call ids restart at call_0 in every turn, as with many local servers.
                yield _build_chunk(
                    tool_calls=[{"index": call_count, "id": f"call_{call_count}", "function": {"name": name}}]
                )
                for delta in (text[:5], text[5:]):
                    yield _build_chunk(tool_calls=[{"index": call_count, "function": {"arguments": delta}}])
                call_count += 1
        yield _build_chunk("tool_calls" if call_count else "stop")


async def to_async_iterator(events):
    for event in events:
        yield event


def _build_chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
