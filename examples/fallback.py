"""One conversation that falls back from Anthropic to OpenAI to a local model, while an approval is pending.

Set ANTHROPIC_API_KEY, OPENAI_API_KEY, and LOCAL_MODEL_URL for a server such as llama.cpp's or Ollama's.
"""

import os
from dataclasses import dataclass, field
from typing import Any

import anthropic
import openai

from toolwire import Approve, Deny, ToolRegistry, Turn, convert_history, repair_history

SYSTEM = "You are the support agent of a shop. Be brief."
MODELS = {"anthropic": "claude-haiku-4-5", "openai-responses": "gpt-5-mini", "openai": "local"}
"""The model for each wire format, in order of preference."""
MAX_STEPS = 8

tools = ToolRegistry()


@tools.tool.approval
def refund_order(order_id: str) -> str:
    """Refund an order in full."""
    return f"Order {order_id} was refunded."


def request_response(provider: str, messages: list[Any]) -> Any:
    options: dict[str, Any] = {"model": MODELS[provider], "tools": tools.export(provider)}
    if provider == "anthropic":
        client = anthropic.Anthropic(max_retries=0)
        return client.messages.create(system=SYSTEM, messages=messages, max_tokens=1024, **options)
    if provider == "openai-responses":
        return openai.OpenAI(max_retries=0).responses.create(instructions=SYSTEM, input=messages, **options)
    local = openai.OpenAI(base_url=os.environ.get("LOCAL_MODEL_URL", "http://127.0.0.1:8080/v1"), api_key="none")
    return local.chat.completions.create(messages=[{"role": "system", "content": SYSTEM}, *messages], **options)


@dataclass
class Conversation:
    """The turns stay in the formats that they came in, and each request converts them to its provider's."""

    providers: list[str] = field(default_factory=lambda: list(MODELS))
    entries: list[str | Turn] = field(default_factory=list)
    """What the user said, and the model's turns."""
    edited_entry: int | None = None
    """The index of the first turn whose provisional results were replaced."""

    def build_history(self, provider: str) -> list[Any]:
        history: list[Any] = []
        edited_from = None
        for index, entry in enumerate(self.entries):
            if index == self.edited_entry:
                edited_from = len(history)
            if isinstance(entry, str):
                history.append({"role": "user", "content": entry})
                continue
            messages = entry.provisional_messages  # Equal to `messages` once the turn is finished.
            converted = convert_history(messages, source=entry.provider, target=provider, tools=tools, partial=True)
            history += converted.messages
        return repair_history(provider, history, model=MODELS[provider], edited_from=edited_from)

    def run_step(self) -> Turn:
        while True:
            provider = self.providers[0]
            try:
                return tools.dispatch_all(provider, request_response(provider, self.build_history(provider)))
            except anthropic.APIError, openai.APIError:
                if len(self.providers) == 1:
                    raise
                self.providers.pop(0)

    def send_message(self, text: str) -> None:
        self.entries.append(text)
        for _ in range(MAX_STEPS):
            turn = self.run_step()
            self.entries.append(turn)
            if not turn.results or turn.pending:
                break
        print(f"{turn.provider}: {turn.text}")

    def decide_pending_calls(self) -> None:
        for index, entry in enumerate(self.entries):
            for call in entry.pending if isinstance(entry, Turn) else ():
                is_approved = input(f"Run {call.name} with {call.arguments}? [y/n] ") == "y"
                self.entries[index] = tools.settle(call.id, Approve() if is_approved else Deny())
                if self.edited_entry is None:
                    self.edited_entry = index


conversation = Conversation()
conversation.send_message("Please refund order A17.")
conversation.send_message("How long does a refund take?")
conversation.decide_pending_calls()
conversation.send_message("Has my order been refunded?")
