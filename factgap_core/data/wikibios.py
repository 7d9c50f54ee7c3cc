"""WikiBios (Kang et al. 2024): one-sentence biographies, which are scored by FActScore."""

import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from factgap_core.data.downloads import cache_folder
from factgap_core.data.source import Pools, Source, take
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, number_repeats
from factgap_core.file_options import Columns
from factgap_core.files.columns import Ambiguous, layout_of
from factgap_core.files.json_lines import JsonLines
from factgap_core.files.table import Fault
from factgap_core.files.textfile import TextFile
from factgap_core.protocol import DataOptions, Decoding, Templates

HOME = "https://drive.google.com/drive/folders/1dJlwgG6zv8gTezYqeTt8mOst5lEzKo7T"
TEMPLATES = Templates(zero_shot="{question} Bio:", fewshot="{question} Bio:")
DECODING = Decoding(answer_tokens=32)


def _file() -> Path:
    """Kang et al.'s file if it is there, and otherwise the stand-in."""
    root = Path(os.environ.get("FACTGAP_DATA") or cache_folder())
    for name in ("wikibios/train_bios.pkl", "wikibios/bios.jsonl", "wikibios_standin/bios.jsonl"):
        if (root / name).is_file():
            return root / name
    raise FactgapError(
        "WikiBios is not here, and its home, a Google Drive folder, cannot be read by a program.",
        f"Download train_bios.pkl from {HOME} into {root / 'wikibios'}, or put a bios.jsonl of `name` and `bio` there.",
    )


class _PlainData(pickle.Unpickler):
    """Builds dicts, lists and strings. Everything that could run code passes through `find_class`."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is loaded")


def read_file(path: Path) -> list[Fact]:
    """Kang et al.'s pickled dict, or JSON Lines of `name`, `bio` and perhaps `text`."""
    if path.suffix == ".pkl":
        try:
            with path.open("rb") as file:
                columns = _PlainData(file).load()
            pairs = zip(columns["name"], columns["bio"], strict=True)
            rows = [(number, {"name": name, "bio": bio}) for number, (name, bio) in enumerate(pairs, 1)]
        except (pickle.UnpicklingError, EOFError, KeyError, TypeError, ValueError) as error:
            raise FactgapError(
                f"{path} is not a pickled dict of `name` and `bio` lists: {error}.",
                "Use Kang et al.'s train_bios.pkl, or save the data as JSON Lines of `name` and `bio`.",
            ) from error
    else:
        rows = list(_json_rows(path))
    return number_repeats(_fact(fields, f"{path}, row {number}") for number, fields in rows)


def _json_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    file = TextFile(path, str(path), has_option=False)
    for line, fields in JsonLines(file, path.suffix).rows():
        if isinstance(fields, Fault):
            raise FactgapError(f"{path}, line {line} {fields.cause}.", fields.remedy)
        yield line, {name.strip().lower(): value for name, value in fields.items()}


def holds_biographies(path: Path) -> bool:
    """Whether the first row has a `bio`, and no question and answer or conversation. `text` is the person's page."""
    if path.suffix != ".jsonl" or not path.is_file():
        return path.suffix == ".pkl"
    try:
        _, first = next(JsonLines(TextFile(path, str(path)), path.suffix).rows(), (0, {}))
    except FactgapError:  # left for the reader of facts, which has the user's options, to name or to mend
        return False
    names = [] if isinstance(first, Fault) else [name.strip().lower() for name in first]
    try:
        layout_of([name for name in names if name != "text"], Columns())
    except Ambiguous:
        return False
    except Fault:
        return "bio" in names and "question" not in names
    return False


def _fact(row: dict[str, Any], where: str) -> Fact:
    name, bio, text = row.get("name"), row.get("bio"), row.get("text")
    if not (isinstance(name, str) and isinstance(bio, str) and name.strip() and bio.strip()):
        raise FactgapError(f"{where} lacks a `name` or a `bio`.", "Give both as text, or delete the row.")
    question, evidence = f"Write a biography for {name.strip()}.", text if isinstance(text, str) and text else None
    return Fact(question=question, answers=(" ".join(bio.split()),), subject=name.strip(), evidence=evidence)


def divide(facts: list[Fact]) -> Pools:
    """500 for the test and 2,000 for training, a tenth of which validate. A smaller file keeps the proportions."""
    used, _ = take(facts, 2500, "test")
    test, others = used[: len(used) // 5], used[len(used) // 5 :]
    return Pools.disjoint(others[len(others) // 10 :], others[: len(others) // 10], test)


def _protocol(model: str) -> dict[str, Any]:
    return {
        "templates": TEMPLATES.model_dump(exclude_unset=True),
        "decoding": DECODING.model_dump(exclude_unset=True),
        "probe": {"sets": 1, "samples": 2},
        "training": {"epochs": 50, "target_loss": 0.01, "early_stop": "loss"},
        "evaluation": {"tasks": ["id", "id_fewshot"]},
    }


def _caveat() -> str | None:
    if _file().parent.name != "wikibios_standin":
        return None
    return "These biographies are a stand-in for WikiBios, so the results are not comparable with the paper's."


def from_file(path: Path) -> Source:
    return Source(path.name, "wikibios", lambda: read_file(path), lambda _: divide(read_file(path)), _protocol)


def _pools(options: DataOptions) -> Pools:
    return divide(read_file(_file()))


SOURCE = Source(
    "wikibios",
    "wikibios",
    lambda: read_file(_file()),
    _pools,
    _protocol,
    _caveat,
    credit="Wikipedia, under CC BY-SA, in the form of Kang et al. (2024)",
    train_size=1_800,
)
