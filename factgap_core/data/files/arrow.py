"""Rows in an Arrow table: Parquet files, and Hugging Face data sets. Columns keep their types."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from factgap_core.data.files.header import declared
from factgap_core.data.files.limits import ROW_CHARACTERS, check_expansion, check_row
from factgap_core.data.files.table import Chosen, Fault, Fields, Table
from factgap_core.data.files.values import DECODER, as_json, text_of
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.file_options import Columns
from factgap_core.progress import log

_BATCH = 256


class Arrow(Table):
    suffix = ".parquet"

    def __init__(self, table: pa.Table, columns: Columns, name: str, compression: str = "snappy") -> None:
        self._table, self._name, self._compression = table, name, compression
        used = declared(table.column_names, columns, name).columns | {"text", *Fact.model_fields}
        self._used = [column for column in table.column_names if column in used]
        """Token ids, embeddings and the like are never turned into Python objects."""
        features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
        self._labels = {
            column: dict(enumerate(feature["names"]))
            for column, feature in (features or {}).items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature
        }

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
        for batch in self._table.select(self._used).to_batches(_BATCH):
            large = batch.nbytes > ROW_CHARACTERS
            for fields in self._batch_rows(batch):
                number += 1
                if large:
                    check_row(fields, f"{self._name}, row {number}")
                if any(value not in (None, "") for value in fields.values()):
                    yield number, fields

    def write(self, path: Path, chosen: Chosen) -> None:
        parquet.write_table(self.chosen(chosen), path, compression=self._compression)

    def chosen(self, chosen: Chosen) -> pa.Table:
        wanted = {number - 1: chosen[index] for index, (number, _) in enumerate(self.rows()) if index in chosen}
        batches, start, widened = [], 0, set()
        for whole in self._table.to_batches(_BATCH):
            places = range(start, start := start + len(whole))
            batch = whole.filter(pa.array([place in wanted for place in places], pa.bool_()))
            edits = [wanted[place] for place in places if place in wanted]
            if any(edits):
                changes = [edit(row) if edit else {} for edit, row in zip(edits, self._batch_rows(batch), strict=True)]
                for column in {column for changed in changes for column in changed}:
                    batch = self._changed(batch, column, [changed.get(column) for changed in changes])
                    widened |= set() if batch[column].type == whole[column].type else {column}
            batches.append(batch)
        if not widened:
            return pa.Table.from_batches(batches, self._table.schema)
        for column in widened:
            log.warning("%s: `%s` cannot hold the new answers, so it is written as text.", self._name, column)
            kind = self._table.schema.field(column).type
            batches = [self._as_text(b, column, [None] * len(b)) if b[column].type == kind else b for b in batches]
        return pa.Table.from_batches(batches).replace_schema_metadata()  # which would state the old type

    def _changed(self, batch: pa.RecordBatch, column: str, new: list[Any]) -> pa.RecordBatch:
        field = batch.schema.field(column)
        pairs = zip(batch[column].to_pylist(), _through_json(new, field.type, as_json), strict=True)
        try:
            array = pa.array([old if value is None else value for old, value in pairs], _storage(field.type))
        except (pa.ArrowException, TypeError):
            return self._as_text(batch, column, new)
        return batch.set_column(batch.schema.get_field_index(column), field, array.cast(field.type))

    def _as_text(self, batch: pa.RecordBatch, column: str, new: list[Any]) -> pa.RecordBatch:
        pairs = zip(self._values(column, batch[column]), new, strict=True)
        values = (old if value is None else value for old, value in pairs)
        texts = [as_json(v) if isinstance(v, list | dict) else text_of(v, column) or None for v in values]
        return batch.set_column(batch.schema.get_field_index(column), column, pa.array(texts, pa.string()))


def parquet_table(path: Path, columns: Columns) -> Arrow:
    """The stated size is checked first, and then the real one, since one stored text can fill a column."""
    packed, unpacked, batches = path.stat().st_size, 0, []
    try:
        with parquet.ParquetFile(path) as file:
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            check_expansion(str(path), packed, sum(group.total_byte_size for group in groups))
            for batch in file.iter_batches(_BATCH // 4):
                check_expansion(str(path), packed, unpacked := unpacked + batch.nbytes)
                batches.append(batch)
            table = pa.Table.from_batches(batches, file.schema_arrow)
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise FactgapError(f"{path} cannot be read as Parquet: {error}", "Copy or save it again.") from None
    codec = groups[0].column(0).compression if groups and groups[0].num_columns else "SNAPPY"
    return Arrow(table, columns, str(path), "none" if codec == "UNCOMPRESSED" else codec)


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
