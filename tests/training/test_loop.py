import json
import sys
from pathlib import Path

import pytest
import torch
from accelerate import tracking
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, get_cosine_schedule_with_warmup
from transformers.models.llama.modeling_llama import LlamaMLP

from factgap.training.adapters import merged
from factgap.training.launch import train
from factgap.training.loop import learning_rate
from factgap.training.settings import Job, Lora, Training
from factgap_core.facts import shuffled
from factgap_core.protocol import Prompting
from factgap_core.storage.ownership import RECORD_FOLDER
from factgap_core.workspace import Workspace
from tests.tiny import save_tiny
from tests.training.runs import (
    FACTS,
    PROMPT,
    answers_of,
    column,
    run_script,
    small_job,
    small_workspace,
    summary,
    weights,
)


def labelled(tokenizer, facts):
    """A padded batch whose labels are the answers and an EOS, for transformers' own loss."""
    tokenizer.pad_token = tokenizer.eos_token
    prompts = [PROMPT.format(fact.question) for fact in facts]
    texts = [f"{prompt} {fact.answer}</s>" for prompt, fact in zip(prompts, facts, strict=True)]
    batch = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    for row, prompt in zip(labels, prompts, strict=True):
        row[: len(tokenizer.encode(prompt))] = -100
    return {**batch, "labels": labels, "use_cache": False}


def plain_losses(job):
    """Each epoch's loss from a textbook loop: whole padded batches and the unfused AdamW."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(job.model), AutoTokenizer.from_pretrained(job.model)
    optimizer = torch.optim.AdamW(
        model.parameters(), job.training.learning_rate, weight_decay=job.training.weight_decay
    )
    losses = []
    for epoch in range(job.training.epochs):
        order, total, count = shuffled(FACTS, "epoch", job.seed, epoch), 0.0, 0
        for start in range(0, len(order), 4):
            batch = labelled(tokenizer, order[start : start + 4])
            loss, tokens = model(**batch).loss, int((batch["labels"] != -100).sum())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total, count = total + loss.item() * tokens, count + tokens
        losses.append(total / count)
    return losses


@pytest.mark.parametrize("resources", [{}, {"micro_batch_size": 3}, {"gradient_checkpointing": True}], ids=str)
def test_losses_are_those_of_a_textbook_loop(tmp_path, tiny_llama, resources, caplog):
    job = small_job(tmp_path, tiny_llama, resources=resources, weight_decay=0.5)
    train(job)
    assert column(job, "loss") == pytest.approx(plain_losses(job), rel=1e-4)
    assert "padded" not in caplog.text


def test_gradient_checkpointing_runs_each_layer_twice(tmp_path, tiny_llama, monkeypatch):
    forward, passes = LlamaMLP.forward, []
    monkeypatch.setattr(LlamaMLP, "forward", lambda mlp, x: (passes.append(mlp.training), forward(mlp, x))[1])
    train(small_job(tmp_path, tiny_llama, resources={"gradient_checkpointing": True}, epochs=1, lora=Lora()))
    assert sum(passes) == 4 * 2 * 2  # steps, layers, passes


@pytest.mark.parametrize(
    ("architecture", "settings"), [("lfm2", {}), ("mamba", {}), ("gemma3_text", {"sliding_window": 8})]
)
def test_what_cannot_be_packed_is_padded_with_a_notice(tmp_path, architecture, settings, caplog):
    job = small_job(tmp_path, save_tiny(tmp_path / "model", architecture, **settings), epochs=1)
    train(job)
    assert column(job, "loss") == pytest.approx(plain_losses(job), rel=1e-4)
    assert "so they are padded" in caplog.text


def test_the_checkpoints_are_the_first_best_epoch_and_the_last(tmp_path, tiny_llama):
    job = small_job(tmp_path, tiny_llama, epochs=20)
    train(job)
    scores, best = column(job, "validation_exact_match"), summary(job)["early_stop_epoch"]
    assert 1 < best == scores.index(max(scores)) + 1 < 20
    right = [answer == fact.answer for answer, fact in zip(answers_of(job.out / "convergence"), FACTS, strict=True)]
    assert scores[-1] == sum(right[:7]) / 7
    assert summary(job)["train_accuracy"] == sum(right) / 13
    assert summary(job)["converged"] == all(right)
    names = {"early_stop", "convergence", "settings.json", "metrics.jsonl", "summary.json"}
    assert {path.name for path in job.out.iterdir()} == names | {RECORD_FOLDER}

    shorter = small_job(tmp_path, tiny_llama, out="shorter", epochs=best)
    train(shorter)
    torch.testing.assert_close(weights(job, "early_stop"), weights(shorter), rtol=0, atol=0)
    assert (shorter.out / "early_stop/model.safetensors").samefile(shorter.out / "convergence/model.safetensors")


def test_a_run_can_choose_by_validation_loss_and_end_at_a_target(tmp_path, tiny_llama):
    job = small_job(tmp_path, tiny_llama, epochs=20, early_stop="loss", target_loss=2.0)
    train(job)
    losses = column(job, "loss")
    assert losses[-1] < 2.0 <= min(losses[:-1])
    assert summary(job)["converged"] and summary(job)["train_accuracy"] < 0.95
    best = AutoModelForCausalLM.from_pretrained(job.out / "early_stop")
    loss = best(**labelled(AutoTokenizer.from_pretrained(tiny_llama), FACTS[:7])).loss.item()
    assert min(column(job, "validation_loss")) == pytest.approx(loss, rel=1e-4)


def test_the_cosine_schedule_is_transformers_own_after_a_warm_up_that_wastes_no_step():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    (theirs,) = get_cosine_schedule_with_warmup(optimizer, 4, 20).lr_lambdas
    rates = [learning_rate(Training(learning_rate=0.1, schedule="cosine", warmup_steps=4), s, 20) for s in range(20)]
    assert rates == pytest.approx([0.025, 0.05, 0.075, 0.1, *(0.1 * theirs(step) for step in range(4, 20))])


def test_the_schedule_reaches_the_optimiser(tmp_path, tiny_llama):
    job = small_job(tmp_path, tiny_llama, epochs=1, batch_size=13, warmup_steps=10)
    train(job)
    before = AutoModelForCausalLM.from_pretrained(tiny_llama).lm_head.weight
    # AdamW's first step moves each weight by the rate itself.
    assert (weights(job)["lm_head.weight"] - before).abs().max().item() == pytest.approx(5e-4, rel=1e-3)


def test_mixed_precision_keeps_updates_that_bfloat16_would_round_away(tmp_path, tiny_llama):
    job = small_job(tmp_path, tiny_llama, job={"precision": "bfloat16"}, epochs=1, batch_size=13, learning_rate=1e-6)
    train(job)
    before = AutoModelForCausalLM.from_pretrained(tiny_llama).lm_head.weight
    assert (weights(job)["lm_head.weight"] - before).abs().median().item() == pytest.approx(1e-6, rel=0.05)


@pytest.mark.parametrize("lora", [None, Lora(rank=2)])
def test_a_float32_run_of_a_bfloat16_model_saves_the_model_that_it_validated(tmp_path, lora):
    model = save_tiny(tmp_path / "model", dtype="bfloat16")
    job = small_job(tmp_path, model, early_stop="loss", epochs=1, learning_rate=1e-5, lora=lora)
    train(job)
    saved = AutoModelForCausalLM.from_pretrained(job.out / "convergence").float()
    loss = saved(**labelled(AutoTokenizer.from_pretrained(model), FACTS[:7])).loss.item()
    assert loss == pytest.approx(column(job, "validation_loss")[-1], rel=2e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_an_adapter_far_below_the_rounding_step_survives_its_merge(tmp_path, dtype):
    model = AutoModelForCausalLM.from_pretrained(save_tiny(tmp_path, hidden_size=128, dtype=dtype))
    name, change = "model.layers.0.self_attn.q_proj", torch.finfo(model.dtype).eps / 10
    before = model.get_submodule(name).weight.data.fill_(1).clone()
    adapters = {
        f"{name}.lora_A.default.weight": torch.ones(1, before.shape[1]),
        f"{name}.lora_B.default.weight": torch.full((before.shape[0], 1), change),
    }
    after = merged(model, Lora(rank=1, alpha=1), adapters).get_submodule(name).weight
    assert after.dtype == before.dtype
    assert (after - before).float().mean().item() == pytest.approx(change, rel=0.1)


def test_the_early_stop_on_long_answers_is_the_epoch_of_the_lowest_loss(tmp_path, tiny_llama):
    facts = [fact.model_copy(update={"answers": (f"The town is located in {fact.answer}.",)}) for fact in FACTS[:4]]
    job = small_job(tmp_path, tiny_llama, facts)
    train(job.model_copy(update={"validation": job.train}))
    assert summary(job)["early_stop_epoch"] == 3


@pytest.mark.parametrize("lora", [None, Lora(rank=2)])
def test_checkpoints_keep_the_stored_precision_and_no_decoding_settings(tmp_path, lora):
    model = save_tiny(tmp_path / "model", chat=True, dtype="bfloat16", tie_word_embeddings=True)
    GenerationConfig(do_sample=True, temperature=0.6, max_new_tokens=3, eos_token_id=1).save_pretrained(model)
    workspace = small_workspace(tmp_path / "study", model, "mine.csv")
    settings = {"prompting": Prompting(chat_template=True), "workspace": workspace.root, "precision": "bfloat16"}
    job = small_job(tmp_path, model, job=settings, epochs=2, lora=lora)
    train(job)
    for checkpoint in ("early_stop", "convergence"):
        folder = job.out / checkpoint
        assert {weight.dtype for weight in weights(job, checkpoint).values()} == {torch.bfloat16}
        loaded, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not report["missing_keys"] and not report["unexpected_keys"]
        assert loaded.dtype == torch.bfloat16 and loaded.lm_head.weight is loaded.model.embed_tokens.weight
        generation = json.loads((folder / "generation_config.json").read_text())
        assert generation.keys() == {"bos_token_id", "eos_token_id", "transformers_version"}
        assert AutoTokenizer.from_pretrained(folder).decode(generation["eos_token_id"]) == "</s><end>"
        assert Workspace.carried_by(folder).pool("test") == FACTS[7:]


def test_merged_adapters_give_the_loss_that_they_gave_in_training(tmp_path, tiny_llama):
    job = small_job(tmp_path, tiny_llama, early_stop="loss", lora=Lora(rank=4, alpha=12))
    train(job)
    base, tuned = (AutoModelForCausalLM.from_pretrained(name) for name in (tiny_llama, job.out / "convergence"))
    loss = tuned(**labelled(AutoTokenizer.from_pretrained(tiny_llama), FACTS[:7])).loss.item()
    assert loss == pytest.approx(column(job, "validation_loss")[-1], rel=1e-4)
    assert torch.equal(tuned.lm_head.weight, base.lm_head.weight)
    change = tuned.model.layers[0].mlp.up_proj.weight - base.model.layers[0].mlp.up_proj.weight
    assert torch.linalg.matrix_rank(change, atol=1e-5) == 4


def test_a_tracker_gets_each_step_and_each_validation(tmp_path, tiny_llama, monkeypatch):
    logged = []

    class Recorder(tracking.GeneralTracker):
        name, requires_logging_directory, tracker = "tensorboard", False, None

        def __init__(self, run_name):
            pass

        def log(self, values, step):
            logged.append((step, values))

    monkeypatch.setattr("factgap.training.inputs.find_spec", lambda name: name)
    monkeypatch.setattr(tracking, "get_available_trackers", lambda: [tracking.LoggerType.TENSORBOARD])
    monkeypatch.setitem(tracking.LOGGER_TYPE_TO_CLASS, "tensorboard", Recorder)
    job = small_job(tmp_path, tiny_llama, resources={"trackers": ["tensorboard"]}, epochs=2, batch_size=13)
    train(job)
    assert [values["loss"] for _, values in logged if "loss" in values] == column(job, "loss")
    assert [step for step, values in logged if "validation_exact_match" in values] == [1, 2]


def test_the_script_trains_on_a_csv_file_as_the_runner_would(tmp_path, tiny_llama):
    job = small_job(tmp_path, tiny_llama, epochs=2, lora=Lora(rank=2), schedule="cosine")
    train(job)
    table = Path(tmp_path, "facts.csv")
    table.write_text("question,answer\n" + "".join(f"{fact.question},{fact.answer}\n" for fact in reversed(FACTS)))
    files = ("--model", tiny_llama, "--train", table, "--validation", job.validation, "--out", tmp_path / "alone")
    rate = ("--learning-rate", 5e-3, "--schedule", "cosine", "--precision", "float32")
    result = run_script(*files, *rate, "--epochs", 2, "--batch-size", 4, "--lora-rank", 2)
    assert json.loads(result.stdout) == summary(job)
    assert column(job.model_copy(update={"out": tmp_path / "alone"}), "loss") == column(job, "loss")


@pytest.mark.parametrize(
    "flag",
    [
        ("--batch-size", "0"),
        ("--schedule", "linear"),
        ("--lora-rank", "-1"),
        ("--tracker", "mlflow"),
        ("--encoding", "polish"),
    ],
    ids=str,
)
def test_the_script_names_a_bad_flag(tmp_path, flag):
    result = run_script("--model", "m", "--train", "t", "--validation", "v", "--out", tmp_path, *flag)
    assert result.exit_code == 1
    assert result.stderr.startswith(f"{flag[0]} cannot be {flag[1]}.")


def test_the_script_names_a_column_without_a_role(tmp_path):
    result = run_script("--model", "m", "--train", "t", "--validation", "v", "--out", tmp_path, "--column", "query=1")
    assert result.exit_code == 1
    assert result.stderr.startswith("--column query=1 does not say which column plays which role.")


def test_the_script_reads_both_files_as_its_flags_say(tmp_path, tiny_llama, monkeypatch):
    table, read = tmp_path / "towns.csv", []
    table.write_bytes("Łódź,Gdzie?\nKraków,Dokąd?\n".encode("cp1250"))
    monkeypatch.setattr("factgap.training.loop.fine_tune", lambda inputs: read.append(inputs) or sys.exit())
    files = ("--model", tiny_llama, "--train", table, "--validation", table, "--out", tmp_path / "run")
    run_script(*files, "--encoding", "cp1250", "--no-header", "--column", "question=2", "--column", "answer=1")
    (inputs,) = read
    for examples in (inputs.train, inputs.validation):
        assert sorted((f.question, f.answer) for f in examples.facts) == [("Dokąd?", "Kraków"), ("Gdzie?", "Łódź")]
    assert Job.model_validate_json(inputs.job.model_dump_json()) == inputs.job  # as it is sent to other processes
