"""Build raw chat requests, and send them to a shop in process."""

import json

import httpx

USER_MESSAGE = {"id": "u1", "role": "user", "parts": [{"type": "text", "text": "Buy"}]}
AG_UI_BODY = {"threadId": "chat", "runId": "run", "messages": [{"id": "u1", "role": "user", "content": "Buy"}]}


async def post_chat(shop, body=None, headers=None, **options):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(shop.app), base_url="http://shop") as client:
        return await client.post("/", json=body, headers={"x-user": "ana"} if headers is None else headers, **options)


async def get_transcript(shop, user="ana"):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(shop.app), base_url="http://shop") as client:
        return (await client.get("/?id=chat", headers={"x-user": user})).json()


async def post_and_parse_events(shop, body):
    lines = (await post_chat(shop, body)).text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def build_body(*parts, later_messages=()):
    reply = [{"id": "a1", "role": "assistant", "parts": list(parts)}] if parts else []
    return {"id": "chat", "trigger": "submit-message", "messages": [USER_MESSAGE, *reply, *later_messages]}


def build_approved_part(call_id, **changes):
    part = {"type": "tool-pay", "toolCallId": call_id, "state": "approval-responded", "input": {"amount": 5}}
    return {**part, "approval": {"id": call_id, "approved": True}, **changes}


def build_output_part(call_id, output):
    return {"type": "tool-any", "toolCallId": call_id, "state": "output-available", "output": output}


async def start_chat(shop, *calls):
    shop.queue_responses(list(calls))
    return [
        event["toolCallId"]
        for event in await post_and_parse_events(shop, build_body())
        if event["type"] == "tool-input-available"
    ]
