"""Programs that never wait."""

import asyncio
import threading
from contextlib import contextmanager
from datetime import date

from tests.code_mode.helpers import arun_code, dispatch_code, run_code
from toolwire import Context, Limits, ToolError, tool_channel


def test_result_has_value_printed_text_and_nested_results(tools):
    result = run_code(tools, "print('Sending')\n{'status': await send(to='a')}")

    assert result.value == {"status": "sent"}
    assert result.text == 'Sending\n{"status":"sent"}'
    assert [(each.name, each.arguments, each.value) for each in result.nested_results] == [
        ("send", {"to": "a"}, "sent")
    ]


def test_program_may_return_or_use_asyncio_run(tools):
    code = "import asyncio\nasync def main():\n    return await send(to='a')\nif True:\n    return asyncio.run(main())"

    assert run_code(tools, code).value == "sent"


def test_program_that_never_waits_is_not_stored(tools):
    run_code(tools, "await asyncio.gather(send(to='a'), send(to='b'))")

    assert tools.history() == []


def test_failure_reports_line_calls_and_printed_text(tools):
    result = run_code(tools, "print('start')\nawait send(to='a')\n\nawait asyncio.gather(send(to=''), send(to='b'))")

    assert result.status == "error"
    assert result.text.splitlines() == [
        "Line 4: RuntimeError: The address is empty.",
        'These calls were made. Those that are "ok" took effect, so do not repeat them:',
        'send, 2 ok: [{"to":"a"},{"to":"b"}]',
        'send, 1 error: [{"to":""}]',
        "Printed:",
        "start",
    ]
    assert [each.status for each in result.nested_results] == ["ok", "error", "ok"]


def test_failure_report_fits_result_limit(create_tools):
    code = "for i in range(200):\n    print('x' * 100)\n    await send(to=str(i))\nraise ValueError('y' * 9999)"

    text = run_code(create_tools(limits=Limits(max_result_size=1000)), code).text

    assert len(text) <= 1000
    assert "send, 200 ok" in text


def test_invalid_arguments_and_internal_errors_are_catchable(tools):
    @tools.tool
    def crash() -> None:
        raise KeyError("secret")

    errors = run_code(tools, "await asyncio.gather(send(to=[]), crash(), return_exceptions=True)").value

    assert "Invalid arguments" in errors[0]
    assert errors[1] == "RuntimeError('The tool failed with an internal error.')"


def test_unawaited_call_is_reported(tools, sent):
    result = run_code(tools, "calls = [send(to='a'), send(to='b')]\nawait calls.pop()")

    assert result.text == "[Calls to send that were never awaited, and did not run: 1]\nsent"
    assert sent == ["b"]


def test_program_gets_whole_formatted_result_as_json(create_tools):
    tools = create_tools(limits=Limits(max_result_size=300), page_results=True)
    rows = [date(2030, 1, 1)] * 5000
    tools.register(lambda: rows, name="list_rows", format_result=lambda rows: {"rows": rows}, max_result_size=250)
    tools.register(lambda: "[1, 2]" + " " * 1000, name="read_text")

    result = run_code(tools, "rows = (await list_rows())['rows']\n[len(rows), rows[-1] + '!', len(await read_text())]")

    assert result.value == [5000, "2030-01-01!", 1006]


def test_printed_text_and_value_are_truncated_and_paginated(create_tools):
    tools = create_tools(limits=Limits(max_result_size=300), page_results=True)

    result = run_code(tools, "print('x' * 1000)\nlist(range(1000))")

    assert len(result.text) <= 300
    assert "read_result" in result.text
    assert result.value == list(range(1000))


def test_nested_call_has_guards_middleware_context_and_events(tools, sent):
    names, events = [], []

    @tools.guard
    def reject_b(execution):
        if execution.tool.name == "send" and execution.input["to"] == "b":
            raise ToolError("Not b.")

    @tools.use
    @contextmanager
    def record_name(execution):
        names.append(execution.tool.name)
        yield

    @tools.tool
    def get_user(ctx: Context[str]) -> list[str]:
        return [ctx.value, ctx.owner]

    for name in ("send", "get_user", "run_code"):
        tools.bus.subscribe(tool_channel(name, "result"), lambda event: events.append(event.result.name))
    code = "await asyncio.gather(send(to='b'), get_user(), return_exceptions=True)"

    assert run_code(tools, code, context="db", owner="ada").value == ["RuntimeError('Not b.')", ["db", "ada"]]
    assert names == ["run_code", "get_user"]
    assert events == ["send", "get_user", "run_code"]
    assert sent == []


def test_client_handler_answers_nested_call(tools):
    @tools.tool.client
    def get_location() -> str: ...

    turn = dispatch_code(tools, "await get_location()", client_handlers={"get_location": lambda _: "Oslo"})

    assert turn.results[0].value == "Oslo"


def test_sync_dispatch_runs_tools_on_calling_thread(tools):
    tools.register(lambda: threading.get_ident(), name="get_thread")

    assert run_code(tools, "await get_thread()").value == threading.get_ident()


def test_async_dispatch_runs_gather_concurrently_on_calling_loop(create_tools):
    tools = create_tools(limits=Limits(max_calls=4))
    running, peak = set(), []

    async def run_program():
        barrier = asyncio.Barrier(4)

        @tools.tool
        async def meet(index: int) -> int:
            running.add(index)
            peak.append(len(running))
            await barrier.wait()
            running.remove(index)
            return id(asyncio.get_running_loop())

        result = await arun_code(tools, "set(await asyncio.gather(*[meet(index=i) for i in range(12)]))")
        assert result.value == [id(asyncio.get_running_loop())]

    asyncio.run(run_program())

    assert max(peak) == 4


def test_registry_timeout_does_not_apply_to_whole_program(create_tools):
    tools = create_tools(timeout=0.5)

    assert run_code(tools, "await asyncio.sleep(0.6)\nawait send(to='a')").value == "sent"
