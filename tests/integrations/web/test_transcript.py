import pytest

from tests.integrations.web.http_client import (
    get_transcript,
    start_chat,
)
from tests.integrations.web.shop import (
    PAY,
)

pytestmark = pytest.mark.anyio


async def test_transcript_is_empty_for_other_owner_or_deleted_history(shop):
    await start_chat(shop, PAY)
    assert len((await get_transcript(shop))["messages"]) == 2
    assert await get_transcript(shop, user="bo") == {"messages": [], "status": "ready"}
    shop.histories.clear()
    assert await get_transcript(shop) == {"messages": [], "status": "ready"}
