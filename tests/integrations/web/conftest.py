import socket
import threading
from functools import partial
from types import SimpleNamespace

import pytest
import uvicorn

from tests.integrations.web.node import start_node
from tests.integrations.web.pages import Page
from tests.integrations.web.shop import PAY, Shop


@pytest.fixture(scope="session")
def call_clients():
    """Drives the real `useChat` core and the real AG-UI client under Node."""
    with start_node("clients.mjs") as call_node:
        yield call_node


@pytest.fixture(scope="session")
def site():
    """A loopback server that forwards requests to the current test's shop."""

    async def forward_request(scope, receive, send):
        site.open_request_count += 1
        try:
            await site.shop.app(scope, receive, send)
        finally:
            site.open_request_count -= 1

    listener = socket.create_server(("127.0.0.1", 0))
    site = SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}/", open_request_count=0)
    server = uvicorn.Server(
        uvicorn.Config(forward_request, log_config=None, lifespan="off", timeout_graceful_shutdown=2)
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    yield site
    server.should_exit = True
    thread.join()


@pytest.fixture
def registry_options():
    """The options of the shop's registry."""
    return {}


@pytest.fixture
def shop(registry_options):
    return Shop(**registry_options)


@pytest.fixture(params=["ai6", "ai7", "ag-ui"])
def client(request):
    return request.param


@pytest.fixture
def open_page(call_clients, client, site, shop):
    site.shop = shop
    return partial(Page, call_clients, client, site.url)


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def approval_page(shop, page):
    """A page with a pending approval request."""
    shop.queue_responses(PAY)
    assert page.run("send", "Buy").states == [("pay", "approval-requested")]
    return page
