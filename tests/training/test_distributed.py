import pytest
from transformers import AutoModelForCausalLM

from factgap.training.launch import train
from factgap.training.settings import Lora
from tests.tiny import save_tiny
from tests.training.processes import run_ranks
from tests.training.runs import assert_same_run, column, harness_answers, small_job


@pytest.mark.slow
def test_one_process_data_parallel_and_fsdp_agree(tmp_path, tiny_llama, monkeypatch):
    alone = small_job(tmp_path, tiny_llama, out="alone", epochs=6)
    train(alone)
    assert max(column(alone, "validation_exact_match")) > 0
    replies = harness_answers(alone.out / "convergence", tmp_path, monkeypatch)
    assert any(replies)
    parameters = AutoModelForCausalLM.from_pretrained(tiny_llama).num_parameters()
    for config, share in (("data_parallel", parameters), ("fsdp", parameters // 2)):
        job = small_job(tmp_path, tiny_llama, out=config, epochs=6, resources={"micro_batch_size": 1})
        assert run_ranks(job, config) == [share, share]
        assert_same_run(job, alone, tolerance=1e-4)
        assert harness_answers(job.out / "convergence", tmp_path, monkeypatch) == replies


@pytest.mark.slow
def test_a_run_stopped_under_fsdp_goes_on_there_and_then_in_one_process(tmp_path):
    model = save_tiny(tmp_path / "model", tie_word_embeddings=True)
    alone, job = small_job(tmp_path, model, out="alone"), small_job(tmp_path, model)
    train(alone)
    for steps, total in ((3, 3), (4, 7)):
        run_ranks(job, "fsdp", stop_after=steps)
        assert [state.name for state in job.out.glob(".resume/step-*")] == [f"step-{total}"]
        (job.out / ".resume" / "stop").unlink()
    train(job)
    assert_same_run(job, alone, tolerance=1e-4)


@pytest.mark.slow
def test_lora_in_mixed_precision_under_fsdp_follows_one_process(tmp_path, tiny_llama):
    settings = {"job": {"precision": "bfloat16"}, "lora": Lora(rank=4), "epochs": 2, "early_stop": "loss"}
    alone = small_job(tmp_path, tiny_llama, out="alone", **settings)
    job = small_job(tmp_path, tiny_llama, resources={"gradient_checkpointing": True, "save_minutes": 0}, **settings)
    train(alone)
    run_ranks(job, "fsdp")
    for figure in ("loss", "validation_loss"):
        assert column(job, figure) == pytest.approx(column(alone, figure), rel=0.02)
    assert column(job, "loss")[1] < 0.95 * column(job, "loss")[0]


def test_fsdp_also_serves_a_model_that_needs_padding_and_plain_decoding(tmp_path):
    model = save_tiny(tmp_path / "model", "lfm2")
    alone, job = small_job(tmp_path, model, out="alone", epochs=1), small_job(tmp_path, model, epochs=1)
    train(alone)
    run_ranks(job, "fsdp")
    assert_same_run(job, alone, tolerance=1e-4)
