"""A run's folder may be one that the user keeps files in."""

import shutil
import signal

import pytest

from factgap.training.folder import Stopped
from factgap.training.launch import train
from factgap_core.errors import FactgapError
from factgap_core.storage import write_text
from factgap_core.storage.ownership import RECORD_FOLDER
from tests.training.runs import assert_same_run, before_step, run_script, small_job

HARMLESS = [
    "notes.txt",
    ".notes.txt.1.partial",
    ".convergence.7.partial/draft",
    "convergence/README.md",
    "early_stop/sub/.x.partial",
    "tensorboard/other/events",
]
IN_THE_WAY = [
    "settings.json",
    "metrics.jsonl",
    "summary.json",
    "convergence",
    "convergence/config.json",
    "early_stop/model.safetensors",
    ".resume",
    ".resume/stop",
    ".resume/step-1/mine",
]


def script(job):
    files = ("--model", job.model, "--train", job.train, "--validation", job.validation, "--out", job.out)
    return run_script(*files, "--epochs", 3, "--batch-size", 4, "--learning-rate", 5e-3, "--precision", "float32")


def stop_after_five_steps(job, monkeypatch):
    taken = before_step(monkeypatch, 5, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Stopped):
        train(job)
    return taken


def test_a_users_files_outlast_a_stop_a_resume_and_a_rerun(tmp_path, tiny_llama, unbroken, monkeypatch):
    job = small_job(tmp_path, tiny_llama)
    for name in HARMLESS:
        write_text(job.out / name, "mine")
    taken = stop_after_five_steps(job, monkeypatch)

    write_text(job.out / "summary.json", "mine")  # which must not pass for the end of the run
    with pytest.raises(FactgapError, match=r"summary\.json was not written by factgap"):
        train(job)
    (job.out / "summary.json").unlink()

    assert script(job).exit_code == 0
    train(job)
    assert len(taken) == 12
    assert_same_run(job, unbroken)
    found = [file for file in job.out.rglob("*") if file.is_file() and file.read_bytes() == b"mine"]
    assert sorted(found) == sorted(job.out / name for name in HARMLESS)


@pytest.mark.parametrize("name", IN_THE_WAY)
def test_a_file_in_the_runs_way_is_named_before_any_step_and_kept(tmp_path, tiny_llama, monkeypatch, name):
    job, taken = small_job(tmp_path, tiny_llama), before_step(monkeypatch, None, None)
    write_text(job.out / name, "mine")
    result = script(job)
    assert (result.exit_code, taken) == (1, [])
    assert result.stderr.startswith(f"{job.out / name} was not written by factgap")
    assert (job.out / name).read_text() == "mine"


def test_a_run_begun_without_a_record_as_the_first_release_did_goes_on(tmp_path, tiny_llama, unbroken, monkeypatch):
    job = small_job(tmp_path, tiny_llama)
    taken = stop_after_five_steps(job, monkeypatch)
    shutil.rmtree(job.out / RECORD_FOLDER)
    train(job)
    assert len(taken) == 12 and not (job.out / ".resume").exists()
    assert_same_run(job, unbroken)
