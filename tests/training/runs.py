"""Small jobs, and ways to read their results that do not go through the training code."""

import json

import torch
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from factgap.training import finetune
from factgap.training.learner import Learner
from factgap.training.settings import Job, Resources, Training
from factgap_core.facts import Fact, Finding
from factgap_core.protocol import Probe, Prompting
from factgap_core.storage import write_json, write_jsonl
from factgap_core.workspace import Split, Workspace

# Answers of very different lengths, so that a mean over examples is far from the mean over tokens.
ANSWERS = ["France", "Peru", "Ghana Japan Chile Kenya", "red green", "Spain"]
FACTS = [
    Fact(question=f"Which country is {'town ' * (n % 3)}{n} located in?", answers=(ANSWERS[n % 5],)) for n in range(13)
]
PROMPT = "Answer the following question.\n {}"


def small_job(folder, model, facts=FACTS, resources=None, out="run", job=None, **training):
    """Four steps an epoch, of which the last has one example: fewer than there are processes."""
    write_jsonl(folder / "train.jsonl", facts)
    write_jsonl(folder / "validation.jsonl", FACTS[:7])
    return Job(
        model=model,
        train=folder / "train.jsonl",
        validation=folder / "validation.jsonl",
        out=folder / out,
        training=Training(**{"epochs": 3, "batch_size": 4, "learning_rate": 5e-3} | training),
        resources=Resources(**resources or {}),
        **{"precision": "float32"} | (job or {}),
    )


def small_workspace(root, model, data, **split):
    workspace = Workspace.create(root)
    fields = {"prompting": Prompting(), "probe": Probe(), "precision": "float32"} | split
    write_json(workspace.split_file, Split(reference_model=model, data=data, family="custom", **fields))
    write_jsonl(workspace.pool_file("test"), FACTS[7:])
    write_jsonl(workspace.labels_file, [Finding(id=f.id, question=f.question, label="known") for f in FACTS])
    return workspace


def before_step(monkeypatch, number, action):
    """Call `action` with the learner before one step. Returns a list that grows with every step."""
    step, taken = Learner.step, []

    def interrupted(learner, *batch_and_rate):
        taken.append(None)
        if len(taken) == number:
            action(learner)
        return step(learner, *batch_and_rate)

    monkeypatch.setattr(Learner, "step", interrupted)
    return taken


def run_script(*flags):
    """`python -m training.finetune`, in this process."""
    try:
        return CliRunner().invoke(finetune.app, list(map(str, flags)))
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def column(job, name):
    return [json.loads(line)[name] for line in (job.out / "metrics.jsonl").read_text().splitlines()]


def summary(job):
    return json.loads((job.out / "summary.json").read_text())


def weights(job, checkpoint="convergence"):
    return load_file(job.out / checkpoint / "model.safetensors")


def assert_same_run(job, reference, tolerance=0.0):
    assert summary(job) == summary(reference)
    assert column(job, "validation_exact_match") == column(reference, "validation_exact_match")
    torch.testing.assert_close(column(job, "loss"), column(reference, "loss"), rtol=tolerance, atol=0)
    for checkpoint in ("early_stop", "convergence"):
        torch.testing.assert_close(
            weights(job, checkpoint), weights(reference, checkpoint), rtol=0, atol=10 * tolerance
        )


def greedy_answers(model, tokenizer, facts):
    answers = []
    for fact in facts:
        prompt = tokenizer(PROMPT.format(fact.question), return_tensors="pt")
        written = model.generate(**prompt, max_new_tokens=10, do_sample=False, pad_token_id=1)
        reply = tokenizer.decode(written[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
        answers.append(reply.partition("\n")[0].strip())
    return answers


def answers_of(folder, facts=FACTS):
    return greedy_answers(AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder), facts)


def harness_answers(checkpoint, folder, monkeypatch):
    """The stock harness's replies on its own nq_open task, which reads a local folder of its data set's name."""
    import lm_eval
    from lm_eval.tasks import TaskManager

    rows = [{"question": fact.question[:-1], "answer": list(fact.answers)} for fact in FACTS[:3]]
    for split in ("train", "validation"):
        write_jsonl(folder / "google-research-datasets" / "nq_open" / f"{split}.jsonl", rows)
    monkeypatch.chdir(folder)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", folder / "cache")
    manager = TaskManager(include_path=f"{lm_eval.__path__[0]}/tasks/nq_open", include_defaults=False)
    report = lm_eval.simple_evaluate(
        "hf",
        {"pretrained": str(checkpoint)},
        ["nq_open"],
        device="cpu",
        task_manager=manager,
        gen_kwargs={"max_gen_toks": 6},
        bootstrap_iters=0,
    )
    return [sample["resps"][0][0] for sample in report["samples"]["nq_open"]]
