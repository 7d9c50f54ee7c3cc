"""`--workers`, on a real Ray with two workers. benchmarks/workers.py loses a whole node."""

import os
import signal
from functools import partial

import psutil
import pytest
import torch

import factgap
from factgap_core.engines import entailment
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.opening import open_engine
from factgap_core.engines.ray import workers
from factgap_core.engines.ray.cluster import PRIVATE
from factgap_core.engines.ray.engine import WorkerEngine
from factgap_core.engines.ray.pool import Node, Pool, pool_on
from factgap_core.engines.ray.workers import on_workers
from factgap_core.engines.specs import ModelSpec
from factgap_core.errors import FactgapError
from factgap_core.grader import Grader
from tests.forks import PATIENCE
from tests.towns import town_facts
from tests.training.processes import free_port

SETTINGS = {"probe": {"sets": 2, "shots": 1, "samples": 4}}
ROWS = [{"question": fact.question, "answer": fact.answer} for fact in town_facts()[::2] + town_facts()[1::4]]
ROWS += [
    {
        "question": f"What is known of {town}?",
        "answer": f"{town} was founded by Olga Brenn in 1741. It lies on the Varn.",
    }
    for town in ("Bak", "Dem", "Fip")
]


def everything(model, other, out):
    """What labelling, teaching and checking give, but for the last digits of probabilities."""
    labels = factgap.split(model, ROWS, out, cap_unknown=0, overrides=SETTINGS)
    taught = factgap.teach(model, ROWS, out, overrides=SETTINGS)
    checked = factgap.check(other, base=model, general="common", sample=6)
    found = [(one.id, one.label, one.reply, one.samples_correct, one.unknown_spans) for one in labels]
    return found, labels.better, taught.teach, checked.measures


@pytest.mark.slow
def test_workers_change_no_result_and_a_killed_one_loses_nothing(town_model, tiny_llama, tmp_path, monkeypatch, warned):
    def dying_once(marker, items, advance):
        if 5 in items and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        advance(len(items))
        return items

    def failing(items, advance):
        raise FactgapError("No such model.", "Name another.")

    alone = everything(town_model, tiny_llama, tmp_path / "alone")
    assert {label for _, label, *_ in alone[0]} == {"known", "unknown"}
    monkeypatch.setattr(LocalEngine, "copies", None)  # so this process can answer nothing
    environment, steps = dict(os.environ), []
    with on_workers(2):
        engine = open_engine(ModelSpec(model=town_model))
        done = engine.in_chunks(partial(dying_once, tmp_path / "died"), list(range(12)), 2, steps.append)
        assert sorted(done) == list(range(12)) and sum(steps) == 12
        assert warned.count("A worker was lost. Its questions will be asked again.") == 1
        with pytest.raises(FactgapError, match="No such model"):
            list(engine.in_chunks(failing, [1], 1, steps.append))
        assert everything(town_model, tiny_llama, tmp_path / "shared") == alone
        with monkeypatch.context() as patch:
            patch.setattr(Grader, "grade", None)  # nor grade
            labels = factgap.split(town_model, ROWS, tmp_path / "graded", overrides=SETTINGS)
            assert [(one.id, one.label, one.reply) for one in labels] == [one[:3] for one in alone[0]]
            patch.setattr(WorkerEngine, "__reduce__", None)  # and a second run sends the workers nothing
            assert list(factgap.split(town_model, ROWS, tmp_path / "graded", overrides=SETTINGS)) == list(labels)
        monkeypatch.setattr(entailment, "_FOR_A_WORKER", 1)
        monkeypatch.setattr(entailment.EntailmentModel, "_read", None)  # nor judge
        true, false = (("", "Lima is in Peru.", f"Lima is in {land}.") for land in ("Peru", "Chad"))
        chances = entailment.open_model(entailment.DEFAULT_JUDGE).chances([true, false], "entailment", None)
        assert chances[true] > 0.9 > 0.1 > chances[false]
        running = [child for child in psutil.Process().children(recursive=True) if "MapWorker" in child.name()]
        workers.stop_workers()
        assert len(running) == 2 and not psutil.wait_procs(running, PATIENCE)[1]
    assert not PRIVATE.keys() & (os.environ.keys() - environment.keys())


@pytest.mark.parametrize(
    ("nodes", "wanted", "needs_a_node", "pool"),
    [
        ([Node(64, 8)], None, False, Pool(8, 8, 1)),
        ([Node(64, 8)] * 8, None, False, Pool(64, 8, 1)),
        ([Node(64, 8)] * 2, None, True, Pool(2, 64, 8)),
        ([Node(64, 8)], 2, False, Pool(2, 32, 4)),
        ([Node(64, 2)], 3, False, Pool(2, 32, 1)),
        ([Node(4, 0), Node(32, 4), Node(32, 4)], None, False, Pool(8, 8, 1)),
        ([Node(16, 0)] * 3, None, False, Pool(3, 16, 0)),
        ([Node(2, 0)], 2, False, Pool(2, 1, 0)),
        ([Node(0, 0)], None, False, Pool(0, 0, 0)),
    ],
)
def test_no_two_workers_share_a_gpu_and_a_large_model_has_all_of_a_node(nodes, wanted, needs_a_node, pool):
    assert pool_on(nodes, wanted, needs_a_node) == pool


@pytest.mark.parametrize(
    ("gpus", "for_one_copy", "wanted", "kind"),
    [
        (0, 1, None, LocalEngine),
        (1, 1, None, LocalEngine),
        (4, 1, None, WorkerEngine),
        (4, 4, None, LocalEngine),
        (4, 1, 1, LocalEngine),
    ],
)
def test_ray_is_the_default_only_where_several_copies_fit(tiny_llama, monkeypatch, gpus, for_one_copy, wanted, kind):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr("factgap_core.engines.models.loading.gpus_for_one_copy", lambda *_: for_one_copy)
    with on_workers(wanted):
        assert type(open_engine(ModelSpec(model=tiny_llama))) is kind


def test_without_ray_several_gpus_still_work_and_the_flag_says_what_to_install(tiny_llama, monkeypatch, warned):
    monkeypatch.setattr(workers, "find_spec", lambda name: None)
    with pytest.raises(FactgapError, match=r"factgap\[ray\]"):
        factgap.split(tiny_llama, ROWS, workers=2)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr("factgap_core.engines.models.loading.gpus_for_one_copy", lambda *_: 1)
    with on_workers():
        assert type(open_engine(ModelSpec(model=tiny_llama))) is LocalEngine
    assert "factgap[ray]" in warned[0]


def test_a_cluster_that_is_not_there_is_named(tiny_llama):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(FactgapError, match=f"The Ray cluster at {address} cannot be joined"):
        factgap.split(tiny_llama, ROWS, ray_address=address)
