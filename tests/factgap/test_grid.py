from pathlib import Path

import pytest

from factgap import FactgapError
from factgap.job import JobSettings
from factgap.settings import parse_overrides
from factgap.study.dry_run import costs
from factgap.study.grid import read_grid, resolve
from factgap.study.plan import Plan
from factgap.study.schema import Study
from factgap_core.workspace import Workspace

STUDIES = Path(__file__).parents[2] / "studies"


def grid(tmp_path, text, *overrides):
    (tmp_path / "study.yaml").write_text(text)
    return read_grid(tmp_path / "study.yaml", overrides=parse_overrides(overrides))


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        ("meta-llama/Llama-3.1-8B", "eq", (10, 4, 16, 20, 1e-5)),
        ("mistralai/Mistral-7B-v0.3", "eq", (10, 4, 16, 20, 5e-6)),
        ("mistralai/Mistral-7B-Instruct-v0.3", "popqa", (3, 4, 16, 20, 1e-6)),
        ("meta-llama/Llama-3.1-8B", "mmlu", (1, 5, 4, 15, 1e-5)),
        ("mistralai/Mistral-7B-v0.3", "mmlu", (1, 5, 4, 30, 1e-6)),
        ("mistralai/Mistral-7B-v0.3", "wikibios", (1, 4, 2, 50, 1e-5)),
        ("someone/else", "cities", (10, 4, 16, 20, 1e-5)),
    ],
)
def test_a_model_and_a_data_set_are_enough_for_the_papers_protocol(tmp_path, model, data, expected):
    ((folder, study),) = grid(tmp_path, f"model: {model}\ndata: {data}").cells.items()
    probe, training = study.probe, study.arms["unknown"].training
    assert (probe.sets, probe.shots, probe.samples, training.epochs, training.learning_rate) == expected
    assert (folder, training.batch_size) == (Path("runs/study"), 128)
    assert study.compare == (("known", "unknown"), ("known", "random"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle: m\ndata: eq", r"(?s)`modle` is not a setting.*Did you mean `model`"),
        ("model: m\ndata: eq\ntraining: {learning_rat: 1}", "Did you mean `training.learning_rate`"),
        ("model: m\ndata: eq\nepochs: 3", "Did you mean `training.epochs`"),
        ("model: m\ndata: eq\narms: {half: {unknown_shar: 0.5}}", r"Did you mean `arms.NAME.unknown_share`"),
        ("model: m\ndata: eq\narms: [knwon]", "`knwon` is not a preset"),
        ("model: m\ndata: eq\narms: {../up: {}}", "cannot be called"),
        ("model: m\ndata: eq\ntraining: {epochs: 0}", "`training.epochs`: Input should be greater than 0"),
        ("model: m\ndata: eq\ntraining: 3", "`training`"),
        ("model: m\ndata: eq\ncompare: [[known, other]]", "`compare` names other"),
        ("model: m\ndata: eq\ntemplates: {zero_shot: Hello}", "holds {question}"),
        ("model: m\ndata: [eq\n", "line 3 is not YAML"),
        ("model: m", "`data` is missing"),
        ("model: m\ndata: absent.csv", "neither a file nor a data set"),
        ("include: study.yaml", "includes itself"),
        ("", "holds no settings"),
    ],
)
def test_a_faulty_study_file_is_explained(tmp_path, text, message):
    with pytest.raises(FactgapError, match=message):
        grid(tmp_path, text)


def test_files_are_found_beside_the_study(tmp_path):
    (tmp_path / "facts.csv").write_text("question,answer\na,b\n")
    (study,) = grid(tmp_path, "model: m\ndata: facts.csv\narms: {mine: {facts: file, file: facts.csv}}").cells.values()
    assert study.data == study.arms["mine"].file == str(tmp_path / "facts.csv")


def test_the_command_line_wins_even_over_an_arms_own_settings(tmp_path):
    text = "model: [a/x, b/y]\ndata: [eq, popqa]\ntraining: {batch_size: 4}\narms: {known: {training: {epochs: 9}}}"
    assert [folder.as_posix() for folder in grid(tmp_path, text).cells] == [
        f"runs/study/{model}/{data}" for model in "xy" for data in ("eq", "popqa")
    ]
    (study,) = grid(
        tmp_path, text, "model=c", "data=mmlu", "training.epochs=1", "training.learning_rate=1e-4"
    ).cells.values()
    arm = study.arms["known"]
    assert (study.model, arm.training.epochs, arm.training.batch_size, arm.training.learning_rate) == ("c", 1, 4, 1e-4)
    assert arm.tasks == ("mmlu_qa_id", "mmlu_qa_id_fewshot", "mmlu_qa_id_cot")


def test_experiments_that_disagree_are_not_joined(tmp_path):
    for epochs in (1, 2):
        (tmp_path / f"{epochs}.yaml").write_text(f"model: m\ndata: eq\ntraining: {{epochs: {epochs}}}")
    with pytest.raises(FactgapError, match=r"disagree about .*arms\.known\.training\.epochs"):
        grid(tmp_path, "include: [1.yaml, 2.yaml]")


def test_all_of_the_paper_covers_each_experiment_and_trains_each_arm_once():
    def scorings(file):
        plans = [Plan(study, Workspace(folder)) for folder, study in read_grid(file).cells.items()]
        return plans, {(p.study.model, p.study.data, one) for p in plans for one in p.design.scorings}

    plans, everything = scorings(STUDIES / "paper" / "all.yaml")
    assert everything >= set().union(*(scorings(file)[1] for file in (STUDIES / "paper").glob("[!a]*.yaml")))
    assert sum(len(plan.runs) for plan in plans) == 2 * (4 * 3 + 2) + 2 * 2 + 2


def test_a_dry_run_of_table_1_needs_no_model_or_data_and_foresees_its_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("FACTGAP_DATA", str(tmp_path))
    cells = {}
    for name in ("qa", "wikibios"):
        cells |= read_grid(STUDIES / "paper" / f"{name}.yaml", tmp_path / name).cells
    disk = sum(cost.disk for folder, study in cells.items() for cost in costs(Plan(study, Workspace(folder))))
    assert disk == pytest.approx(28 * (8.03e9 + 7.25e9) * 2, rel=0.01)  # 56 checkpoints in bfloat16
    assert list(tmp_path.iterdir()) == []


def test_a_command_on_a_file_takes_every_setting_of_a_study(warned):
    study = resolve({"model": "m", "data": "cities", "probe": {"sets": 2}, "seeds": [3]}, "the study")
    settings = JobSettings.of("m", study.model_dump(), "factgap split")
    assert settings.model_dump() == study.model_dump(include=set(JobSettings.model_fields))
    assert [text.split("`")[1] for text in warned] == ["data", "protocol", "arms", "compare"]
    plain = Study(model="m", data="cities", arms={"known": {}})
    assert JobSettings(model="m").model_dump() == plain.model_dump(include=set(JobSettings.model_fields))


@pytest.mark.parametrize(
    ("wrong", "said"),
    [({"probe": {"set": 2}}, "Did you mean `probe.sets`"), ({"evaluation": {"tasks": ["eq_idd"]}}, "eq_idd")],
)
def test_a_command_on_a_file_names_a_wrong_setting(wrong, said):
    with pytest.raises(FactgapError, match=said):
        JobSettings.of("m", wrong, "factgap split")
