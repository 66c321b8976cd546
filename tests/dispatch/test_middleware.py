import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import pytest

from tests.payloads import make_call_block
from toolwire import DefinitionError, ToolError

SESSION = ContextVar("session")


def test_middleware_wraps_each_call_outermost_first(tools, run_turn):
    log = []

    @tools.use
    @asynccontextmanager
    async def record_run(run):
        log.append(run.tool.name)
        try:
            yield
        except Exception as error:
            log.append(type(error).__name__)
            raise
        log.append(run.value)

    @tools.use
    @contextmanager
    def enforce_policy(run):
        if run.tool.name == "drop":
            raise ToolError("Not for this user.")
        yield
        run.value = run.value.upper()

    tools.register(lambda: "rows", name="read", sequential=True)
    tools.register(lambda: log.append("dropped"), name="drop")
    turn = run_turn(tools, ("read", {}), ("drop", {}))
    assert [result.text for result in turn.results] == ["ROWS", "Not for this user."]
    assert log == ["read", "ROWS", "drop", "ToolError"]


def test_middleware_that_suppresses_exception_must_set_value(tools):
    @tools.use
    @contextmanager
    def suppress_error(run):
        try:
            yield
        except ZeroDivisionError:
            if run.input["fallback"]:
                run.value = "fallback"

    tools.register(lambda fallback: 1 / 0, name="f")
    assert tools.dispatch("openai", make_call_block("f", {"fallback": True})).text == "fallback"
    assert tools.dispatch("openai", make_call_block("f", {"fallback": False})).status == "error"


@pytest.mark.parametrize("timeout", [None, 30])
def test_async_middleware_context_variable_reaches_sync_and_async_tools(tools, run_turn, timeout):
    @tools.use
    @asynccontextmanager
    async def open_session(run):
        await asyncio.sleep(0)
        with SESSION.set(f"session of {run.tool.name}"):
            yield

    async def get_session():
        return SESSION.get()

    tools.register(lambda: SESSION.get(), name="first", timeout=timeout)
    tools.register(get_session, name="second", timeout=timeout)
    turn = run_turn(tools, ("first", {}), ("second", {}))
    assert [result.value for result in turn.results] == ["session of first", "session of second"]


def test_async_middleware_keeps_sync_tool_on_calling_thread(tools):
    @tools.use
    @asynccontextmanager
    async def wrap_call(run):
        yield

    tools.register(threading.get_ident, name="where", input_schema=None)
    assert tools.call("where", {}) == threading.get_ident()


def test_async_middleware_exception_on_enter_fails_call(tools, run_turn):
    ran = []

    @tools.use
    @asynccontextmanager
    async def limit_rate(run):
        raise ToolError("Too many calls.")
        yield

    tools.register(lambda: ran.append(1), name="f")
    assert (run_turn(tools, ("f", {})).results[0].text, ran) == ("Too many calls.", [])


@pytest.mark.parametrize("cached", ["from the cache", None])
def test_middleware_respond_skips_tool_and_inner_middleware(tools, run_turn, cached):
    log = []

    @tools.use
    @contextmanager
    def serve_cached(run):
        run.respond(cached)
        yield

    @tools.use
    @contextmanager
    def log_inner(run):
        log.append("inner")
        yield

    tools.register(lambda: log.append("tool"), name="f")
    (result,) = run_turn(tools, ("f", {})).results
    assert (result.status, result.value, result.duration, log) == ("ok", cached, None, [])


def test_middleware_receives_default_of_omitted_argument(tools, run_turn):
    @tools.use
    @contextmanager
    def reject_production(run):
        if run.input["env"] == "prod":
            raise ToolError("Not in production.")
        yield

    @tools.tool
    def deploy(env: str = "prod") -> str:
        return env

    turn = run_turn(tools, ("deploy", {}), ("deploy", {"env": "test"}))
    assert [result.text for result in turn.results] == ["Not in production.", "test"]


def test_use_function_that_is_not_context_manager_raises_definition_error(tools):
    def yield_sync(run):
        yield

    async def yield_async(run):
        yield

    async def sleep_async(run):
        await asyncio.sleep(0)

    for function in (yield_sync, yield_async, sleep_async):
        with pytest.raises(DefinitionError, match="contextmanager"):
            tools.use(function)


def test_middleware_that_rewrites_errors_preserves_unknown_status(tools, run_turn):
    @tools.use
    @contextmanager
    def rewrite_error(run):
        try:
            yield
        except Exception as error:
            raise ToolError("Sorry, try again.") from error

    @tools.tool(timeout=0.01)
    async def pay() -> None:
        await asyncio.sleep(30)

    tools.register(lambda: 1 / 0, name="divide")
    turn = run_turn(tools, ("pay", {}), ("divide", {}), key="k")
    assert [result.status for result in turn.results] == ["unknown", "error"]
    assert turn.results[1].text == "Sorry, try again."
    assert [result.name for result in tools.unknown()] == ["pay"]


def test_middleware_receives_json_schema_default_and_function_receives_sent_arguments(tools):
    observed = []

    @tools.use
    @contextmanager
    def record_input(run):
        observed.append(dict(run.input))
        if run.input.get("dry_run"):
            run.input["env"] = "test"
        yield

    schema = {"type": "object", "properties": {"env": {"type": "string", "default": "prod"}}}
    tools.tool(name="deploy", input_schema=schema, execute=lambda arguments: arguments)
    assert tools.call("deploy", {}) == {}
    assert tools.call("deploy", {"dry_run": True}) == {"dry_run": True, "env": "test"}
    assert [arguments["env"] for arguments in observed] == ["prod", "prod"]
