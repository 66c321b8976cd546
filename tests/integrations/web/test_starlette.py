import asyncio
import subprocess
import sys

import pytest
from fastapi import FastAPI

from tests.integrations.web.http_client import (
    build_approved_part,
    build_body,
    post_chat,
    start_chat,
)
from tests.integrations.web.shop import (
    PAY,
    SEARCH,
)
from toolwire import Context
from toolwire.integrations.web import read_request
from toolwire.integrations.web.starlette import chat_endpoint

pytestmark = pytest.mark.anyio


async def test_chat_endpoint_decoding_does_not_block_event_loop(shop, monkeypatch):
    loop = asyncio.get_running_loop()

    def read_during_another_request(*arguments):
        assert (
            asyncio.run_coroutine_threadsafe(post_chat(shop, build_body(), headers={}), loop).result(5).status_code
            == 401
        )
        return read_request(*arguments)

    monkeypatch.setattr("toolwire.integrations.web.starlette.read_request", read_during_another_request)
    assert await start_chat(shop, PAY)


async def test_chat_endpoint_infinite_body_returns_413(shop):
    async def generate_infinite_body():
        while True:
            yield b" " * 100

    shop.serve(max_body_size=1000)
    response = await post_chat(
        shop, content=generate_infinite_body(), headers={"x-user": "ana", "content-type": "application/json"}
    )
    assert (response.status_code, response.text) == (413, "The request is larger than the limit of 1000 bytes.")


@pytest.mark.parametrize("owner", [{}, {"owner": None}, {"owner": "ana"}])
async def test_chat_endpoint_without_owner_function_raises_type_error(shop, owner):
    with pytest.raises(TypeError, match="owner"):
        chat_endpoint(shop.tools, shop.run_model_loop, histories=shop.histories, **owner)


@pytest.mark.parametrize("headers", [{}, {"x-user": ""}])
async def test_chat_endpoint_anonymous_request_returns_401(shop, headers):
    assert ((await post_chat(shop, build_body(), headers)).status_code, shop.histories) == (401, {})


async def test_chat_endpoint_in_fastapi_resolves_tools_owner_and_context_per_request(shop):
    @shop.tools.tool.approval
    def whoami(ctx: Context[str]):
        return ctx.value

    async def get_user(request):
        return request.headers["x-user"]

    shop.serve(tools=lambda request: shop.tools.subset(["whoami"]), owner=get_user, context=get_user)
    shop.app = FastAPI()
    shop.app.post("/")(shop.endpoint)
    call_id, _ = await start_chat(shop, ("whoami", {}), SEARCH)
    shop.queue_responses("Hello.")
    await post_chat(shop, build_body(build_approved_part(call_id)))
    assert (shop.summarize_model_input()[2], shop.executions) == ("ana", [])


async def test_starlette_is_required_only_by_endpoint_module():
    code = "import sys; sys.modules['starlette'] = None; import toolwire.integrations.web; print('neutral');"
    command = [sys.executable, "-c", code + "import toolwire.integrations.web.starlette"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.stdout, 'MissingExtra: This needs the "web" extra' in process.stderr) == ("neutral\n", True)
