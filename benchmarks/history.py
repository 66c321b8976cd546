"""CPU time per message of the history functions, from 200 to 20,000 messages. It is constant if they are linear."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from toolwire import ToolRegistry, convert_history, repair_history, testing

SIZES = (200, 2_000, 20_000)
PROVIDERS = ("openai", "openai-responses", "anthropic", "gemini", "gemini-interactions", "bedrock", "ollama")

tools = ToolRegistry()


@tools.tool
def read_page(number: int) -> str:
    """Read a page."""
    return f"Page {number}. " * 100


def build_history(provider: str, message_count: int) -> list[Any]:
    messages: list[Any] = [{"role": "user", "content": "Read the book."}]
    for number in range(message_count // 2):
        messages += tools.dispatch_all("openai", testing.response("openai", ("read_page", {"number": number}))).messages
    return convert_history(messages, source="openai", target=provider).messages


def measure_microseconds(operation: Callable[[], object], message_count: int) -> float:
    """Return the CPU time per message, over as many runs as process 20,000 messages."""
    run_count = SIZES[-1] // message_count
    start = time.process_time()
    for _ in range(run_count):
        operation()
    return (time.process_time() - start) / run_count / message_count * 1e6


def main() -> None:
    print(f"{'microseconds per message':40}", *(f"{size:>7}" for size in SIZES))
    for provider, target in zip(PROVIDERS, PROVIDERS[1:] + PROVIDERS[:1], strict=True):
        timings: dict[str, list[float]] = {}
        for size in SIZES:
            history = build_history(provider, size)
            damaged = [message for index, message in enumerate(history) if index % 7 != 6]
            operations = {
                "repair": partial(repair_history, provider, damaged),
                "convert": partial(convert_history, history, source=provider, target=target, tools=tools),
                "compact": partial(tools.compact_history, provider, history, max_size=size * 300),
            }
            for name, operation in operations.items():
                timings.setdefault(name, []).append(measure_microseconds(operation, size))
        for name, row in timings.items():
            print(f"{provider:22}{name:18}", *(f"{timing:7.1f}" for timing in row))


if __name__ == "__main__":
    main()
