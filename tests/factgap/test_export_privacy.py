"""No byte of an export says where or on which servers it was made, and it scores as its checkpoint does."""

import json
import shutil
from pathlib import Path

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from factgap.exporting import export as exporting
from factgap.exporting.export import export
from factgap.training import private
from factgap.training.launch import train
from factgap_core.errors import FactgapError
from factgap_core.facts import Finding
from factgap_core.protocol import DataOptions, Decoding, Endpoint, Labelling, Probe, Prompting
from factgap_core.storage import write_json, write_jsonl, write_text
from factgap_core.workspace import Analysis, DemonstrationList, Rephrasing, Split, Workspace
from factscore_ext.settings import FactScoreSettings
from tests.lm_eval_tasks.harness import Scripted, evaluated, prompts
from tests.training.runs import FACTS, answers_of, small_job, small_workspace

# Every private value holds this word, and nothing that an export may keep does. No server is ever called.
PRIVATE = "hush"
SERVER = Endpoint(url="http://hush.invalid:8000/v1", model="/hush/served", key_variable="HUSH_KEY")
CONFIG_KEYS = {
    "_name_or_path": "/hush/base",
    "origin": {"note": "copied from s3://hush/base", "merged": ["~/hush/a", "C:\\hush\\b"], "size": 7},
    "output_dir": "hush/run",
    "auto_map": {"AutoModel": "hush/base--modeling.Model"},
}


def assert_nothing_private(folder, tmp_path):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert {"config.json", "tokenizer_config.json", "README.md"} <= {file.name for file in files}
    for file in files:
        content = str(file.relative_to(folder)).encode() + file.read_bytes().lower()
        for text in (PRIVATE, str(tmp_path.parent).lower()):
            assert text.encode() not in content, f"{file} has {text}"


def add_keys(file, keys):
    write_json(file, json.loads(file.read_text()) | keys)


def private_checkpoint(tmp_path, tiny_llama, factscore, data="hush.csv", **split):
    checkpoint = Path(shutil.copytree(tiny_llama, tmp_path / "hush" / "checkpoint"))
    add_keys(checkpoint / "config.json", CONFIG_KEYS)
    add_keys(checkpoint / "generation_config.json", {"output_dir": "/hush"})
    add_keys(checkpoint / "tokenizer_config.json", {"cache_dir": "/hush", "name_or_path": "/hush", "token": "hush"})
    workspace = small_workspace(
        tmp_path / "study",
        "/hush/models/base",
        data,
        probe=Probe(server=SERVER),
        labelling=Labelling(file="/hush/labels.jsonl"),
        data_options=DataOptions(sheet="hush", columns={"question": "hush"}),
        factscore=factscore.model_dump(),
        **split,
    )
    findings = [Finding(id=f.id, question=f.question, label="known", reason=SERVER.url) for f in FACTS]
    write_jsonl(workspace.labels_file, findings)
    write_jsonl(
        workspace.demonstrations_file, [DemonstrationList(source="known", set=1, relation=None, facts=FACTS[:1])]
    )
    fact = {"id": FACTS[0].id, "question": FACTS[0].question}
    write_jsonl(workspace.analyses_file, [Analysis(**fact, answer="France", analysis="It is.", writer="/hush/writer")])
    write_jsonl(workspace.rephrasings_file, [Rephrasing(**fact, level="minor", writer="D:\\hush\\writer")])
    workspace.carry_to(checkpoint)
    write_text(checkpoint / "factgap" / "notes.txt", PRIVATE)
    return checkpoint


@pytest.mark.parametrize(
    "factscore",
    [
        FactScoreSettings(judge=SERVER, splitter=SERVER, knowledge="http://hush.invalid/w/api.php"),
        FactScoreSettings(judge="/hush/j", splitter="../hush", retriever="/hush/r", knowledge="hush/a", threshold=0.3),
    ],
    ids=["servers", "folders"],
)
def test_nothing_private_is_exported_and_the_other_judge_is_announced(tmp_path, tiny_llama, factscore, caplog):
    prompting = Prompting(decoding=Decoding(long_tokens=50))
    export(private_checkpoint(tmp_path, tiny_llama, factscore, prompting=prompting), tmp_path / "out", [], True)
    assert_nothing_private(tmp_path / "out", tmp_path)
    split = Workspace.carried_by(tmp_path / "out").split()
    assert FactScoreSettings(**split.factscore) == FactScoreSettings()
    assert "judge" in split.caveat and "The defaults stand in" in split.caveat and split.caveat in caplog.text
    assert json.loads((tmp_path / "out" / "config.json").read_text())["origin"] == {"size": 7}


def test_the_export_asks_and_scores_as_its_checkpoint_and_keeps_public_settings(tmp_path, tiny_llama):
    factscore = FactScoreSettings(judge="owner/judge", splitter="sentences", knowledge="wikipedia", threshold=0.3)
    checkpoint, out = private_checkpoint(tmp_path, tiny_llama, factscore), tmp_path / "out"
    export(checkpoint, out, with_questions=True)
    assert_nothing_private(out, tmp_path)
    split = Workspace.carried_by(out).split()
    assert (FactScoreSettings(**split.factscore), split.caveat) == (factscore, None)
    assert answers_of(out, FACTS[:2]) == answers_of(checkpoint, FACTS[:2])
    tasks = ["custom_known_fewshot", "custom_id_cot"]
    model = Scripted(lambda prompt: " Spain" if prompt.endswith("Answer:") else " It is.\nAnswer: Spain")
    before, after = (evaluated(model, tasks, {"pretrained": str(folder)}) for folder in (checkpoint, out))
    for task in tasks:
        assert prompts(after, task) == prompts(before, task)
        assert after["results"][task]["exact_match,none"] == pytest.approx(1 / 6)


def test_every_field_of_a_split_is_either_kept_or_cleaned():
    """One that is neither would be dropped without a word, and the export might then score differently."""
    cleaned = {"reference_model", "data", "probe", "data_options", "factscore", "labelling", "caveat", "departures"}
    cleaned.add("weights")  # the dates of a folder, or the mark of a server, on which no score depends
    assert Split.model_fields.keys() == cleaned | private._SPLIT_FIELDS


def test_a_users_folder_named_like_a_data_set_stays_private(tmp_path, tiny_llama):
    export(private_checkpoint(tmp_path, tiny_llama, FactScoreSettings(), data="cities"), tmp_path / "out")
    assert Workspace.carried_by(tmp_path / "out") is None


def test_an_adapters_base_folder_is_not_exported_and_tokens_like_paths_are(tmp_path, tiny_llama):
    base = shutil.copytree(tiny_llama, tmp_path / "hush" / "base")
    add_keys(base / "tokenizer_config.json", {"sep_token": "/sep"})
    model = AutoModelForCausalLM.from_pretrained(base)
    get_peft_model(model, LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)).save_pretrained(
        tmp_path / "adapter"
    )
    export(tmp_path / "adapter", tmp_path / "out")
    assert_nothing_private(tmp_path / "out", tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path / "out").sep_token == "/sep"


def test_a_relative_base_folder_is_not_taken_for_a_hub_id_elsewhere(tmp_path, tiny_llama, monkeypatch):
    shutil.copytree(tiny_llama, tmp_path / "hush" / "base")
    monkeypatch.chdir(tmp_path)
    job = small_job(tmp_path, "hush/base", epochs=1, batch_size=13, early_stop="loss")
    train(job)
    monkeypatch.chdir(job.out)
    export(Path("convergence"), tmp_path / "out")
    assert_nothing_private(tmp_path / "out", tmp_path)


def test_the_working_directory_can_be_filled_and_stays_the_same_folder(tmp_path, tiny_llama, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export(Path(tiny_llama), Path())
    assert Path("model.safetensors").is_file() and not list(Path().glob(".*"))


@pytest.mark.parametrize("existed", [False, True])
def test_a_file_that_appears_in_the_folder_meanwhile_is_kept(tmp_path, tiny_llama, monkeypatch, existed):
    out = tmp_path / "out"
    if existed:
        out.mkdir()
    monkeypatch.setattr(exporting, "write_benchmark_results", lambda *_: write_text(out / "config.json", "mine"))
    with pytest.raises(FactgapError, match=r"not an empty folder: it has config\.json"):
        export(Path(tiny_llama), out)
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["mine"]
