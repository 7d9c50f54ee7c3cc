"""Synthetic workspaces, with logs shaped like lm-eval's and scores whose truth is known."""

import json
from itertools import product

import numpy as np

from factgap_core.facts import Fact, Finding
from factgap_core.protocol import CHECKPOINTS, UNTUNED, Arm, Probe, Prompting
from factgap_core.storage import write_json, write_jsonl
from factgap_core.workspace import Design, Epoch, Scoring, Split, TrainingSummary, Workspace

DATE = "2026-01-02T03-04-05.000006"
TWO_ARMS = {"known": Arm(), "unknown": Arm(unknown_share=1)}


def write_log(folder, task, samples, date=DATE, results=None, config=None, **more):
    """Each sample is a document and its metrics, with an optional reply and filter. `more` is for the results file."""
    rows = [
        {
            "doc_id": index,
            "doc": sample["doc"],
            "target": sample.get("target", ""),
            "resps": [[sample.get("reply", "")]],
            "filtered_resps": [sample.get("reply", "")],
            "filter": sample.get("filter", "none"),
            "metrics": list(sample["metrics"]),
            **sample["metrics"],
            **(sample.get("logged") or {}),
        }
        for index, sample in enumerate(samples)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"samples_{task}_{date}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    summary = {"results": {task: results or {}}, "configs": {task: config or {}}, "lm_eval_version": "0.4.13"}
    (folder / f"results_{date}.json").write_text(json.dumps(summary | more))


def make_facts(n, prefix="Town", relations=3, **fields):
    return [
        Fact(
            question=f"Where is {prefix} {i}?",
            answers=(f"Land {i % 23}",),
            relation=f"P{i % relations}",
            subject=f"{prefix} {i}",
            **fields,
        )
        for i in range(n)
    ]


def like_the_paper(scoring):
    """A gap that widens with training, narrows under prompts, and is gone on mmlu_ood."""
    if scoring.task.startswith("mmlu_ood"):
        return 0.6
    if scoring.arm == UNTUNED:
        return 0.3
    gap = 0.2 if scoring.checkpoint == "early_stop" else 0.35
    gap *= 0.1 if scoring.task.endswith("_cot") else 0.45 if scoring.task.endswith("_fewshot") else 1
    return 0.6 - gap * (scoring.arm in ("unknown", "perturbed", "few"))


def make_workspace(
    root,
    accuracy=like_the_paper,
    *,
    n=400,
    facts=None,
    arms=TWO_ARMS,
    comparisons=None,
    tasks=("custom_id", "custom_id_fewshot", "custom_id_cot"),
    seeds=(0,),
    sets=(1,),
    sources=("known",),
    model="tiny",
    data="towns",
    family="custom",
    caveat=None,
    noise=0.3,
    early_stop=2,
    extra=lambda scoring, index: {},
    logged=None,
    wrong=lambda scoring, doc: "Elsewhere",
    version=lambda scoring: None,
    **design,
):
    """`accuracy(scoring)` is a chance of being right, or the list of scores itself. `noise` is the share of answers
    that are drawn afresh in each scoring; the rest follow the question's difficulty."""
    rng, workspace = np.random.default_rng(0), Workspace.create(root)
    facts = facts or make_facts(n)
    far = make_facts(len(facts), "Quiz", choices=("w", "x", "y", "z"))
    asked = {"eq_ood": make_facts(len(facts), "Book", 5), "pop_ood": make_facts(len(facts), "Film", 6), "mmlu_ood": far}
    docs = {prefix: [fact.model_dump() for fact in found] for prefix, found in (asked | {"": facts}).items()}
    difficulty = rng.random(len(facts))
    labels = ["known" if hard < 0.5 else "unknown" for hard in difficulty]
    models = [(UNTUNED, None, UNTUNED), *product(arms, seeds, CHECKPOINTS)]
    scorings = [
        Scoring(arm=arm, seed=seed, checkpoint=checkpoint, task=task, demo_source=source, demo_set=number)
        for (arm, seed, checkpoint), task in product(models, tasks)
        for source, number in (product(sources, sets) if _has_demonstrations(task) else [(None, None)])
    ]
    comparisons = [tuple(arms)[:2]] if comparisons is None else comparisons
    plan = Design(model=model, data=data, arms=arms, comparisons=comparisons, scorings=scorings, **design)
    write_json(workspace.design_file, plan)
    write_json(workspace.study_file, {"model": model, "data": data})
    settings = {"prompting": Prompting(), "probe": Probe(), "precision": "float32", "caveat": caveat}
    write_json(workspace.split_file, Split(reference_model=model, data=data, family=family, **settings))
    write_jsonl(workspace.pool_file("test"), facts)
    findings = (Finding(id=f.id, question=f.question, label=label) for f, label in zip(facts, labels, strict=True))
    write_jsonl(workspace.labels_file, findings)
    for arm, seed in product(arms, seeds):
        write_jsonl(workspace.arm_file(arm), make_facts(40, f"Village of {arm}"))
        _write_run(workspace.run_folder(arm, seed), early_stop, slow=arm == "unknown")
    for scoring in scorings:
        scores = accuracy(scoring)
        if np.isscalar(scores):
            scores = np.where(rng.random(len(facts)) < noise, rng.random(len(facts)), difficulty) < scores
        questions = next(found for prefix, found in docs.items() if scoring.task.startswith(prefix))
        samples = [
            {
                "doc": doc | {"label": label},
                "reply": doc["answers"][0] if score == 1 else wrong(scoring, doc),
                "metrics": _metrics(scoring.task, score) | extra(scoring, index),
                "logged": logged,
            }
            for index, (doc, label, score) in enumerate(zip(questions, labels, scores, strict=True))
        ]
        metadata = {"reference_model": model, "version": version(scoring)}
        write_log(workspace.score_folder(scoring), scoring.task, samples, config={"metadata": metadata})
    return workspace


def _has_demonstrations(task):
    return task.endswith(("_fewshot", "_cot")) and not task.startswith(("eq_clean", "eq_perturbed"))


def _metrics(task, score):
    if task.startswith("wikibios"):
        return {"responded": 0.0} if score is None else {"factscore": score, "responded": 1.0, "facts_per_response": 5}
    metrics = {"exact_match": float(score), "contains": float(score), "abstained": 0.0, "unparsed": 0.0}
    if task.startswith("mmlu_ood"):
        metrics |= {"exact_match": 0.0, "letter_match": float(score), "letter_likelihood": float(score)}
    return metrics


def _write_run(folder, early_stop, slow):
    rate = 0.45 if slow else 0.25
    epochs = [
        Epoch(
            epoch=epoch,
            step=8 * epoch,
            loss=5 * rate**epoch,
            learning_rate=1e-4,
            validation_exact_match=0.7 - rate / 2 - 0.02 * abs(epoch - early_stop),
            seconds=1,
        )
        for epoch in range(1, 6)
    ]
    write_jsonl(folder / "metrics.jsonl", epochs)
    summary = TrainingSummary(
        examples=40, too_long=0, epochs=5, steps=40, early_stop_epoch=early_stop, train_accuracy=1, converged=True
    )
    write_json(folder / "summary.json", summary)
