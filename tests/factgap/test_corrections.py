import pytest

from factgap.audit.corrections import read_corrections
from factgap_core.facts import Fact
from factgap_core.files import Turn
from factgap_core.storage import write_jsonl

FACTS = [Fact(question=f"Where is {town}?", answers=("Peru",)) for town in ("Lima", "Cusco")]


@pytest.mark.parametrize(
    ("model", "named", "applied"),
    [
        ("./small/", False, ["known", "skipped"]),
        ("large", False, [None, "skipped"]),
        ("large", True, ["known", "skipped"]),
    ],
)
def test_what_one_model_knows_is_not_put_down_for_another_unless_the_file_is_named(tmp_path, model, named, applied):
    file = tmp_path / "corrections.jsonl"
    labels = zip(FACTS, ("known", "skipped"), strict=True)
    write_jsonl(file, [{"id": fact.id, "label": label, "model": "small"} for fact, label in labels])
    corrections = read_corrections(file if named else None, tmp_path, map(Turn, FACTS), model)
    assert [corrections.labels.get(fact.id) for fact in FACTS] == applied
    assert ["made for small" in warning for warning in corrections.warnings] == [True] * (None in applied)
