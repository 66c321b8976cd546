import pytest

from tests.integrations.mcp.processes import run_http_server


@pytest.fixture(scope="session")
def server_url():
    with run_http_server("--allow-host", "tools.example") as (_, server_url):
        yield server_url
