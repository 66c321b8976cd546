"""Run the Python blocks of the README and the docs, each page in its own working directory."""

import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser

from tests.providers.loopback import serve_responses
from toolwire import testing


@pytest.fixture(scope="module")
def temporary_working_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("page"))
        yield


@pytest.fixture
def mock_anthropic_api(monkeypatch):
    search = ("search_flights", {"origin": "LIS", "destination": "OSL", "day": "2030-05-17"})
    book = ("book_flight", {"flight_id": "TP760"})
    responses = (
        testing.response("anthropic", search),
        testing.response("anthropic", book),
        testing.response("anthropic", text="Booked."),
    )
    with serve_responses("anthropic", *responses) as (url, requests):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
        monkeypatch.setattr("builtins.input", lambda prompt: "y")
        yield
    assert requests[2]["messages"][-1]["content"][0]["content"] == "Booked TP760."


pages = Sybil([PythonCodeBlockParser()], patterns=["docs/*.md"], fixtures=["temporary_working_directory"])
readme = Sybil([PythonCodeBlockParser()], patterns=["README.md"], fixtures=["mock_anthropic_api"])
pytest_collect_file = (pages + readme).pytest()
