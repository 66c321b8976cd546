"""The tool loop with the google-genai SDK. Set GEMINI_API_KEY."""

import os
from typing import Any

from google import genai
from tools import MAX_STEPS, QUESTION, tools

client = genai.Client()
model = os.environ.get("MODEL", "gemini-flash-latest")
messages: list[Any] = [{"role": "user", "parts": [{"text": QUESTION}]}]

for _ in range(MAX_STEPS):
    response = client.models.generate_content(model=model, contents=messages, config={"tools": tools.to_gemini()})
    turn = tools.dispatch_all("gemini", response)
    messages += turn.messages
    if not turn.results and turn.stop != "continue":
        break

print(turn.text)
