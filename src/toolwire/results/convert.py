"""Convert any Python value to JSON data. A nested value that is not serializable is replaced by a placeholder."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from pydantic_core import from_json

from toolwire._utils.fields import get_dataclass_fields, read_fields
from toolwire._utils.log import log_warning
from toolwire._utils.text import replace_surrogates
from toolwire.calls import LazyText
from toolwire.media import File, format_file_label
from toolwire.results.json_text import SCALAR_TYPES, serializer, to_json_text
from toolwire.results.models import dump_models, estimate_size, find_serializer
from toolwire.results.named_tuples import can_contain_named_tuples, replace_named_tuples
from toolwire.results.readers import find_reader
from toolwire.results.tables import (
    TABLE_READERS,
    convert_rows_to_table,
    get_class_key,
    get_column_names,
    has_scalar_cells,
    is_keyed_row_type,
)
from toolwire.results.truncation import convert_head

_MAX_DEPTH = 150  # The JSON parser, which loads stored results, has a limit of 200.
_MAX_MODEL_DEPTH = 50
_MAX_ITERATOR_ITEMS = 1_000_000  # An iterator may be infinite.

_CIRCULAR_PLACEHOLDER = "[not shown: circular reference]"
_DEPTH_PLACEHOLDER = "[not shown: nested too deeply]"


def convert_result(value: Any, max_size: int) -> tuple[Any, str | LazyText, tuple[File, ...]]:
    """Return `value` as data to truncate to `max_size`, its complete JSON text, and the files extracted from it.

    The text is lazy only if it exceeds `max_size`. Raises if `value` itself is not serializable.
    """
    with suppress(ValueError, RecursionError):
        if estimate_size(value, set()) <= 2 * max_size and len(text := dump_models(value)) <= max_size:
            return value, text, ()
    converter = _Converter(max_size)
    data = converter.convert(value)
    serializable_data, text = converter.dump_data(data)
    is_lazy = converter.partial_values and len(text) > max_size
    full_text = LazyText(partial(converter.dump_complete, data)) if is_lazy else text
    return serializable_data, full_text, tuple(converter.files)


class _Converter:
    """The state of the traversal of one result."""

    def __init__(self, max_size: int | None) -> None:
        self._max_size = max_size
        self.partial_values: list[tuple[Any, Any]] = []
        """Each converted dict or list that may lack items beyond `max_size`, and the value that it came from."""
        self.files: list[File] = []
        self._failed_types: set[str] = set()
        self._file_placeholders: dict[tuple[bytes, str, str], str] = {}
        self._ancestor_ids: set[int] = set()

    def convert(self, value: Any) -> Any:
        cls: type = type(value)
        if cls in SCALAR_TYPES:
            return value
        if cls is str:
            return replace_surrogates(value)
        if cls in (dict, list, tuple) and _is_flat(value):
            return value
        if id(value) in self._ancestor_ids:
            return _CIRCULAR_PLACEHOLDER
        if len(self._ancestor_ids) >= _MAX_DEPTH:
            return _DEPTH_PLACEHOLDER

        self._ancestor_ids.add(id(value))
        try:
            return _select_conversion(cls)(self, value)
        except Exception:
            is_root = len(self._ancestor_ids) == 1
            if is_root:
                raise
            self._failed_types.add(cls.__name__)
            return _format_placeholder(cls)
        finally:
            self._ancestor_ids.remove(id(value))

    def dump_data(self, data: Any) -> tuple[Any, str]:
        """Return the converted `data` with placeholders for the scalars that fail to serialize, and its JSON."""
        try:
            text = to_json_text(data)
        except ValueError:  # `convert` does not check scalars, but a datetime's `tzinfo` may raise.
            data = self._make_serializable_copy(data)
            text = to_json_text(data)
        if self._failed_types:
            log_warning("A result contains values that are not JSON serializable: %r", sorted(self._failed_types))
        return data, text

    def dump_complete(self, data: Any) -> str:
        """Complete the `partial_values` in place, and return the JSON of `data`, which contains them."""
        converter = _Converter(None)
        for container, value in self.partial_values:
            try:
                complete = converter.convert(value)
            except Exception:  # A custom serializer failed on an omitted item.
                return converter.dump_data(_format_placeholder(type(value)))[1]
            if type(container) is list:
                container[:] = complete
            else:
                container.update(complete)
        return converter.dump_data(data)[1]

    def convert_frame(self, frame: Any) -> Any:
        read_frame = TABLE_READERS[get_class_key(frame.__class__)]
        if not self._max_size or not has_scalar_cells(frame):
            return self.convert(read_frame(frame))
        table: dict[str, Any] = {}

        def convert_rows(count: int) -> Any:
            table.update(self.convert(read_frame(frame.head(count))))
            return table["rows"]

        if len(rows := convert_head(len(frame), convert_rows, self._max_size)) > len(table["rows"]):
            table["rows"] = rows
            self.partial_values.append((table, copy.copy(frame)))
        return table

    def convert_file(self, file: File) -> str:
        key = (file.data, file.media_type, file.name)
        if key not in self._file_placeholders:
            self.files.append(file)
            label = format_file_label(file, len(self.files))
            if file.name:
                label += f": {replace_surrogates(file.name)}"
            self._file_placeholders[key] = f"[{label}]"
        return self._file_placeholders[key]

    def convert_mapping(self, mapping: Mapping[Any, Any]) -> dict[str, Any]:
        return self._convert_pairs(mapping.items())

    def convert_collection(self, collection: Iterable[Any]) -> Any:
        if column_names := get_column_names(collection):
            return self._convert_pairs(zip(column_names, collection, strict=True))
        return self.convert_list(list(collection))

    def convert_list(self, items: list[Any]) -> Any:
        if table := convert_rows_to_table(items):
            return self.convert_mapping(table)
        if data := self._serialize_typed(items):
            return data
        if items and _can_serialize_in_bulk(items):
            try:
                return self._serialize(items)
            except ValueError:  # Convert each model separately, so that one failure does not affect the others.
                items = [self._make_serializable_copy(item) for item in items]
        return [self.convert(item) for item in items]

    def convert_iterator(self, iterator: Iterable[Any]) -> Any:
        items = list(islice(iterator, _MAX_ITERATOR_ITEMS + 1))
        if len(items) > _MAX_ITERATOR_ITEMS:
            items[-1] = f"[not shown: the items after the first {_MAX_ITERATOR_ITEMS}]"
        return self.convert_list(items)

    def convert_model(self, model: Any) -> Any:
        """Convert a pydantic model with its own serializer, which may exclude or mask fields."""
        if data := self._serialize_typed(model):
            return data
        data = self._serialize_model(model)
        if can_contain_named_tuples(model.__class__):
            return replace_named_tuples(model, data, self._convert_named_tuples)
        return data

    def convert_other(self, value: Any) -> Any:
        """Convert any other type that pydantic supports, such as a URL, or raise `TypeError`."""
        try:
            return from_json(to_json_text(value))
        except ValueError as error:
            raise TypeError(f"{type(value).__qualname__} has no JSON form") from error

    def _convert_whole(self, value: Any) -> Any:
        """Convert `value` with all its items, for a caller that copies the data, which `dump_complete` cannot reach."""
        max_size, self._max_size = self._max_size, None
        try:
            return self.convert(value)
        finally:
            self._max_size = max_size

    def _serialize(self, value: Any, **options: Any) -> Any:
        try:  # `to_json` would apply each model's own setting for infinity, which is `null` by default.
            return serializer.to_python(
                value, mode="json", fallback=self._convert_whole, by_alias=True, warnings=False, **options
            )
        except Exception as error:  # From a computed field or a `tzinfo`.
            raise ValueError("the value is not serializable") from error

    def _serialize_typed(self, value: Any) -> Any:
        """Return a model or a list of models as data that needs no further conversion, or None if that fails."""
        with suppress(Exception):
            head_serializer = find_serializer(value, self._max_size) if self._max_size else None
            if head_serializer and estimate_size(value, set()) <= (self._max_size or 0):
                head_serializer = None
            if typed_serializer := head_serializer or find_serializer(value):
                data = typed_serializer.to_python(value, mode="json", by_alias=True, warnings="error")
                if head_serializer and type(data) in (dict, list):
                    self.partial_values.append((data, value))
                return data
        return None

    def _serialize_model(self, model: Any) -> Any:
        try:
            return self._serialize(model)
        except ValueError:
            model_copy = self._make_serializable_copy(model)
        try:
            return self._serialize(model_copy)
        except ValueError:
            return self._serialize(model_copy, exclude_computed_fields=True)

    def _convert_named_tuples(self, value: Any, serialized: Any) -> Any:
        """Return `value` with field names, or `serialized` if a custom serializer produced it."""
        with suppress(ValueError):
            if self._serialize(value) == serialized:
                return self.convert(value)
        return serialized

    def _make_serializable_copy(self, value: Any, ancestor_ids: tuple[int, ...] = ()) -> Any:
        """Copy a model or a container, converting only the values that pydantic fails to serialize."""
        if id(value) in ancestor_ids:
            return _CIRCULAR_PLACEHOLDER
        if len(ancestor_ids) >= _MAX_MODEL_DEPTH:
            return _DEPTH_PLACEHOLDER
        ancestor_ids = (*ancestor_ids, id(value))
        cls = type(value)
        if cls is str:
            return replace_surrogates(value)
        if cls in (list, tuple):
            return cls(self._make_serializable_copy(item, ancestor_ids) for item in value)
        if cls is dict:
            return {
                self._make_serializable_key(key): self._make_serializable_copy(item, ancestor_ids)
                for key, item in value.items()
            }
        if hasattr(cls, "__pydantic_extra__") or is_dataclass(cls):
            instance_copy = copy.copy(value)
            for name, attribute in _get_data_attributes(value).items():
                object.__setattr__(instance_copy, name, self._make_serializable_copy(attribute, ancestor_ids))
            return instance_copy
        if isinstance(value, Iterator):  # The failed attempt may have exhausted it.
            return _format_placeholder(cls)
        try:
            self._serialize(value)
        except ValueError:
            if cls in SCALAR_TYPES:  # `convert` would return it unchanged.
                self._failed_types.add(cls.__name__)
                return _format_placeholder(cls)
            return self._convert_whole(value)
        return value

    def _make_serializable_key(self, key: Any) -> Any:
        try:
            to_json_text({key: None})
        except ValueError:
            return self._convert_key(key)
        return key

    def _convert_key(self, key: Any) -> str:
        name = self._convert_whole(key)
        return name if isinstance(name, str) else to_json_text(name).removeprefix('"').removesuffix('"')

    def _convert_pairs(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        for key, value in pairs:
            name = self._convert_key(key)
            while name in converted:  # A join can repeat a column name, and distinct keys can serialize alike.
                name += f" ({len(converted) + 1})"
            converted[name] = self.convert(value)
        return converted


@lru_cache(maxsize=512)
def _select_conversion(cls: type) -> Callable[[_Converter, Any], Any]:
    if hasattr(cls, "__pydantic_serializer__"):
        return _Converter.convert_model
    if get_class_key(cls) in ("pandas.DataFrame", "polars.DataFrame"):
        return _Converter.convert_frame
    if reader := find_reader(cls):
        return lambda converter, value: converter.convert(reader(value))
    if is_keyed_row_type(cls):
        return _Converter.convert_collection
    if issubclass(cls, File):
        return _Converter.convert_file
    if is_dataclass(cls):
        return lambda converter, instance: converter.convert_mapping(read_fields(instance))
    if issubclass(cls, Mapping):
        return _Converter.convert_mapping
    if issubclass(cls, Iterator | range):
        return _Converter.convert_iterator
    if issubclass(cls, Sequence | Set | ValuesView):
        return _Converter.convert_collection
    if hasattr(cls, "tolist"):  # Tensors and other arrays.
        return lambda converter, value: converter.convert(value.tolist())
    return _Converter.convert_other


def _format_placeholder(cls: type) -> str:
    """Name only the type, since a `repr` or an exception message may contain a secret."""
    return f"[not shown: {cls.__name__}]"


def _can_serialize_in_bulk(items: list[Any]) -> bool:
    """Return whether all `items` are pydantic models whose serialized form needs no further processing."""
    classes = set(map(type, items))
    return all(hasattr(cls, "__pydantic_serializer__") and not can_contain_named_tuples(cls) for cls in classes)


def _is_flat(container: Any) -> bool:
    """Return whether a dict, list or tuple contains only scalars and ASCII strings, and so needs no conversion."""
    if type(container) is dict:
        try:
            if not "".join(container).isascii():
                return False
        except TypeError:  # A key is not a string.
            return False
        container = container.values()
    for item in container:
        if type(item) not in SCALAR_TYPES and not (type(item) is str and item.isascii()):
            return False
    return True


def _get_data_attributes(instance: Any) -> dict[str, Any]:
    if is_dataclass(instance):
        return {field.name: getattr(instance, field.name) for field in get_dataclass_fields(type(instance))}
    return {**vars(instance), "__pydantic_extra__": instance.__pydantic_extra__}
