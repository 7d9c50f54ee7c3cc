import json
import os
import random
import re
import signal
import time
import weakref

import pytest
import torch
from filelock import FileLock

from factgap.training.folder import RunFolder, Stopped
from factgap.training.launch import train
from factgap.training.learner import Learner
from factgap.training.settings import Lora
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.storage import write_jsonl
from tests.forks import PATIENCE, forks
from tests.tiny import save_tiny
from tests.training.runs import FACTS, assert_same_run, before_step, column, small_job, summary

KILLS = int(os.environ.get("FACTGAP_TEST_KILLS", 3))
EVERY_STEP = {"save_minutes": 0}


@pytest.fixture(scope="module")
def with_dropout(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("dropout"), attention_dropout=0.2)


def terminate(_):
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize(("steps", "lora"), [((6, 12), None), ((8,), Lora(rank=2))])
def test_sigterm_saves_and_the_rerun_repeats_no_step(tmp_path, with_dropout, monkeypatch, steps, lora):
    settings = {"lora": lora, "schedule": "cosine", "warmup_steps": 2}
    unbroken, job = (small_job(tmp_path, with_dropout, out=out, **settings) for out in ("unbroken", "run"))
    train(unbroken)
    handler, taken = signal.getsignal(signal.SIGTERM), before_step(monkeypatch, None, None)
    for step in steps:
        before_step(monkeypatch, step - len(taken), terminate)
        with pytest.raises(Stopped):
            train(job)
        assert len(taken) == step and not (job.out / "summary.json").exists()
        assert signal.getsignal(signal.SIGTERM) is handler
    train(job)
    train(job)
    assert len(taken) == 12
    assert_same_run(job, unbroken)


def test_a_finished_run_leaves_no_weights_in_memory(tmp_path, tiny_llama, monkeypatch):
    weights = []
    before_step(monkeypatch, 1, lambda learner: weights.extend(map(weakref.ref, learner.model.parameters())))
    train(small_job(tmp_path, tiny_llama, job={"precision": "bfloat16"}, epochs=1))
    assert weights and all(weight() is None for weight in weights)


def start(job):
    process = forks.Process(target=train, args=(job,), daemon=True)
    process.start()
    while process.is_alive() and not (job.out / "metrics.jsonl").exists():
        time.sleep(0.005)
    return process


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_as_the_unbroken_one(tmp_path, with_dropout):
    unbroken = small_job(tmp_path, with_dropout, resources=EVERY_STEP, out="unbroken")
    process, began = start(unbroken), time.monotonic()
    process.join(PATIENCE)
    length, moments, killed = time.monotonic() - began, random.Random(0), 0
    for attempt in range(10 * KILLS):
        job = small_job(tmp_path, with_dropout, resources=EVERY_STEP, out=f"run-{attempt}")
        process = start(job)
        time.sleep(moments.uniform(0, length))
        process.kill()
        process.join(PATIENCE)
        killed += not (job.out / "summary.json").exists()
        train(small_job(tmp_path, with_dropout, out=job.out))  # saving after every step has served its purpose
        assert_same_run(job, unbroken)
        assert {path.name for path in job.out.iterdir()} == {path.name for path in unbroken.out.iterdir()}
        if killed == KILLS:
            break
    assert killed == KILLS


def test_a_resume_with_other_settings_names_them_and_loses_nothing(tmp_path, tiny_llama, monkeypatch):
    taken = before_step(monkeypatch, 2, terminate)
    with pytest.raises(Stopped):
        train(small_job(tmp_path, tiny_llama, epochs=1))
    with pytest.raises(FactgapError) as refusal:
        train(small_job(tmp_path, tiny_llama, FACTS[1:], job={"seed": 1}, epochs=1, learning_rate=0.1))
    assert refusal.value.cause.endswith(
        "an unfinished run with other settings: the train file's facts have changed; seed was 0 and is now 1; "
        "training.learning_rate was 0.005 and is now 0.1."
    )
    train(small_job(tmp_path, tiny_llama, FACTS[::-1], resources={"micro_batch_size": 1}, epochs=1))
    assert len(taken) == 4


@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_what_is_not_finite_stops_the_run_and_the_last_good_state_is_kept(
    tmp_path, tiny_llama, unbroken, monkeypatch, fault
):
    def spoil(learner):
        weight = learner.model.lm_head.weight
        weight.data.fill_(torch.nan) if fault == "loss" else weight.register_hook(lambda gradient: gradient / 0)

    job = small_job(tmp_path, tiny_llama, resources=EVERY_STEP)
    before_step(monkeypatch, 6, spoil)
    with pytest.raises(FactgapError, match=r"not finite at step 6.*after step 5 is kept"):
        train(job)
    train(small_job(tmp_path, tiny_llama))
    assert_same_run(job, unbroken)


def limit_memory(monkeypatch, most):
    """Run out of memory late in a backward pass, when some gradients have been added up already."""
    predict = Learner._predict

    def exhaust(_):
        raise torch.OutOfMemoryError

    def limited(learner, model, examples):
        def arm(_, __, embedded):
            if len(examples) > most and embedded.requires_grad:
                embedded.register_hook(exhaust)

        with learner.model.model.embed_tokens.register_forward_hook(arm):
            return predict(learner, model, examples)

    monkeypatch.setattr(Learner, "_predict", limited)


def test_running_out_of_memory_lowers_the_micro_batch_and_changes_no_result(
    tmp_path, tiny_llama, unbroken, monkeypatch, caplog
):
    job = small_job(tmp_path, tiny_llama)
    limit_memory(monkeypatch, 1)
    train(job)
    assert "with 2 examples at once. Going on with 1." in caplog.text
    assert_same_run(job, unbroken, tolerance=1e-4)


def test_a_model_that_never_fits_gets_a_remedy(tmp_path, tiny_llama, monkeypatch):
    limit_memory(monkeypatch, 0)
    with pytest.raises(FactgapError, match=r"even with one example at a time\.\nTurn on gradient checkpointing"):
        train(small_job(tmp_path, tiny_llama))


def test_facts_that_are_too_long_are_counted_and_left_out(tmp_path, tiny_llama, caplog):
    long = Fact(question="Where " * 80, answers=("Peru",))
    job = small_job(tmp_path, tiny_llama, [*FACTS[:2], long], max_length=64, batch_size=1, epochs=1)
    without = small_job(tmp_path / "without", tiny_llama, FACTS[:2], max_length=64, batch_size=1, epochs=1)
    train(job)
    train(without)
    assert f"1 of the 3 facts in {job.train} are longer than 64 tokens" in caplog.text
    assert (summary(job)["examples"], summary(job)["too_long"], summary(job)["steps"]) == (2, 1, 3)
    assert column(job, "loss") == column(without, "loss")


def test_turns_that_are_no_facts_are_counted(tmp_path, tiny_llama, caplog):
    job = small_job(tmp_path, tiny_llama, epochs=1)
    turns = ([{"role": "user", "content": "Where?"}, {"role": "assistant", "content": said}] for said in ("Peru", ""))
    write_jsonl(job.train, [{"messages": messages} for messages in turns])
    train(job)
    assert re.search(r"not trained on \(.*empty.*\): 1", caplog.text)


def test_by_default_no_fact_is_left_out_for_its_length(tmp_path):
    facts = [FACTS[0], Fact(question="? " * 1100, answers=("Peru",))]
    roomy, narrow = (save_tiny(tmp_path / str(context), max_position_embeddings=context) for context in (4096, 512))
    job = small_job(tmp_path, roomy, facts, epochs=1)
    train(job)
    assert (summary(job)["examples"], summary(job)["too_long"]) == (2, 0)
    assert json.loads((job.out / "settings.json").read_text())["training"]["max_length"] > 2048
    with pytest.raises(FactgapError, match=r"(?s)1 of the 2 facts.*--max-length 512"):
        train(small_job(tmp_path, narrow, facts, out="refused"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_length": 3}, "None of the 13 facts"),
        ({"resources": {"accelerate_config": "fdsp"}}, "one of ours: data_parallel, fsdp"),
        ({"resources": {"trackers": ["wandb"]}}, "pip install wandb"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, tiny_llama, monkeypatch, settings, message):
    monkeypatch.setattr("factgap.training.inputs.find_spec", lambda _: None)
    with pytest.raises(FactgapError, match=message):
        train(small_job(tmp_path, tiny_llama, **settings))
    assert not (tmp_path / "run").exists()


def test_a_folder_in_use_is_refused(tmp_path, tiny_llama):
    RunFolder(tmp_path / "run").begin()
    with FileLock(tmp_path / "run" / ".resume" / "lock"), pytest.raises(FactgapError, match="Another process"):
        train(small_job(tmp_path, tiny_llama))


def test_one_of_several_processes_leaves_a_lower_micro_batch_for_the_next_start(tmp_path, tiny_llama, monkeypatch):
    job = small_job(tmp_path, tiny_llama, epochs=1)
    limit_memory(monkeypatch, 1)
    with monkeypatch.context() as patch, pytest.raises(FactgapError, match="it goes on with 1, and the same global"):
        before_step(patch, 1, lambda _: patch.setattr("accelerate.Accelerator.num_processes", 2))
        train(job)
    sizes = []
    before_step(monkeypatch, 1, lambda learner: sizes.append(learner.micro_batch_size))
    train(job)
    assert sizes == [1]
