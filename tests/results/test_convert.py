import itertools
import json
import os
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Annotated, Any

import attrs
import msgspec
import pytest
from pydantic import BaseModel, Field, PlainSerializer, SecretStr, computed_field

from tests.results.helpers import dispatch_value, encode_and_parse
from toolwire import Image, ToolError

SALES = {"columns": ["city", "sold"], "rows": [["Lisbon", 4], ["Oslo", 2]]}
Sale = namedtuple("Sale", "city sold")


def test_convert_named_tuples_preserves_field_names_at_any_depth():
    assert encode_and_parse(Sale("Lisbon", 4)) == {"city": "Lisbon", "sold": 4}
    assert encode_and_parse({"a": [{"b": [Sale("Lisbon", 4), Sale("Oslo", 2)]}]}) == {"a": [{"b": SALES}]}
    assert encode_and_parse([Sale("Lisbon", 4), (1, 2)]) == [{"city": "Lisbon", "sold": 4}, [1, 2]]


def test_convert_imports_no_data_library():
    program = """
import collections, sys, toolwire
tools = toolwire.ToolRegistry()
tools.register(lambda: [collections.namedtuple("P", "x")(1), object()], name="get")
print(tools.dispatch("anthropic", {"type": "tool_use", "id": "a", "name": "get", "input": {}}).text)
print(sorted({"numpy", "pandas", "polars", "pyarrow", "sqlalchemy", "sqlite3"} & set(sys.modules)))
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ['[{"x":1},"[not shown: object]"]', "[]"]


class Connection:
    def __repr__(self):
        return "Connection(password='hunter2')"


class Unreadable(dict):
    def items(self):
        raise RuntimeError("hunter2")


def make_circular_dict():
    value = {}
    value["self"] = value
    return value


UNSERIALIZABLE_CASES = {
    "object": (Connection, "[not shown: Connection]"),
    "exception": (lambda: ValueError("hunter2"), "[not shown: ValueError]"),
    "tool error": (lambda: ToolError("No such city."), "[error: No such city.]"),
    "file name": (lambda: os.fsdecode(b"caf\xe9.txt"), "caf?.txt"),
    "path": (lambda: PurePosixPath("/caf\udce9"), "/caf?"),
    "binary": (lambda: b"\xff\x00", "[not shown: 2 bytes of binary data]"),
    "key": (lambda: {frozenset([1]): 1, "\udce9": 2}, {"[1]": 1, "?": 2}),
    "circular": (make_circular_dict, {"self": "[not shown: circular reference]"}),
}


class Model(BaseModel):
    before: int
    value: Any


@dataclass
class Data:
    before: int
    value: Any


@attrs.define
class Attrs:
    before: int
    value: Any


class Struct(msgspec.Struct):
    before: int
    value: Any


@pytest.mark.parametrize("container", [dict, Model, Data, Attrs, SimpleNamespace], ids=lambda cls: cls.__name__)
@pytest.mark.parametrize("name", UNSERIALIZABLE_CASES)
def test_convert_unserializable_value_does_not_affect_siblings(container, name):
    make_value, expected = UNSERIALIZABLE_CASES[name]
    assert encode_and_parse(container(before=1, value=["a", make_value(), "z"])) == {
        "before": 1,
        "value": ["a", expected, "z"],
    }


@pytest.mark.parametrize("name", ["object", "file name", "circular"])
def test_convert_unserializable_value_in_struct_does_not_affect_siblings(name):
    make_value, expected = UNSERIALIZABLE_CASES[name]
    assert encode_and_parse(Struct(1, make_value())) == {"before": 1, "value": expected}


def test_convert_placeholder_logs_only_type_name(caplog):
    assert encode_and_parse([1, Unreadable(a=1)]) == [1, "[not shown: Unreadable]"]
    assert "Unreadable" in caplog.text
    assert "hunter2" not in caplog.text


def test_convert_iterator_is_read_once_up_to_limit():
    assert encode_and_parse(iter([1, Connection(), "\udce9", 2])) == [1, "[not shown: Connection]", "?", 2]
    assert encode_and_parse({"numbers": itertools.count(), "after": 1})["after"] == 1


def test_convert_deep_nesting_replaces_only_deepest_value():
    value = []
    for _ in range(5000):
        value = [value]
    result = dispatch_value({"deep": value, "after": 1})
    assert "nested too deeply" in result.text
    assert json.loads(result.text)["after"] == 1


class User(BaseModel):
    name: str = Field(serialization_alias="userName")
    token: SecretStr = SecretStr("hunter2")
    notes: str = Field("hunter2", exclude=True)
    card: Annotated[str, PlainSerializer(lambda card: "****", when_used="json")] = "hunter2"


class StoredUser(User):
    password: str = "hunter2"


class Team(BaseModel):
    users: list[User]


def test_convert_model_with_unserializable_value_still_hides_fields():
    team = Team(users=[StoredUser(name="Ana")])
    team.users[0].name = "An\udce9"
    assert encode_and_parse(team) == {"users": [{"userName": "An?", "token": "**********", "card": "****"}]}
    assert team.users[0].name == "An\udce9"


def test_convert_failing_computed_field_preserves_other_fields():
    class Order(BaseModel):
        on: datetime

        @computed_field
        @property
        def average(self) -> float:
            return 1 / 0

    assert encode_and_parse(Order(on=datetime(2030, 1, 2))) == {"on": "2030-01-02T00:00:00"}


def test_convert_repeated_file_is_attached_once():
    image = Image(b"\x89PNG")
    result = dispatch_value(Model(before=1, value=[image, "\udce9", image]))
    assert json.loads(result.text)["value"] == ["[image 1]", "?", "[image 1]"]
    assert result.media == (image,)


def test_convert_standard_library_results_preserves_field_names():
    assert encode_and_parse(os.stat(__file__))["st_size"] == os.path.getsize(__file__)
    process = subprocess.CompletedProcess(["login", "hunter2"], 1, "", "Refused.")
    assert encode_and_parse(process) == {"returncode": 1, "stdout": "", "stderr": "Refused."}


def test_convert_exhausted_iterator_in_model_becomes_placeholder():
    assert encode_and_parse(Model(before=1, value=map(int, ["1", "x"]))) == {
        "before": 1,
        "value": "[not shown: map]",
    }


def test_convert_colliding_keys_preserves_all_values():
    counts = {1: "number", "1": "text", None: "missing"}
    assert dispatch_value({"counts": [counts]}).data == {
        "counts": [{"1": "number", "1 (2)": "text", "null": "missing"}]
    }


def test_convert_deep_plain_data_is_unchanged():
    text = "[" * 240 + "1" + "]" * 240
    assert dispatch_value(json.loads(text)).text == text
