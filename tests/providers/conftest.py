import pytest

from tests.providers.traffic import consume_stream, make_chunks, make_registry


@pytest.fixture(params=["complete", "streamed"])
def run_response(request):
    """Return a function that dispatches a complete or streamed response, and returns (turn, execution log)."""

    def dispatch_response(provider, response, **options):
        tools, ran = make_registry(**options)
        if request.param == "streamed":
            response = consume_stream(provider, make_chunks(provider, response))[0]
        return tools.dispatch_all(provider, response), ran

    return dispatch_response
