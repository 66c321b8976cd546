"""The tool loop with the openai SDK. Set OPENAI_API_KEY, and OPENAI_BASE_URL for a compatible server."""

import os
from typing import Any

from openai import OpenAI
from tools import MAX_STEPS, QUESTION, tools

client = OpenAI()
model = os.environ.get("MODEL", "gpt-4.1-mini")
messages: list[Any] = [{"role": "user", "content": QUESTION}]

for _ in range(MAX_STEPS):
    response = client.chat.completions.create(model=model, messages=messages, tools=tools.to_openai())
    turn = tools.dispatch_all("openai", response)
    messages += turn.messages
    if not turn.results and turn.stop != "continue":
        break

print(turn.text)
