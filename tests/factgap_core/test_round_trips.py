import copy

import pytest

from factgap import load_facts
from factgap_core.facts import ABSTENTION
from factgap_core.files import FactFile
from tests.fine_tuning_files import FACTS, FORMATS, OBJECTS, SHAPES, load_lines, rows_in
from tests.tiny import save_tiny


def said(facts):
    return [(fact.question, fact.answer.removeprefix("B:")) for fact in facts]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", FORMATS)
def test_each_row_of_a_file_comes_out_once_and_unchanged(tmp_path, name, shape):
    save, load = FORMATS[name]
    save(tmp_path / name, rows_in(shape))
    rows, file = load(tmp_path / name), FactFile(tmp_path / name)
    assert said(file.facts) == FACTS
    assert file.facts == load_facts(rows_in(shape))

    out = tmp_path / f"out{file.suffix}"
    for part in (slice(0, None, 2), slice(1, None, 2), slice(0)):
        file.write(out, reversed(file.rows[part]))
        assert load(out) == rows[part]

    file.write(out, file.rows, {file.facts[3].id: ABSTENTION})
    changed = load_facts(out)[3]
    assert (changed.question, changed.answers) == (FACTS[3][0], (ABSTENTION,))
    assert [row == old for row, old in zip(load(out), rows, strict=True)] == [True, True, True, False, True, True]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", OBJECTS)
def test_python_objects_come_back_in_their_own_type(tmp_path, kind, shape):
    make, listed = OBJECTS[kind]
    rows = rows_in(shape)
    data = make(copy.deepcopy(rows))
    file = FactFile(data)
    assert said(file.facts) == FACTS
    for part in (slice(0, None, 2), slice(1, None, 2), slice(0)):
        assert type(file.select(file.rows[part])) is type(data)
        assert listed(file.select(file.rows[part])) == rows[part]

    better = file.select(file.rows, {file.facts[3].id: ABSTENTION})
    file.write(tmp_path / f"out{file.suffix}", file.rows, {file.facts[3].id: ABSTENTION})
    assert said(load_facts(better)) == [*FACTS[:3], (FACTS[3][0], ABSTENTION), *FACTS[4:]]
    assert load_facts(tmp_path / f"out{file.suffix}") == load_facts(better)
    assert listed(data) == rows


@pytest.mark.parametrize("shape", ["chat", "conversational", "completion"])
def test_trl_trains_on_what_is_written(tmp_path, shape):
    from datasets import load_dataset
    from trl import SFTConfig, SFTTrainer

    FORMATS["f.jsonl"][0](tmp_path / "f.jsonl", rows_in(shape))
    file = FactFile(tmp_path / "f.jsonl")
    file.write(tmp_path / "better.jsonl", file.rows[1:], {file.facts[2].id: ABSTENTION})
    rows = load_dataset("json", data_files=str(tmp_path / "better.jsonl"), split="train", cache_dir=tmp_path)
    assert rows.to_list() == load_lines(tmp_path / "better.jsonl")

    recipe = {"max_steps": 4, "learning_rate": 0.01, "logging_steps": 1}
    settings = SFTConfig(tmp_path / "run", use_cpu=True, bf16=False, save_strategy="no", report_to=[], **recipe)
    trainer = SFTTrainer(save_tiny(tmp_path / "model", chat=True), settings, train_dataset=rows)
    trainer.train()
    losses = [step["loss"] for step in trainer.state.log_history if "loss" in step]
    texts = trainer.processing_class.batch_decode(list(trainer.train_dataset["input_ids"]))
    assert [ABSTENTION in text for text in texts] == [False, True, False, False, False]
    assert losses[-1] < 0.9 * losses[0]
