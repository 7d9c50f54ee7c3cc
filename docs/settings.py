"""Writes the table of settings in settings.md from the schema: `python docs/settings.py`."""

import json
from pathlib import Path
from typing import get_args

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from factgap.study.schema import Study, StudyArm
from factgap.training.settings import Lora
from factgap_core.protocol import TeachingArm

PAGE = Path(__file__).with_name("settings.md")


def rows(record, prefix=""):
    for name, field in record.model_fields.items():
        if field.description:
            hidden = field.is_required() or isinstance(field.default, BaseModel) or field.default in (None, ())
            default = "" if hidden else f"`{json.dumps(to_jsonable_python(field.default), ensure_ascii=False)}`"
            yield f"| `{prefix}{name}` | {default} | {' '.join(field.description.split())} |"
        elif name != "factscore":
            yield from rows(field.annotation, f"{prefix}{name}.")
        if name == "arms":
            yield from rows(StudyArm, "arms.NAME.")
        for part in {Lora, TeachingArm}.intersection(get_args(field.annotation)):
            yield from rows(part, f"{prefix}{name}.")


def page():
    head, mark, _ = PAGE.read_text(encoding="utf-8").partition("-->\n")
    return head + mark + "\n".join(["", "| key | default | meaning |", "|---|---|---|", *rows(Study), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
