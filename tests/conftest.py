import asyncio

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from tests.payloads import make_response
from tests.postgres import PG_CTL, Postgres
from tests.programs import require_program
from toolwire import MemoryStore, ToolRegistry

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def tools():
    return ToolRegistry()


@pytest.fixture(scope="session")
def postgres():
    require_program(PG_CTL, "PostgreSQL")
    with Postgres(fsync=False) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_database(postgres):
    return postgres.create_database()


@pytest.fixture
def postgres_url(postgres_database):
    """Drop the table of the shared database, which is much faster than creating a database per test."""
    with psycopg.connect(postgres_database, autocommit=True) as connection:
        connection.execute("DROP TABLE IF EXISTS toolwire_turns")
    return postgres_database


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/calls.db"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request):
    return MemoryStore() if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["sync", "async"])
def run_turn(request):
    """Return a function that dispatches (name, arguments) pairs as one turn, through the sync or the async API."""

    def dispatch_turn(tools, *calls, **options):
        if request.param == "sync":
            return tools.dispatch_all("openai", make_response(*calls), **options)
        return asyncio.run(tools.adispatch_all("openai", make_response(*calls), **options))

    return dispatch_turn
