"""Whether a study fits, on mocked devices and disks. No weights exist, so a study that got to its probe would fail."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
import torch

import factgap
from factgap.settings import parse_overrides
from factgap.shipped_files import shipped_studies
from factgap.study.capacity import Remaining, Workload, disk_need, shortfall
from factgap.study.grid import read_grid
from factgap.study.plan import Plan
from factgap.training.estimate import Devices, disk_bytes, shape_of
from factgap_core.engines.models.loading import resolve_dtype
from factgap_core.errors import FactgapError
from factgap_core.storage import write_json
from factgap_core.workspace import Workspace

GB = 10**9
LLAMA_8B = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def describe(gpus=1, memory=80, disk=10_000, nodes=1, bfloat16=True):
        """Sizes are in GB. With no GPU, `memory` is main memory."""
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=memory * GB))
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bfloat16)
        monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=memory * GB))
        monkeypatch.setattr("psutil.swap_memory", lambda: SimpleNamespace(total=0))
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=disk * GB))
        monkeypatch.setenv("SLURM_JOB_NUM_NODES", str(nodes))

    return describe


@pytest.fixture
def study(tmp_path):
    """Two arms of a model with Llama-3.1-8B's shape."""
    write_json(tmp_path / "llama" / "config.json", LLAMA_8B)
    write_json(tmp_path / "study.yaml", {"model": "llama", "data": "mmlu", "arms": ["known", "unknown"]})
    return tmp_path / "study.yaml"


def cells(file, *settings, out=None):
    grid = read_grid(file, out, parse_overrides(settings))
    return [Remaining(Plan(study, Workspace(folder)), grid.reuse) for folder, study in grid.cells.items()]


def remedies(fault):
    return re.findall(r"^  - (.*)", fault.remedy, re.MULTILINE)


def test_the_run_stops_before_the_probe_and_a_dry_run_says_the_same(machine, study, command, tmp_path):
    machine(gpus=1, memory=80)
    with pytest.raises(FactgapError, match=r"needs about 174 GB on each GPU .* 1 GPU of 80 GB") as refusal:
        factgap.run(study)
    assert [remedy.partition(" (")[0] for remedy in remedies(refusal.value)] == [
        "more GPUs, or larger ones",
        "--set resources.gradient_checkpointing=true",
        "--set training.lora.rank=16",
        "a smaller model",
    ]
    status, output = command("run", study, "--dry-run")
    assert status == 0 and str(refusal.value) in output
    assert not (tmp_path / "runs").exists()
    assert "fits this machine" in command("run", study, "--dry-run", "--set", "training.lora.rank=16")[1]
    assert "has not been checked" in command("run", study, "--dry-run", "--set", "resources.check_fit=false")[1]


@pytest.mark.parametrize("name", [name for name in shipped_studies() if name.startswith("paper/")])
def test_the_papers_studies_fit_the_papers_machine_and_not_one_h200(machine, name):
    plans = cells(shipped_studies()[name])
    machine(gpus=8, memory=48)
    assert shortfall(plans) is None
    machine(gpus=1, memory=150)
    assert "on each GPU" in shortfall(plans).cause


def bytes_needed(file, *settings):
    """The memory and the disk, straight from the estimate."""
    (cell,) = cells(file, *settings)
    study, shape, devices = cell.plan.study, shape_of("llama"), Devices.here()
    training = study.arms["known"].training
    disk = disk_bytes(shape, training, devices.precision(study.precision))
    memory = devices.training_bytes(shape, training, study.resources, study.precision, 130)
    return {"memory": memory, "disk": disk.peak + disk.kept * study.evaluation.keep_checkpoints}


@pytest.mark.parametrize(
    ("here", "settings", "enough"),
    [
        ({"gpus": 1, "memory": 80}, [], "training.lora.rank=16"),
        ({"gpus": 1, "memory": 24}, ["precision=float32", "training.lora.rank=8"], "precision=bfloat16"),
        ({"gpus": 8, "memory": 48}, ["resources.accelerate_config=data_parallel"], "resources.accelerate_config=fsdp"),
        ({"gpus": 0, "memory": 64}, [], "training.lora.rank=16"),
        ({"gpus": 8, "disk": 240}, [], "evaluation.keep_checkpoints=false"),
        ({"gpus": 8, "disk": 100}, [], "training.lora.rank=16"),
    ],
)
def test_each_setting_that_is_offered_needs_less_and_one_is_enough(machine, study, here, settings, enough):
    machine(**here)
    offered = re.findall(r"- --set (\S+)", shortfall(cells(study, *settings)).remedy)
    assert enough in offered and shortfall(cells(study, *settings, enough)) is None
    lacking = "disk" if "disk" in here else "memory"
    for setting in offered:
        assert bytes_needed(study, *settings, setting)[lacking] < bytes_needed(study, *settings)[lacking], setting


def test_a_study_is_refused_just_where_its_disk_runs_out(machine, study):
    machine(gpus=8)
    needed = bytes_needed(study)["disk"] / GB
    machine(gpus=8, disk=needed + 0.1)
    assert shortfall(cells(study)) is None
    machine(gpus=8, disk=needed - 0.1)
    assert "checkpoints need up to 257 GB" in shortfall(cells(study)).cause


def test_a_dry_run_takes_any_task_and_names_those_that_it_cannot_count(machine, study, command, monkeypatch):
    monkeypatch.setattr("lm_eval_tasks.foreign.check_name", lambda *_: None)  # which reads all of the harness's tasks
    machine(gpus=8)
    status, output = command("run", study, "--dry-run", "--set", "evaluation.tasks=[id_fair, eq_ood_fair, nq_open]")
    assert status == 0 and "(3 tasks)" in output and "are not counted: nq_open." in output


def test_what_the_study_uses_already_or_the_machine_lacks_is_not_offered(machine, study):
    machine(gpus=1, memory=16, disk=5, bfloat16=False)
    used = ["training.lora.rank=16", "resources.gradient_checkpointing=true", "evaluation.keep_checkpoints=false"]
    fault = shortfall(cells(study, "precision=float32", "resources.accelerate_config=data_parallel", *used))
    assert remedies(fault) == [
        "more GPUs, or larger ones",
        "more free disk, or an --out on a larger one",
        "a smaller model",
    ]


def test_a_study_that_fits_in_smaller_micro_batches_is_let_through(machine, study):
    machine(gpus=1, memory=24)
    assert shortfall(cells(study, "training.lora.rank=16")) is None


def test_a_users_accelerate_config_decides_the_layout(machine, study, tmp_path):
    machine(gpus=8, memory=48)
    for kind, processes, fits in (("FSDP", 8, True), ("FSDP", 2, False), ("MULTI_GPU", 8, False)):
        write_json(tmp_path / "mine.yaml", {"distributed_type": kind, "num_processes": processes})
        assert (shortfall(cells(study, "resources.accelerate_config=mine.yaml")) is None) == fits
    with pytest.raises(FactgapError, match="accelerate config fdsp"):
        shortfall(cells(study, "resources.accelerate_config=fdsp"))


def test_a_model_still_to_be_downloaded_counts_once(machine, study, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    local, named = (
        disk_need([Workload.of(cell) for cell in cells(study, f"model={model}", "data=[eq, mmlu]")], Devices.here())
        for model in ("llama", "meta-llama/Llama-3.1-8B")
    )
    assert named - local == 2 * 8_030_261_248


def test_a_model_of_unknown_size_is_let_through_with_a_word(machine, study, caplog):
    machine(gpus=1, memory=1)
    write_json(study.parent / "llama" / "config.json", {"n_layer": 2})
    assert shortfall(cells(study)) is None
    assert "memory and disk are not checked" in caplog.text


@pytest.mark.parametrize("gpus", [0, 1])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_precision_foreseen_is_the_one_chosen(machine, monkeypatch, gpus, bfloat16):
    machine(gpus=gpus, bfloat16=bfloat16)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bfloat16)
    for setting in ("auto", "fastest", "float16"):
        chosen = resolve_dtype(setting, torch.device("cuda" if gpus else "cpu"))
        assert getattr(torch, Devices.here().precision(setting)) == chosen


@pytest.fixture
def reusing(town_workspace, tmp_path):
    """A new study that may take over a copy of a finished one."""
    shutil.copytree(town_workspace.root, tmp_path / "earlier" / "study")
    settings = json.loads(town_workspace.study_file.read_text())
    write_json(tmp_path / "again.yaml", settings | {"reuse": str(tmp_path / "earlier"), "out": str(tmp_path / "again")})
    return tmp_path / "again.yaml"


def runs_left(file, *settings):
    (cell,) = cells(file, *settings)
    return [(run.arm, run.folder.root.name) for run in Workload.of(cell).runs]


def test_with_reuse_only_what_cannot_be_taken_over_is_counted(machine, reusing, command, monkeypatch):
    machine(gpus=0, memory=0, disk=0)
    assert shortfall(cells(reusing)) is None
    output = command("run", reusing, "--dry-run")[1]
    assert "To do: 0 of" in output and "reused" in output
    assert runs_left(reusing, "seeds=[0, 1]") == [("known", "seed-1"), ("unknown", "seed-1")]
    assert len(runs_left(reusing, "training.epochs=1")) == len(runs_left(reusing, "probe.seed=1")) == 2

    machine(gpus=0, memory=8, disk=0)
    with pytest.raises(FactgapError, match="checkpoints need"):
        factgap.run(reusing, overrides={"seeds": [0, 1]})
    monkeypatch.setattr("factgap.training.launch.train", None)
    monkeypatch.setattr("factgap.study.runner.build_report", lambda _: None)
    factgap.run(reusing)  # what was foreseen is what happens


def test_a_run_by_an_older_method_is_not_counted_on(reusing, tmp_path):
    (cell,) = cells(reusing)
    for arm, seed in cell.plan.runs:
        entry = Workspace(tmp_path / "earlier" / "study").entry_file(cell.plan.training(arm, seed).name)
        write_json(entry, json.loads(entry.read_text()) | {"excused": {"precision": "It is old."}})
    assert len(runs_left(reusing)) == 2


def test_a_deleted_checkpoint_counts_only_if_there_is_more_to_score(reusing, tmp_path):
    shutil.rmtree(Workspace(tmp_path / "earlier" / "study").run_folder("known", 0) / "convergence")
    assert runs_left(reusing) == []
    assert runs_left(reusing, "evaluation.tasks=[unknown]") == [("known", "seed-0")]


def test_weights_taken_over_from_another_disk_are_copies(reusing, tmp_path, monkeypatch):
    assert disk_need([Workload.of(cell) for cell in cells(reusing)], Devices.here()) == 0
    monkeypatch.setattr("factgap.study.capacity.same_disk", lambda one, _: one == tmp_path / "again")
    weights = sum(file.stat().st_size for file in (tmp_path / "earlier").rglob("*.safetensors"))
    assert disk_need([Workload.of(cell) for cell in cells(reusing)], Devices.here()) == weights > 0
