"""Code mode on one task: 300 invoices, a customer look-up for each, and 40 reminders, which is 341 calls.

The models are scripted, and the peers' call limits are raised. The time of a nested call is that of the task, less that
of an empty program, over 341. CPU time is this process's alone, since the peers keep their sandbox processes running.
"""

import json
import sys
from collections import Counter
from itertools import batched
from time import perf_counter, process_time
from typing import TypedDict

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.timing import LOOP, format_duration, print_table
from toolwire import ToolRegistry, testing

CALL_COUNT = 341
ROUND_COUNT = 7
TASK = "For each overdue invoice, look up the customer, and send a reminder if it is more than 30 days overdue."
PROGRAM = """count = 0
for invoice in await list_invoices():
    customer = await get_customer(customer_id=invoice["customer_id"])
    if invoice["days_overdue"] > 30:
        await send_reminder(invoice_id=invoice["id"], email=customer["email"])
        count += 1
count"""
FASTMCP_PROGRAM = """count = 0
for invoice in (await call_tool("list_invoices", {}))["result"]:
    customer = await call_tool("get_customer", {"customer_id": invoice["customer_id"]})
    if invoice["days_overdue"] > 30:
        await call_tool("send_reminder", {"invoice_id": invoice["id"], "email": customer["email"]})
        count += 1
return count"""
JAVASCRIPT_PROGRAM = """let count = 0;
for (const invoice of await tools.listInvoices({})) {
  const customer = await tools.getCustomer({customer_id: invoice.customer_id});
  if (invoice.days_overdue > 30) { await tools.sendReminder({invoice_id: invoice.id, email: customer.email}); count++; }
}
count"""

call_counts = Counter()


class Invoice(TypedDict):
    id: str
    customer_id: str
    amount: float
    days_overdue: int


class Customer(TypedDict):
    id: str
    name: str
    email: str


def list_invoices(status: str = "open") -> list[Invoice]:
    """List the invoices that have a status."""
    call_counts["list_invoices"] += 1
    return [
        Invoice(id=f"INV-{index}", customer_id=f"C{index}", amount=index * 1.5, days_overdue=45 * (index % 15 < 2))
        for index in range(300)
    ]


def get_customer(customer_id: str) -> Customer:
    """Get a customer by id."""
    call_counts["get_customer"] += 1
    return Customer(id=customer_id, name=f"Customer {customer_id}", email=f"{customer_id}@example.com")


def send_reminder(invoice_id: str, email: str) -> str:
    """Email a payment reminder for an invoice."""
    call_counts["send_reminder"] += 1
    return "sent"


FUNCTIONS = [list_invoices, get_customer, send_reminder]


def dump_json(data):
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False)


def create_registry(code_mode):
    tools = ToolRegistry(code_mode=code_mode)
    for function in FUNCTIONS:
        tools.register(function)
    return tools


# Each of these returns an async function that runs a program, the program, and the texts that the model must read.


async def create_toolwire(is_async):
    tools = create_registry(code_mode=True)

    async def run_code(code):
        response = testing.response("anthropic", ("run_code", {"code": code}))
        return (
            await tools.adispatch_all("anthropic", response) if is_async else tools.dispatch_all("anthropic", response)
        )

    return run_code, PROGRAM, [dump_json(tools.to_anthropic())]


async def create_fastmcp():
    from fastmcp import Client, FastMCP
    from fastmcp.experimental.transforms.code_mode import CodeMode

    server = FastMCP("billing", tools=FUNCTIONS, transforms=[CodeMode(max_tool_calls=1000)])
    async with Client(server) as client:
        fields = {"name", "description", "input_schema"}
        listed = [tool.model_dump(include=fields) for tool in await client.list_tools()]
        schemas = await client.call_tool("get_schema", {"tools": [function.__name__ for function in FUNCTIONS]})
    texts = [dump_json(listed), schemas.content[0].text]
    return lambda code: server.call_tool("execute", {"code": code}), FASTMCP_PROGRAM, texts


async def create_harness():
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai_harness import CodeMode

    texts = []

    async def respond(messages, info):
        if len(messages) > 1:
            return ModelResponse([TextPart("Done.")])
        listed = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters_json_schema}
            for tool in info.function_tools
        ]
        texts[:] = [dump_json(listed), info.instructions or ""]
        return ModelResponse([ToolCallPart("run_code", {"code": messages[0].parts[-1].content})])

    code_mode = CodeMode(max_tool_calls=1000, resource_limits={"max_suspensions": 10_000})
    return Agent(FunctionModel(respond), tools=FUNCTIONS, capabilities=[code_mode]).run, PROGRAM, texts


async def create_langchain(language):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.tools import tool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langchain_monty import MontyCodeInterpreterMiddleware, MontyLimits
    from langchain_quickjs import CodeInterpreterMiddleware

    tools, texts = list(map(tool, FUNCTIONS)), ["", ""]
    if language == "python":
        limits = MontyLimits(max_duration_secs=None)  # Its default fails every program on pydantic-monty 1.7.
        middleware = MontyCodeInterpreterMiddleware(ptc=tools, iteration_budget=1000, limits=limits)
        name, program = "eval_python", PROGRAM.replace("await ", "")
    else:
        middleware = CodeInterpreterMiddleware(ptc=tools, subagents=False, mode="call", max_ptc_calls=1000, timeout=60)
        name, program = "eval", JAVASCRIPT_PROGRAM

    class ScriptedModel(BaseChatModel):
        _llm_type = property(lambda self: "scripted")

        def bind_tools(self, tools, **options):
            texts[0] = dump_json([convert_to_openai_tool(each)["function"] for each in tools])
            return self

        def _generate(self, messages, *arguments, **options):
            texts[1] = "".join(message.text for message in messages if message.type == "system")
            calls = (
                [] if messages[-1].type == "tool" else [{"name": name, "args": {"code": messages[-1].text}, "id": "1"}]
            )
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

    agent = create_agent(ScriptedModel(), middleware=[middleware])
    return lambda code: agent.ainvoke({"messages": [("user", code)]}), program, texts


CANDIDATES = {
    "toolwire, sync": lambda: create_toolwire(is_async=False),
    "toolwire, async": lambda: create_toolwire(is_async=True),
    "pydantic-ai-harness": create_harness,
    "langchain-monty": lambda: create_langchain("python"),
    "langchain-quickjs": lambda: create_langchain("javascript"),
    "fastmcp": create_fastmcp,
}


async def measure_program(run_code, code):
    call_counts.clear()
    wall_start, cpu_start = perf_counter(), process_time()
    await run_code(code)
    return perf_counter() - wall_start, process_time() - cpu_start


async def compare_candidates():
    candidates = {name: await create() for name, create in CANDIDATES.items()}
    samples = {name: [] for name in candidates}
    for _ in range(ROUND_COUNT):
        for name, (run_code, program, _) in candidates.items():
            samples[name].append([*await measure_program(run_code, "1"), *await measure_program(run_code, program)])
            if call_counts.total() != CALL_COUNT:
                sys.exit(f"{name} made {call_counts.total()} calls, not {CALL_COUNT}.")
    rows = []
    for name, (_, _, texts) in candidates.items():
        empty_wall, empty_cpu, wall, cpu = map(min, zip(*samples[name], strict=True))
        times = [(wall - empty_wall) / CALL_COUNT, (cpu - empty_cpu) / CALL_COUNT, empty_wall]
        has_types = "days_overdue" in "".join(texts)
        rows.append([name, *map(format_duration, times), f"{len(''.join(texts)):,}", "yes" if has_types else "no"])
    return rows


def count_task_tokens(tokenizer, tools, turns):
    """Return the requests of a conversation with these `turns` of calls, and the tokens of all requests and replies."""
    messages, token_count = [{"role": "user", "content": TASK}], 0
    for calls in [*turns, []]:
        response = testing.response("anthropic", *calls, text="" if calls else "I sent 40 reminders.")
        token_count += len(tokenizer.encode(dump_json([tools.to_anthropic(), messages, response["content"]])).ids)
        messages += tools.dispatch_all("anthropic", response).messages
    return len(turns) + 1, token_count


def compare_tokens():
    tokenizer = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")).compile()
    invoices = list_invoices()
    lookups = [("get_customer", {"customer_id": invoice["customer_id"]}) for invoice in invoices]
    reminders = [
        ("send_reminder", {"invoice_id": invoice["id"], "email": f"{invoice['customer_id']}@example.com"})
        for invoice in invoices
        if invoice["days_overdue"] > 30
    ]
    direct_turns = [[("list_invoices", {})], *batched(lookups, 128, strict=False), reminders]
    counts = {
        "Direct calls, 128 a turn": count_task_tokens(tokenizer, create_registry(code_mode=False), direct_turns),
        "Code mode": count_task_tokens(tokenizer, create_registry(code_mode=True), [[("run_code", {"code": PROGRAM})]]),
    }
    _, direct_tokens = counts["Direct calls, 128 a turn"]
    return [
        [name, requests, f"{tokens:,}", f"{tokens / direct_tokens:.1%}"] for name, (requests, tokens) in counts.items()
    ]


def main():
    print_table(["The invoice task", "Requests", "Tokens", "Of the first row"], compare_tokens())
    header = ["Code mode", "A nested call", "Its CPU time", "An empty program", "Characters read", "Result fields"]
    print_table(header, LOOP.run_until_complete(compare_candidates()))


if __name__ == "__main__":
    main()
