"""A FastAPI app that answers with what it parsed."""

import asyncio
from datetime import date
from typing import Annotated, Literal

from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import RedirectResponse, StreamingResponse
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))

app = FastAPI(generate_unique_id_function=lambda route: route.name)
received = []


class Part(BaseModel):
    name: str
    parts: list[Part] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str]


class Item(BaseModel):
    id: int | None = Field(None, json_schema_extra={"readOnly": True})
    name: str
    price: float = Field(gt=0)
    made: date | None = None
    parts: list[Part] = []
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None


@app.get("/shops/{shop}/items", tags=["catalogue"])
def find_items(
    shop: str,
    q: str | None = None,
    tag: Annotated[list[str] | None, Query()] = None,
    in_stock: bool | None = None,
    limit: Annotated[int, Query(le=100)] = 10,
    x_trace: Annotated[str | None, Header()] = None,
    theme: Annotated[str | None, Cookie()] = None,
):
    """Find a shop's items."""
    return {"shop": shop, "q": q, "tag": tag, "in_stock": in_stock, "limit": limit, "trace": x_trace, "theme": theme}


@app.post("/items")
def add_item(item: Item, notify: bool = False):
    received.append(item.name)
    return {"item": item.model_dump(mode="json", exclude_unset=True), "notify": notify}


@app.put("/items/{name}")
def rename_item(name: str, item: Item):
    return {"old": name, "new": item.name}


@app.post("/sizes")
def add_sizes(sizes: list[int]):
    return sizes


@app.delete("/items/{name}", status_code=204)
def remove_item(name: str):
    if name == "missing":
        raise HTTPException(404, "No such item.")


@app.post("/notes")
def add_note(text: Annotated[str, Form()], labels: Annotated[list[str], Form()], urgent: Annotated[bool, Form()]):
    return {"text": text, "labels": labels, "urgent": urgent}


@app.post("/uploads")
async def upload(title: Annotated[str, Form()], files: list[UploadFile]):
    described = [[file.filename, file.content_type, (await file.read()).hex()] for file in files]
    return {"title": title, "files": described}


@app.get("/picture")
def picture():
    return Response(PNG, media_type="image/png")


@app.get("/report")
def report():
    headers = {"Content-Disposition": "attachment; filename*=UTF-8''r%C3%A9sum%C3%A9.pdf"}
    return Response(b"%PDF-1.7", media_type="application/pdf", headers=headers)


@app.get("/me")
def me(key: Annotated[str, Depends(APIKeyHeader(name="X-Shop-Pass"))], request: Request, response: Response):
    response.set_cookie("session", key)
    return {"user": key.partition("-")[0], "key": key, "has_session": "session" in request.cookies}


@app.get("/moved")
def moved():
    return RedirectResponse("/shops/main/items")


@app.get("/endless")
def endless(pause: float):
    async def iter_chunks():
        while True:
            yield b"x" * 1000
            await asyncio.sleep(pause)

    return StreamingResponse(iter_chunks(), media_type="text/plain")


@app.post("/payments")
async def pay():
    received.append("payment")
    await asyncio.sleep(30)
