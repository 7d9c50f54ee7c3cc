import json
import shlex
import shutil
from types import SimpleNamespace

import pytest
import torch
import typer
import yaml
from huggingface_hub import HfApi, ModelCard, RepoUrl, parse_eval_result_entries
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from typer.testing import CliRunner

from factgap.cli.export import export
from factgap.training.launch import train
from factgap.training.learner import Learner
from factgap.training.settings import Lora
from factgap_core.errors import FactgapError
from factgap_core.protocol import Arm, Endpoint, Probe
from factgap_core.storage import write_json
from factgap_core.workspace import Design, Scoring, Workspace
from tests.tiny import save_tiny
from tests.training.runs import FACTS, answers_of, greedy_answers, harness_answers, small_job, small_workspace

ARM = "known <b>|*"


def run(*arguments):
    app = typer.Typer()
    app.command()(export)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.splitlines()


def results(folder, scores, name="results_2026-01-01.json", **more):
    write_json(folder / "model" / name, {"results": scores} | more)
    return folder


def text_of(folder):
    return "".join(file.read_text() for file in folder.rglob("*") if file.suffix in (".json", ".jsonl", ".md"))


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny_llama):
    """A LoRA run in a workspace on the user's own file, with its answers just before the adapters were merged."""
    folder = tmp_path_factory.mktemp("export")
    server = Endpoint(url="http://127.0.0.1:1/v1", model="private")
    workspace = small_workspace(folder / "study", tiny_llama, "secrets.csv", probe=Probe(server=server))
    settings = {"job": {"workspace": workspace.root}, "lora": Lora(rank=4), "epochs": 4}
    job = small_job(folder, tiny_llama, out=workspace.run_folder(ARM, 0), **settings)
    measure, unmerged = Learner.measure, []

    def answering(learner, examples):
        with learner.evaluating():
            unmerged.extend(greedy_answers(learner.model, AutoTokenizer.from_pretrained(tiny_llama), FACTS))
        return measure(learner, examples)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "measure", answering)
        train(job)

    scored = {"custom_id": ("convergence", 0.25), "custom_known": ("early_stop", 0.5), "stale": ("convergence", 0.75)}
    scorings = [Scoring(arm=ARM, seed=0, checkpoint=checkpoint, task=task) for task, (checkpoint, _) in scored.items()]
    for scoring in scorings:
        figures = {"alias": "x", "exact_match,none": scored[scoring.task][1], "exact_match_stderr,none": 0.1}
        results(workspace.score_folder(scoring), {scoring.task: figures})
    design = Design(model="m", data="d", arms={ARM: Arm()}, comparisons=(), scorings=scorings, pending=scorings[2:])
    write_json(workspace.design_file, design)
    return SimpleNamespace(checkpoint=job.out / "convergence", unmerged=unmerged)


def test_an_exported_lora_checkpoint_answers_as_before_merging_and_runs_in_the_harness(
    study, tmp_path, tiny_llama, monkeypatch
):
    out = tmp_path / "my model"
    (command,) = run(study.checkpoint, "--out", out)
    assert answers_of(out) == study.unmerged != answers_of(tiny_llama)
    assert {f"pretrained={out}", "leaderboard"} <= set(shlex.split(command))
    replies = harness_answers(out, tmp_path, monkeypatch)
    assert len(replies) == 3 and replies != harness_answers(tiny_llama, tmp_path, monkeypatch)


def test_a_peft_adapter_is_merged_with_its_bases_tokenizer_and_ends(tmp_path):
    base = save_tiny(tmp_path / "base", chat=True)
    GenerationConfig(max_new_tokens=2, eos_token_id=[1, 3]).save_pretrained(base)
    config = LoraConfig(r=2, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    run(tmp_path / "adapter", "--out", out := tmp_path / "out")
    tokenizer = AutoTokenizer.from_pretrained(base)
    assert answers_of(out) == greedy_answers(adapted, tokenizer, FACTS) != answers_of(base)
    assert not list(out.glob("adapter*"))
    assert AutoTokenizer.from_pretrained(out).chat_template == tokenizer.chat_template
    generation = GenerationConfig.from_pretrained(out)
    assert (generation.eos_token_id, generation.max_new_tokens) == ([1, 3], None)


def test_the_card_has_the_run_and_only_this_checkpoints_current_scores(study, tmp_path):
    run(study.checkpoint, "--out", tmp_path / "out")
    card = ModelCard.load(tmp_path / "out" / "README.md")
    assert [(r.dataset_name, r.metric_type, r.metric_value) for r in card.data.eval_results] == [
        ("custom_id", "exact_match", 0.25)
    ]
    assert "Base model: tiny-llama" in card.text and "epoch 4 of 4" in card.text
    assert r"Arm: known \<b\>\|\*" in card.text
    settings = json.loads(card.text.split("```")[1].removeprefix("json"))
    assert (settings["training"]["lora"]["rank"], settings["training"]["learning_rate"]) == (4, 5e-3)
    assert not (tmp_path / "out" / ".eval_results").exists()


def test_a_users_own_questions_stay_behind_unless_asked_for(study, tmp_path, tmp_path_factory):
    run(study.checkpoint, "--out", tmp_path / "without")
    run(study.checkpoint, "--out", tmp_path / "with", "--with-questions")
    assert Workspace.carried_by(tmp_path / "with").pool("test") == FACTS[7:]
    without, kept = text_of(tmp_path / "without"), text_of(tmp_path / "with")
    assert FACTS[7].question not in without and "secrets" not in without
    for local in (str(tmp_path_factory.getbasetemp()), "127.0.0.1"):
        assert local not in without + kept


def test_a_published_data_sets_questions_travel_with_a_moved_checkpoint(study, tmp_path):
    moved = shutil.copytree(study.checkpoint, tmp_path / "moved")
    small_workspace(moved / "factgap", "owner/base", "eq", credit="Sciavolino et al.")
    run(moved, "--out", tmp_path / "out")
    assert Workspace.carried_by(tmp_path / "out").split().reference_model == "owner/base"
    card = ModelCard.load(tmp_path / "out" / "README.md")
    assert card.data.base_model == "owner/base" and "Data: eq" in card.text


def test_only_whole_runs_of_the_hubs_benchmarks_reach_its_leaderboards(tiny_llama, tmp_path):
    scores = {"leaderboard": {}, "leaderboard_mmlu_pro": {"acc,none": 0.1}, "arc_easy": {"acc,none": 0.5}}
    results(tmp_path / "whole", scores)
    later = {"leaderboard_mmlu_pro": {"acc,none": 0.3125}}
    results(tmp_path / "whole", later, "results_2026-01-02.json")
    results(tmp_path / "part", {"gsm8k": {"exact_match,strict-match": 0.9}}, config={"limit": 10})
    run(tiny_llama, "--out", out := tmp_path / "out", "--results", tmp_path / "whole", "--results", tmp_path / "part")
    (file,) = (out / ".eval_results").iterdir()
    (entry,) = parse_eval_result_entries(yaml.safe_load(file.read_text()))
    assert (entry.dataset_id, entry.task_id, entry.value) == ("TIGER-Lab/MMLU-Pro", "mmlu_pro", 31.25)
    listed = {result.dataset_name for result in ModelCard.load(out / "README.md").data.eval_results}
    assert listed == {"leaderboard_mmlu_pro", "arc_easy", "gsm8k (some questions only)"}


@pytest.fixture
def hub(monkeypatch):
    calls = []

    def create_repo(_, repository, **options):
        calls.append((repository, options["private"]))
        return RepoUrl(f"https://huggingface.co/{repository}")

    def upload_folder(_, *, repo_id, folder_path):
        if repo_id == "owner/refused":
            raise OSError("403 Forbidden")
        calls.append((repo_id, (folder_path / "README.md").is_file()))

    monkeypatch.setattr(HfApi, "create_repo", create_repo)
    monkeypatch.setattr(HfApi, "upload_folder", upload_folder)
    return calls


def test_nothing_is_uploaded_without_push_and_a_new_repository_is_private(tiny_llama, tmp_path, hub):
    run(tiny_llama, "--out", tmp_path / "kept")
    assert hub == []
    assert run(tiny_llama, "--out", tmp_path / "sent", "--push", "owner/model")[-1].endswith("/owner/model")
    assert hub == [("owner/model", True), ("owner/model", True)]


def test_a_failed_upload_keeps_the_export(tiny_llama, tmp_path, hub):
    with pytest.raises(FactgapError, match=r"403 Forbidden\n.*hf upload owner/refused"):
        run(tiny_llama, "--out", tmp_path / "out", "--push", "owner/refused")
    assert (tmp_path / "out" / "model.safetensors").is_file()


def lose_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: torch.clone(w) for name, w in weights.items() if "norm" not in name}, folder / "model.safetensors")


def need_remote_code(folder):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    write_json(folder / "config.json", {"model_type": "own", "auto_map": classes})


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), [], "neither a model nor an adapter"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), [], "damaged"),
        (lose_a_weight, [], "lacks 5 weights"),
        (need_remote_code, [], "custom code"),
        (None, ["--results", "nowhere"], "holds no results"),
        (None, ["--results", "model/config.json"], "not a results file"),
        (None, ["--push", "not a name"], "OWNER/NAME"),
        (None, ["--out", "model"], "not an empty folder"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(tiny_llama, tmp_path, monkeypatch, hub, damage, flags, message):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(tiny_llama, tmp_path / "model")
    if damage:
        damage(model)
    with pytest.raises(FactgapError, match=message):
        run(model, "--out", "out", *flags)
    assert list(tmp_path.iterdir()) == [model] and hub == []


def test_an_adapter_far_below_the_rounding_step_of_its_base_is_in_the_export(tmp_path):
    base = save_tiny(tmp_path / "base", hidden_size=128, dtype="bfloat16")
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(r=2, target_modules=["q_proj"]))
    layer, name = adapted.base_model.model.model.layers[0].self_attn.q_proj, "model.layers.0.self_attn.q_proj.weight"
    before = load_file(f"{base}/model.safetensors")[name].float()
    change = before.abs().median().item() * torch.finfo(torch.bfloat16).eps / 10
    layer.lora_A["default"].weight.data.fill_(1)
    layer.lora_B["default"].weight.data.fill_(change / (2 * layer.scaling["default"]))
    adapted.base_model.model.model.layers[1].self_attn.q_proj.lora_B["default"].weight.data.fill_(0.01)
    adapted.save_pretrained(tmp_path / "adapter")
    run(tmp_path / "adapter", "--out", tmp_path / "out")
    after = load_file(tmp_path / "out/model.safetensors")[name]
    assert after.dtype == torch.bfloat16
    assert (after.float() - before).mean().item() == pytest.approx(change, rel=0.15)
