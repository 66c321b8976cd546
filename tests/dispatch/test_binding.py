import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest

from tests.tools.test_bound_input import create_response, dispatch
from toolwire import Answer, Approve, Context, DefinitionError, NotRunnable, ToolError, ToolRegistry


class Service:
    def __init__(self, user):
        self.user = user
        self.is_open = True

    def list_rows(self, count: int, /):
        return {"rows": (f"{self.user} {self.is_open}" for _ in range(count))}

    async def alist_rows(self, count: int):
        return self.list_rows(count)

    def ask(self, ctx: Context):
        return ctx.suspend_for_input(self.user)

    def resume(self, resumption):
        return f"{self.user} {resumption.answer}"


@contextmanager
def open_service(ctx):
    service = Service(ctx.value)
    try:
        yield service
    finally:
        service.is_open = False


@asynccontextmanager
async def aopen_service(ctx):
    with open_service(ctx) as service:
        yield service


async def acreate_service(ctx):
    return Service(ctx.value)


@pytest.mark.parametrize("method", [Service.list_rows, Service.alist_rows])
@pytest.mark.parametrize("factory", [lambda ctx: Service(ctx.value), acreate_service, open_service, aopen_service])
def test_result_is_read_while_instance_is_open(factory, method):
    tools = ToolRegistry()
    tools.register(method, name="list_rows", instance_factory=factory)
    assert dispatch(tools, {"count": 1}, "list_rows", context="ada").data == {"rows": ["ada True"]}
    turn = asyncio.run(tools.adispatch_all("openai", create_response("list_rows", {"count": 1}), context="bob"))
    assert turn.results[0].data == {"rows": ["bob True"]}


def test_each_step_has_its_own_instance_and_needs_context():
    tools = ToolRegistry()
    tools.register(Service.ask, kind="approval", instance_factory=open_service, on_resume=Service.resume)
    call = dispatch(tools, {}, "ask", context="dispatch").pending
    with pytest.raises(NotRunnable, match="context="):
        tools.settle(call.id, Approve())
    (question,) = tools.settle(call.id, Approve(), context="first").pending
    assert question.prompt == "first"
    assert tools.settle(question.id, Answer("yes"), context="second").results[0].value == "second yes"


def test_override_is_called_and_its_error_reaches_context_manager():
    errors = []

    class FailingService(Service):
        def list_rows(self, count):
            raise ToolError("No rows.")

        def __enter__(self):
            return self

        def __exit__(self, error_type, *details):
            errors.append(error_type)

    tools = ToolRegistry()
    tools.register(Service.list_rows, instance_factory=FailingService)
    assert dispatch(tools, {"count": 1}, "list_rows").text == "No rows."
    assert errors == [ToolError]


@pytest.mark.parametrize(
    ("function", "factory"),
    [
        (Service("ada").list_rows, Service),
        (Service.list_rows, open_service.__wrapped__),
        (Service.list_rows, lambda: 1),
    ],
)
def test_invalid_definition_is_rejected(function, factory):
    with pytest.raises(DefinitionError):
        ToolRegistry().register(function, instance_factory=factory)
