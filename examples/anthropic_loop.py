"""The tool loop with the anthropic SDK. Set ANTHROPIC_API_KEY."""

import os
from typing import Any

from anthropic import Anthropic
from tools import MAX_STEPS, QUESTION, tools

client = Anthropic()
model = os.environ.get("MODEL", "claude-haiku-4-5")
messages: list[Any] = [{"role": "user", "content": QUESTION}]

for _ in range(MAX_STEPS):
    response = client.messages.create(model=model, max_tokens=1024, messages=messages, tools=tools.to_anthropic())
    turn = tools.dispatch_all("anthropic", response)
    messages += turn.messages
    if not turn.results and turn.stop != "continue":
        break

print(turn.text)
