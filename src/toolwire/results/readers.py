"""Readers: functions that simplify values that the JSON encoder rejects or encodes poorly."""

from collections import UserString
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import Enum
from io import BytesIO
from os import PathLike, fspath
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from toolwire._utils.fields import read_fields
from toolwire._utils.json import to_builtin_type
from toolwire.errors import ToolError
from toolwire.media import Image
from toolwire.results.tables import TABLE_READERS, get_class_key, read_cursor

type Reader = Callable[[Any], Any]


def find_reader(cls: type) -> Reader | None:
    """Return the reader for instances of `cls`, or None. Its output may need further conversion."""
    for base in cls.__mro__:
        if reader := _READERS_BY_CLASS_KEY.get(get_class_key(base)):
            return reader
    if hasattr(cls, "description") and hasattr(cls, "fetchall"):
        return read_cursor
    if hasattr(cls, "__mapper__") and not is_dataclass(cls):
        return _read_orm_object
    if hasattr(cls, "__attrs_attrs__"):
        return read_fields
    if hasattr(cls, "__struct_fields__"):
        return _read_struct
    if issubclass(cls, tuple) and hasattr(cls, "n_sequence_fields"):
        return _read_struct_sequence
    return next((reader for base, reader in _READERS_BY_BASE.items() if issubclass(cls, base)), None)


def _read_struct(struct: Any) -> Any:
    try:
        return to_builtin_type(struct)
    except ValueError, TypeError, RecursionError:  # It contains a value that msgspec rejects.
        return read_fields(struct)


def _read_struct_sequence(value: Any) -> Any:
    """Read a struct sequence of the standard library, such as the result of `os.stat`."""
    names = [name for name, member in vars(type(value)).items() if isinstance(member, MemberDescriptorType)]
    return {name: getattr(value, name) for name in names}


def _read_bytes(data: bytes | bytearray | memoryview) -> str:
    try:
        return bytes(data).decode()
    except UnicodeDecodeError:
        return f"[not shown: {len(data)} bytes of binary data]"


def _read_orm_object(instance: Any) -> Any:
    """Read a SQLAlchemy object's columns. Following its relationships could load the whole database."""
    keys = [column.key for column in instance.__mapper__.column_attrs if not column.deferred]
    state = instance._sa_instance_state
    unset_keys = state.unloaded if state.pending else ()  # These read as None until a flush assigns IDs and defaults.
    return {key: "[not shown: not flushed]" if key in unset_keys else getattr(instance, key) for key in keys}


def _read_pillow_image(image: Any) -> Any:
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):  # PNG supports no other modes.
        image = image.convert("RGBA")
    png = BytesIO()
    image.save(png, "PNG")
    return Image(png.getvalue())


def _read_process(process: Any) -> Any:
    """Read the result of `subprocess.run`. `args` is omitted, since it may contain a secret."""
    return {"returncode": process.returncode, "stdout": process.stdout, "stderr": process.stderr}


_READERS_BY_BASE: dict[Any, Reader] = {
    Enum: lambda member: member.value,
    str: str.__str__,
    UserString: str,
    PathLike: fspath,
    bytes | bytearray | memoryview: _read_bytes,
    SimpleNamespace: vars,
    ToolError: lambda error: f"[error: {error}]",  # From gather(return_exceptions=True). Its message is for the model.
}
_READERS_BY_CLASS_KEY: dict[str, Reader] = {
    **TABLE_READERS,
    "PIL.Image": _read_pillow_image,
    "subprocess.CompletedProcess": _read_process,
    "bson.Decimal128": str,
    "bson.ObjectId": str,
    "datetime.timezone": str,
    "django.Promise": str,
    "httpx.URL": str,
    "httpx2.URL": str,
    "psycopg.Range": str,
    "yarl.URL": str,
    "zoneinfo.ZoneInfo": str,
}
