"""Rows in batches of Arrow: Parquet files, and Hugging Face data sets. Columns keep their types."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.file_options import Columns
from factgap_core.files.header import declared
from factgap_core.files.limits import ROW_CHARACTERS, check_expansion, check_row
from factgap_core.files.table import Chosen, Fault, Fields, Table, UnchangedFile
from factgap_core.files.values import DECODER, as_json, text_of
from factgap_core.progress import log

_BATCH = 64
_ROW_GROUP_BYTES = 64_000_000
Batches = Callable[[], Iterator[pa.RecordBatch]]
"""Each call goes through the rows from the start."""


class Arrow(Table):
    suffix = ".parquet"

    def __init__(
        self, schema: pa.Schema, batches: Batches, columns: Columns, name: str, compression: str = "snappy"
    ) -> None:
        self._schema, self._batches, self._columns = schema, batches, columns
        self._name, self._compression = name, compression
        used = declared(schema.names, columns, name).columns | {"text", *Fact.model_fields}
        self._used = [column for column in schema.names if column in used]
        """Token ids, embeddings and the like are never turned into Python objects."""
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
        self._labels = {
            column: dict(enumerate(feature["names"]))
            for column, feature in (features or {}).items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature
        }

    @staticmethod
    def chain(parts: Sequence[tuple[str, "Arrow"]], name: str) -> "Arrow":
        """The rows of several files, one after the other. Each comes with its file's name."""
        first_name, first = parts[0]
        for own, part in parts:
            if not part._schema.equals(first._schema) or part._labels != first._labels:
                raise FactgapError(f"{own} has other columns or types than {first_name}.", "Read them one at a time.")

        def batches() -> Iterator[pa.RecordBatch]:
            return (batch for _, part in parts for batch in part._batches())

        return Arrow(first._schema, batches, first._columns, name, first._compression)

    def _values(self, column: str, array: pa.Array) -> list[Any]:
        if array.type == pa.float32():  # as a double, 1.1 would be 1.10000002384186
            return array.cast(pa.string()).cast(pa.float64()).to_pylist()
        values = array.to_pylist()
        if column in self._labels:
            return list(map(self._labels[column].get, values))
        return _through_json(values, array.type, DECODER.decode)

    def _batch_rows(self, batch: pa.RecordBatch) -> list[dict[str, Any]]:
        columns = (self._values(column, batch[column]) for column in self._used)
        return [dict(zip(self._used, values, strict=True)) for values in zip(*columns, strict=True)]

    def rows(self) -> Iterator[tuple[int, Fields | Fault]]:
        number = 0
        for batch in self._batches():
            large = batch.nbytes > ROW_CHARACTERS
            for fields in self._batch_rows(batch):
                number += 1
                if large:
                    check_row(fields, f"{self._name}, row {number}")
                if _is_filled(fields):
                    yield number, fields

    def rows_with(self, is_wanted: Callable[[str], bool]) -> Iterator[tuple[int, Fields | Fault]]:
        """The columns that are neither used nor wanted are named, and have no value."""
        wanted, unread = list(filter(is_wanted, self._schema.names)), dict.fromkeys(self._schema.names)
        number = 0
        for batch in self._batches():
            more = {column: self._values(column, batch[column]) for column in wanted}
            for place, fields in enumerate(self._batch_rows(batch)):
                number += 1
                if _is_filled(fields):
                    yield number, unread | fields | {column: values[place] for column, values in more.items()}

    def write(self, path: Path, chosen: Chosen) -> None:
        schema, batches = self.chosen(chosen)
        with parquet.ParquetWriter(path, schema, compression=self._compression) as writer:
            group, size = [], 0
            for batch in batches:
                group.append(batch)
                size += batch.nbytes
                if size > _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group, schema))
                    group, size = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group, schema))

    def chosen(self, chosen: Chosen) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        """The chosen rows and their schema, in which a column that cannot hold its new values has become text."""
        edited = self._edited(chosen) if any(map(any, chosen.values())) else ()
        widened = {field.name for batch in edited for field in batch.schema if field.type != self._type(field.name)}
        schema = self._schema
        for column in sorted(widened):
            log.warning("%s: `%s` cannot hold the new answers, so it is written as text.", self._name, column)
            # The metadata would state the old type.
            schema = schema.set(schema.get_field_index(column), pa.field(column, pa.string())).remove_metadata()

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in self._edited(chosen):
                for column in widened:
                    if batch[column].type == self._type(column):
                        batch = self._as_text(batch, column, [None] * len(batch))
                yield batch

        return schema, batches()

    def _type(self, column: str) -> pa.DataType:
        return self._schema.field(column).type

    def _edited(self, chosen: Chosen) -> Iterator[pa.RecordBatch]:
        indices = count()
        for whole in self._batches():
            rows = [(next(indices) if _is_filled(row) else -1, row) for row in self._batch_rows(whole)]
            edits = [(place, edit) for place, (index, _) in enumerate(rows) for edit in chosen.get(index, ())]
            batch = whole.take(pa.array([place for place, _ in edits], pa.int64()))
            changes = [edit(self._whole_row(whole, place)) if edit else {} for place, edit in edits]
            for column in {column for changed in changes for column in changed}:
                batch = self._changed(batch, column, changes)
            if len(batch):
                yield batch

    def _whole_row(self, batch: pa.RecordBatch, place: int) -> Fields:
        return {column: self._values(column, batch[column].slice(place, 1))[0] for column in batch.schema.names}

    def _changed(self, batch: pa.RecordBatch, column: str, changes: list[Fields]) -> pa.RecordBatch:
        field, new = batch.schema.field(column), [changed.get(column) for changed in changes]
        if column in self._labels:
            new = [-1 if value == "" else value for value in new]  # how `datasets` says that a row has no class
        cells = zip(batch[column].to_pylist(), _through_json(new, field.type, as_json), changes, strict=True)
        try:
            array = pa.array([cell if column in changed else old for old, cell, changed in cells], _storage(field.type))
        except (pa.ArrowException, TypeError):
            return self._as_text(batch, column, new)
        return batch.set_column(batch.schema.get_field_index(column), field, array.cast(field.type))

    def _as_text(self, batch: pa.RecordBatch, column: str, new: list[Any]) -> pa.RecordBatch:
        pairs = zip(self._values(column, batch[column]), new, strict=True)
        values = (old if value is None else value for old, value in pairs)
        texts = [as_json(v) if isinstance(v, list | dict) else text_of(v, column) or None for v in values]
        return batch.set_column(batch.schema.get_field_index(column), column, pa.array(texts, pa.string()))


def batches_of(table: pa.Table) -> Batches:
    return lambda: iter(table.to_batches(_BATCH))


def parquet_table(path: Path, columns: Columns) -> Arrow:
    """The stated size is checked first, and then the real one, since one stored text can fill a column."""
    source, packed = UnchangedFile(path, str(path)), path.stat().st_size

    def batches() -> Iterator[pa.RecordBatch]:
        unpacked = 0
        with _opened(source.path) as file:
            for group in range(file.num_row_groups):  # given them all at once, Arrow keeps what it has read
                for batch in file.iter_batches(_BATCH, row_groups=[group], use_threads=False):
                    unpacked += batch.nbytes
                    check_expansion(str(path), packed, unpacked)
                    yield batch

    with _opened(path) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        check_expansion(str(path), packed, sum(group.total_byte_size for group in groups))
        codec = groups[0].column(0).compression if groups and groups[0].num_columns else "SNAPPY"
        return Arrow(file.schema_arrow, batches, columns, str(path), "none" if codec == "UNCOMPRESSED" else codec)


@contextmanager
def _opened(path: Path) -> Iterator[parquet.ParquetFile]:
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise FactgapError(f"{path} cannot be read as Parquet: {error}", "Copy or save it again.") from None


def _is_filled(fields: Fields) -> bool:
    return any(value not in (None, "") for value in fields.values())


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def _storage(kind: pa.DataType) -> pa.DataType:
    """The type with plain text in place of JSON."""
    if _is_list(kind):
        return pa.list_(_storage(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_storage(field.type)) for field in kind])
    return getattr(kind, "storage_type", kind)


def _through_json(values: list[Any], kind: pa.DataType, convert: Callable[[Any], Any]) -> list[Any]:
    """`datasets` stores values of mixed types, such as messages with and without tool calls, as JSON text."""

    def converted(value: Any, kind: pa.DataType) -> Any:
        if value is not None and _is_list(kind):
            return [converted(item, kind.value_type) for item in value]
        if value is not None and pa.types.is_struct(kind):
            return {field.name: converted(value.get(field.name), field.type) for field in kind}
        return convert(value) if value is not None and getattr(kind, "extension_name", "") == "arrow.json" else value

    return [converted(value, kind) for value in values] if "arrow.json" in str(kind) else values
