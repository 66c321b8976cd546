import pytest

from tests.invariants.bank import Bank
from tests.invariants.entry_points import DRIVER_TYPES


@pytest.fixture(autouse=True)
def disable_trace_uploads(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")


@pytest.fixture(params=DRIVER_TYPES)
def driver_type(request):
    return DRIVER_TYPES[request.param]


@pytest.fixture
def bank(driver_type):
    return Bank(defer_loading=driver_type.is_deferred)


@pytest.fixture
def driver(driver_type, bank):
    return driver_type(bank.tools)
