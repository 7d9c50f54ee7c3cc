import json

import numpy as np
import pytest
from scipy import stats

from factgap.analysis.compare import compare
from factgap_core.errors import FactgapError
from tests.analysis.workspaces import make_facts, write_log

A, B = np.random.default_rng(0).integers(2, size=(2, 80)).astype(float)


def samples(scores, **more):
    return [{"doc": {"text": f"Q{i}"}, "metrics": {"acc": score}, **more} for i, score in enumerate(scores)]


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr("factgap.analysis.compare.log.warning", lambda text, *values: said.append(text % values))
    return said


def test_documents_are_paired_by_content_and_the_interval_is_scipys(tmp_path):
    write_log(tmp_path / "a/model", "arc_easy", samples(A))
    write_log(tmp_path / "b", "arc_easy", samples(B)[::-1])
    (row,) = compare(str(tmp_path / "a"), tmp_path / "b")
    assert (row.task, row.metric, row.n) == ("arc_easy", "acc", 80)
    expected = (A.mean(), B.mean(), (A - B).mean(), *stats.ttest_rel(A, B).confidence_interval())
    assert (row.a, row.b, row.difference, row.ci_low, row.ci_high) == pytest.approx(expected)


def test_filters_are_kept_apart_and_repeated_documents_all_count(tmp_path):
    for name, strict, loose in (("a", A, B), ("b", B, B)):
        write_log(tmp_path / name, "gsm", samples(strict, filter="strict") * 2 + samples(loose, filter="loose") * 2)
    rows = {row.metric: (row.n, row.difference) for row in compare(tmp_path / "a", tmp_path / "b")}
    assert rows == {"acc,strict": (160, pytest.approx((A - B).mean())), "acc,loose": (160, 0)}


def test_our_own_documents_pair_whatever_their_labels(tmp_path):
    for name, label in (("a", "known"), ("b", "unknown")):
        rows = [{"doc": fact.model_dump() | {"label": label}, "metrics": {"exact_match": 1}} for fact in make_facts(5)]
        write_log(tmp_path / name, "eq_id", rows)
    assert compare(tmp_path / "a", tmp_path / "b")[0].n == 5


def test_metrics_that_are_not_means_are_named_and_left_out(tmp_path, warnings):
    rows = [
        {"doc": {"i": i}, "metrics": {"acc": x, "bleu": ["a", "b"], "perplexity": -1 - x, "odd": x, "middle": 0.5}}
        for i, x in enumerate(A)
    ]
    results = {"acc,none": A.mean(), "perplexity,none": 4.4, "odd,none": 0.01, "middle,none": 0.5}
    config = {"metric_list": [{"metric": "middle", "aggregation": "median"}]}
    for name in "ab":
        write_log(tmp_path / name, "t", rows, results=results, config=config)
    write_log(tmp_path / "a/more", "extra_task", rows)
    assert [row.metric for row in compare(tmp_path / "a", tmp_path / "b")] == ["acc"]
    assert "extra_task" in warnings[0]
    assert [text.split()[2] for text in warnings[1:] if "not a mean" in text] == ["bleu", "perplexity", "odd", "middle"]


def test_the_newest_run_in_a_folder_is_used_and_that_is_said(tmp_path, warnings):
    write_log(tmp_path / "a", "t", samples(B), date="2025-01-01T00-00-00.000001")
    write_log(tmp_path / "a", "t", samples(A))
    write_log(tmp_path / "b", "t", samples(B))
    assert compare(tmp_path / "a", tmp_path / "b")[0].a == pytest.approx(A.mean())
    assert "newest" in warnings[0]


@pytest.mark.parametrize("first", ["pretrained=base", {"pretrained": "base", "lora_local_path": "one"}])
def test_runs_of_several_models_in_one_folder_are_refused(tmp_path, first):
    def run(folder, arguments, year):
        write_log(tmp_path / folder, "t", samples(A), date=f"{year}-01-01T00-00-00.000001")
        file = next((tmp_path / folder).glob(f"results_{year}*"))
        file.write_text(json.dumps(json.loads(file.read_text()) | {"config": {"model_args": arguments}}))

    run("b", "pretrained=base", 2024)
    run("b", {"pretrained": "base", "dtype": "float32"}, 2025)
    assert compare(tmp_path / "b", tmp_path / "b")
    run("a", first, 2024)
    run("a", {"pretrained": "base", "lora_local_path": "two"}, 2025)
    with pytest.raises(FactgapError, match=r"on 2 models: .*lora_local_path=two"):
        compare(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(
    ("logs", "reason"),
    [
        ([("b", "t", samples(B[:50]))], "did not see the same questions: .* has 80, .* has 50, and they share 50"),
        ([("b", "t", [*samples(B[:79]), {"doc": {"text": "new"}, "metrics": {"acc": 1}}])], "they share 79"),
        ([("b", "t", samples(B, target="other"))], "expect different answers to 80 questions"),
        ([("b", "u", samples(B))], "share no task"),
        ([("b/one", "t", samples(B)), ("b/two", "t", samples(B))], "different models"),
        ([], "--log_samples"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused_with_the_reason(tmp_path, logs, reason):
    write_log(tmp_path / "a", "t", samples(A))
    (tmp_path / "b").mkdir()
    for folder, task, rows in logs:
        write_log(tmp_path / folder, task, rows)
    with pytest.raises(FactgapError, match=reason):
        compare(tmp_path / "a", tmp_path / "b")


def write_ours(folder, prompt="Q", facts=3, version=1.1, task="eq_id_fewshot", limit=10, **metadata):
    """The second request quotes the model, as that of a forced answer does."""
    requests = {"gen_args_0": {"arg_0": prompt, "arg_1": {"until": []}}, "gen_args_1": {"arg_0": str(folder)}}
    rows = [
        {"doc": f.model_dump(), "metrics": {"exact_match": 1}, "logged": {"arguments": requests}}
        for f in make_facts(facts)
    ]
    metadata = {"factgap": {}, "version": version, "split_from": "the split shipped with factgap"} | metadata
    write_log(folder, task, rows, config={"metadata": metadata, "generation_kwargs": {"max_gen_toks": limit}})


CHECKPOINT = {"split_from": "the checkpoint", "pretrained": "runs/my study/convergence"}
PINNED = "FACTGAP_WORKSPACE='runs/my study/convergence/factgap'"


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (CHECKPOINT, []),
        (CHECKPOINT | {"prompt": "P"}, ["3 of 3", "the split shipped with factgap against the checkpoint", PINNED]),
        ({"prompt": "P", "demo_set": 2}, ["set of demonstrations", "FACTGAP_WORKSPACE=DIR"]),
        ({"version": 1.0}, ["versions 1.1 and 1.0"]),
        ({"limit": 32}, ["generation_kwargs.max_gen_toks"]),
    ],
)
def test_whatever_differs_besides_the_models_is_said_with_its_remedy(tmp_path, warnings, second, words):
    write_ours(tmp_path / "a")
    write_ours(tmp_path / "b", **second)
    (row,) = compare(tmp_path / "a", tmp_path / "b")
    assert list(row.warnings) == warnings
    assert len(warnings) == bool(words)
    assert all(word in warnings[0] for word in words)


def test_other_questions_are_refused_with_the_way_to_pin_one_split(tmp_path):
    write_ours(tmp_path / "a")
    write_ours(tmp_path / "b", facts=2, **CHECKPOINT)
    with pytest.raises(FactgapError, match=PINNED):
        compare(tmp_path / "a", tmp_path / "b")


def test_two_runs_of_an_outdated_version_are_compared_with_a_word(tmp_path):
    for name in "ab":
        write_ours(tmp_path / name, version=1.0, task="eq_id_cot")
    assert "measures format" in compare(tmp_path / "a", tmp_path / "b")[0].warnings[0]
