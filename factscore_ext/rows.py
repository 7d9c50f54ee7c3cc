"""A user's rows, from JSON Lines or a JSON array. Each knows where it stood, so that an error can say so."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from factgap_core.errors import FactgapError
from factgap_core.files.json_documents import JsonCursor
from factgap_core.files.textfile import TextFile
from factgap_core.files.values import as_json


@dataclass(frozen=True)
class InputRow:
    fields: dict[str, Any]
    where: str

    def text(self, key: str) -> str:
        """Null is the empty text, and a whole number is its digits, as for the title 1984."""
        return self._as_text(key, self._value(key))

    def texts(self, key: str) -> list[str]:
        """A field that holds a text or a list of them."""
        value = self._value(key)
        return [self._as_text(key, item) for item in (value if isinstance(value, list) else [value])]

    def _value(self, key: str) -> Any:
        if key not in self.fields:
            raise FactgapError(
                f"{self.where} has no `{key}`. Its keys are: {', '.join(self.fields) or 'none'}.",
                f"Give every row a `{key}`.",
            )
        return self.fields[key]

    def _as_text(self, key: str, value: Any) -> str:
        if value is None or type(value) in (str, int):
            return "" if value is None else str(value)
        raise FactgapError(f"{self.where}: `{key}` is not text, but {json.dumps(value)[:60]}.", "Make it a string.")


def read_rows(path: Path, encoding: str | None = None) -> Iterator[InputRow]:
    cursor = JsonCursor(TextFile(path, str(path), encoding))
    empty = True
    while cursor.peek():
        listed = cursor.peek() == "["
        for number, item in enumerate(cursor.items() if listed else [cursor.parse()], 1):
            where = f"{path}, row {number}" if listed else f"{path}, line {item.line}"
            if not isinstance(item.value, dict):
                raise FactgapError(f"{where} is not a JSON object.", 'Write each row as {"key": "value", ...}.')
            empty = False
            # A reply cut inside an emoji leaves half of it, which nothing can encode.
            yield InputRow(json.loads(as_json(item.value).encode(errors="replace")), where)
    if empty:
        raise FactgapError(f"{path} has no rows.", "Write one JSON object on each line.")
