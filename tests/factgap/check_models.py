"""`make model-check`: a tiny model of each real family goes through a study with two processes, a kill and an export.

Training is started by `accelerate launch`, as on a machine with two GPUs, which is too slow for `make test`.
"""

import json
import os
import time
from contextlib import suppress

import psutil
import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

import factgap
from factgap.exporting.export import export
from factgap.study.grid import read_grid
from factgap.study.plan import Plan
from factgap.training.launch import train
from factgap.training.settings import Resources
from factgap_core.engines.models.tokens import Tokens
from factgap_core.prompts import render
from factgap_core.protocol import Prompting
from factgap_core.workspace import Workspace
from tests.forks import PATIENCE, forks
from tests.real_families import FAMILIES, family_model, family_tokenizer, save_family
from tests.towns import teach_towns, town_study
from tests.training.processes import LOOPBACK, free_port

EPOCHS = 8


def started(study, out):
    process = forks.Process(target=run_on_loopback, args=(study, out), daemon=True)
    process.start()
    return process


def run_on_loopback(study, out):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    factgap.run(study, out)


def kill_in_training(process, progress_file):
    """Once two processes have saved a state together, kill the study and all that it has started."""
    deadline = time.monotonic() + PATIENCE
    while not progress_file.exists() and process.is_alive() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert process.is_alive()
    family = psutil.Process(process.pid).children(recursive=True)
    ranks = {member.environ().get("RANK") for member in family}
    process.kill()
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.join()
    assert ranks >= {"0", "1"}


def losses(run):
    return [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("family", "lora"), [(family, {"rank": 4} if family == "gemma4" else None) for family in FAMILIES]
)
def test_a_study_with_two_processes_a_kill_and_an_export(family, lora, towns, tmp_path):
    tokenizer = family_tokenizer(family)
    taught = family_model(family, tokenizer)
    teach_towns(taught, Tokens(tokenizer, chat_template=True))
    model = save_family(family, tmp_path / "model", taught)
    launch = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "MULTI_GPU", "num_processes": 2}
    (tmp_path / "two.yaml").write_text(yaml.safe_dump(launch | {"main_process_port": free_port()}))
    settings = town_study(model, towns, arms=["known"], evaluation={"tasks": ["id"], "checkpoints": ["convergence"]})
    settings["training"] |= {"epochs": EPOCHS, "learning_rate": 0.003, "lora": lora}
    settings["resources"] = {"save_minutes": 0, "accelerate_config": str(tmp_path / "two.yaml")}
    study, out = tmp_path / "study.yaml", Workspace(tmp_path / "out")
    study.write_text(yaml.safe_dump(settings))

    run = out.run_folder("known", 0)
    kill_in_training(started(study, out.root), run / ".resume" / "progress.json")
    assert 0 < json.loads((run / ".resume" / "progress.json").read_text())["step"] < 2 * EPOCHS
    run_on_loopback(study, out.root)

    # The labels are those that were taught, and the run is that of one process that was never killed.
    assert out.split().prompting.chat_template
    facts = {fact.id: fact for pool in ("train", "validation", "test") for fact in out.pool(pool)}
    right = [(finding.label == "known") == (facts[id_].answer != "Kenya") for id_, finding in out.findings().items()]
    assert sum(right) >= 0.9 * len(right)
    (cell,) = read_grid(study, out.root).cells.values()
    alone = (
        Plan(cell, out)
        .training_job("known", 0)
        .model_copy(update={"out": tmp_path / "alone", "resources": Resources()})
    )
    train(alone)
    assert losses(run) == pytest.approx(losses(alone.out), rel=0.02, abs=1e-4)

    # The export answers under plain transformers as the study scored it.
    export(run / "convergence", tmp_path / "export")
    exported, tokenizer = (auto.from_pretrained(tmp_path / "export") for auto in (AutoModelForCausalLM, AutoTokenizer))
    assert family_tokenizer(family).chat_template.strip() in tokenizer.chat_template
    if exported.config.get_text_config() is not exported.config:
        assert (tmp_path / "export" / "preprocessor_config.json").is_file()
    (scoring,) = [one for one in out.design().scorings if (one.task, one.checkpoint) == ("custom_id", "convergence")]
    (samples,) = out.score_folder(scoring).glob("samples_*")
    scored = [json.loads(line) for line in samples.read_text().splitlines()]
    assert any(sample["exact_match"] for sample in scored)
    for sample in scored:
        prompt = Tokens(tokenizer, True).prompt(render(facts[sample["doc"]["id"]], "zero_shot", Prompting()))
        written = exported.generate(torch.tensor([prompt]), max_new_tokens=10, do_sample=False)[0, len(prompt) :]
        assert tokenizer.decode(written, skip_special_tokens=True).partition("\n")[0] == sample["resps"][0][0]
