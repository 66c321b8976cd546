from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, Secret, SecretStr

from toolwire import Approve, InvalidArguments, NotRunnable, Tool, ToolRegistry, testing


class Card(BaseModel):
    pin: Secret[int]


class Address(BaseModel):
    city: str


class Login(BaseModel):
    address: Address = Field(alias="where")
    secret: list[Card]


def log_in_with_int(where: Address, secret: Secret[int]): ...
def log_in_with_str(where: dict[str, str], secret: SecretStr): ...
def log_in_with_card(where: Address, secret: Card, tenant: str): ...


RAW_SCHEMA = {"type": "object", "properties": {"where": {}, "secret": {"type": "string", "format": "password"}}}


@pytest.mark.parametrize("name", ["secret", "misspelt"])
@pytest.mark.parametrize(
    ("function", "options", "secret"),
    [
        (log_in_with_int, {}, 987654321),
        (log_in_with_int, {}, "987654321"),
        (log_in_with_str, {}, "987654321"),
        (log_in_with_card, {"bound_arguments": {"tenant": "north"}}, {"pin": 987654321}),
        (lambda login: None, {"input_schema": Login}, [{"pin": 987654321}]),
        (lambda arguments: None, {"input_schema": RAW_SCHEMA}, "987654321"),
    ],
)
def test_secret_of_call_without_approval_request_is_masked_in_history(function, options, secret, name):
    tools = ToolRegistry()
    tools.register(function, name="log_in", **options)
    tools.dispatch_all(
        "openai", testing.response("openai", ("log_in", {"where": {"city": "Oslo"}, name: secret})), key="k"
    )
    (result,) = tools.history()
    assert result.arguments == {"where": {"city": "Oslo"}, name: "**********"}
    assert "987654321" not in f"{result.repairs} {result.text}"


def reject_token(token):
    raise ValueError(f"{token.get_secret_value()} is not a known token")


@pytest.mark.parametrize(
    ("annotation", "secret", "expected"),
    [
        (Annotated[SecretStr, Field(min_length=20)], "987654321", "at least 20 characters"),
        (Annotated[SecretStr, Field(max_length=20)], "987654321" * 50, "at most 20 characters"),
        (SecretStr, ["987654321"], "expected string"),
        (Card, {"pin": "987654321x"}, "expected integer"),
        (Annotated[SecretStr, AfterValidator(reject_token)], "987654321", "is not a known token"),
    ],
    ids=["short", "long", "type", "nested", "validator"],
)
def test_validation_error_does_not_quote_secret(annotation, secret, expected):
    def log_in(secret: annotation): ...

    tools = ToolRegistry()
    tools.register(log_in)
    turn = tools.dispatch_all("openai", testing.response("openai", ("log_in", {"secret": secret})), key="k")
    for result in (*turn.results, *tools.history()):
        assert expected in result.text
        assert "98765" not in f"{result.text} {result.error}"


def test_validation_error_quotes_public_argument_beside_secret():
    tools = ToolRegistry()
    tools.register(log_in_with_str, name="log_in")
    turn = tools.dispatch_all("openai", testing.response("openai", ("log_in", {"where": 12345, "secret": "abc"})))
    assert "got 12345" in turn.results[0].text


def test_stale_call_error_does_not_quote_secret():
    def log_in(secret: SecretStr): ...
    def log_in_strictly(secret: Annotated[SecretStr, Field(min_length=20)]): ...

    tools = ToolRegistry()
    tools.register(log_in, kind="approval")
    turn = tools.dispatch_all("openai", testing.response("openai", ("log_in", {"secret": "987654321"})))
    tools.register(log_in_strictly, name="log_in", kind="approval", replace=True)
    with pytest.raises(NotRunnable, match=r"at least 20 characters, got \*+\)"):
        tools.settle(turn.pending[0].id, Approve())


PASSWORD = {"type": "string", "format": "password"}
USERS_SCHEMA = {
    "type": "object",
    "properties": {"users": {"type": "array", "items": {"$ref": "#/$defs/User"}}, "team": {"type": "string"}},
    "$defs": {
        "User": {"properties": {"name": {"type": "string"}, "password": {"anyOf": [PASSWORD, {"type": "null"}]}}}
    },
}
USERS = [{"name": "ana", "password": "hunter2"}, {"name": "rui", "password": None}]


def test_raw_schema_password_is_masked_in_request_and_history_and_survives_edit():
    tools = ToolRegistry()
    received = []
    tools.register(received.append, name="add", input_schema=USERS_SCHEMA, kind="approval", editable=True)
    (call,) = tools.dispatch_all("openai", testing.response("openai", ("add", {"users": USERS, "team": "a"}))).pending
    assert call.arguments["users"] == [{"name": "ana", "password": "**********"}, USERS[1]]

    tools.settle(call.id, Approve(call.arguments | {"team": "b"}))

    assert received == [{"users": USERS, "team": "b"}]
    (result,) = tools.history()
    assert "hunter2" not in repr((result.arguments, result.decision))


def test_raw_schema_password_reaches_the_client_that_runs_the_call():
    tools = ToolRegistry()
    tools.register(Tool(name="add", input_schema=USERS_SCHEMA, kind="client"))
    (call,) = tools.dispatch_all("openai", testing.response("openai", ("add", {"users": USERS}))).pending
    assert call.arguments == {"users": USERS}


@pytest.mark.parametrize("has_schema_changed", [False, True])
def test_edit_with_unresolved_password_mask_is_rejected(has_schema_changed):
    tools = ToolRegistry()
    received = []
    options = {"name": "add", "kind": "approval", "editable": True, "replace": True}
    tools.register(received.append, input_schema=USERS_SCHEMA, **options)
    (call,) = tools.dispatch_all("openai", testing.response("openai", ("add", {"users": USERS}))).pending
    edit = {"users": [call.arguments["users"][0] | {"name": "eva"}]}
    if has_schema_changed:
        tools.register(received.append, input_schema=USERS_SCHEMA | {"required": ["team"]}, **options)
        edit = call.arguments | {"team": "a"}

    with pytest.raises(InvalidArguments, match=r"users\[0\].password: .*type the secret again"):
        tools.settle(call.id, Approve(edit))
    assert received == []

    edit["users"][0]["password"] = "hunter3"
    tools.settle(call.id, Approve(edit))
    assert received == [edit]


class PasswordModel(BaseModel):
    password: Annotated[str, Field(json_schema_extra={"format": "password"})]
    user: str


class PasswordValidator:
    def json_schema(self):
        return PasswordModel.model_json_schema()

    def validate(self, value):
        return value["password"], value["user"]


@pytest.mark.parametrize("input_schema", [PasswordModel, PasswordValidator()])
def test_password_format_is_masked_for_type_and_validator(input_schema):
    tools = ToolRegistry()
    received = []
    tools.register(received.append, name="add", input_schema=input_schema, kind="approval", editable=True)
    response = testing.response("openai", ("add", {"password": "hunter2", "user": "ana"}))
    (call,) = tools.dispatch_all("openai", response).pending
    assert call.arguments == {"password": "**********", "user": "ana"}

    tools.settle(call.id, Approve(call.arguments | {"user": "rui"}))

    assert "hunter2" in repr(received)
    assert "hunter2" not in repr(tools.history()[0].arguments)


@pytest.mark.parametrize(("password", "expected"), [("none", "none"), ("hunter2", "**********")])
def test_constant_in_union_with_password_is_displayed(password, expected):
    tools = ToolRegistry()

    @tools.tool.approval
    def set_password(password: Literal["none"] | SecretStr) -> None: ...

    (call,) = tools.dispatch_all("openai", testing.response("openai", ("set_password", {"password": password}))).pending
    assert call.arguments == {"password": expected}
