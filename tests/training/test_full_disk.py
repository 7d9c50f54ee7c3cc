"""A write that finds no room is explained, and the same command then ends as an unbroken run does."""

import errno
import os
import shutil
import sys
from contextlib import ExitStack

import pytest

from factgap.training import worker
from factgap.training.disk import writing_to
from factgap.training.folder import RunFolder
from factgap.training.launch import train
from factgap_core.errors import FactgapError
from tests.training.processes import files_up_to, run_ranks
from tests.training.runs import assert_same_run, before_step, run_script, small_job

NO_ROOM = r"larger than its disk or `ulimit -f` allows\.\nRaise that limit.*What was saved is kept"


def full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def free_space(monkeypatch, free):
    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


def test_too_little_disk_is_said_before_training(tmp_path, tiny_llama, monkeypatch):
    free_space(monkeypatch, 100_000)
    with pytest.raises(FactgapError, match=r"need about .* has 100 kB free"):
        train(small_job(tmp_path, tiny_llama))
    assert not (tmp_path / "run").exists()


def test_each_kind_of_save_may_fail_and_only_the_unsaved_step_is_repeated(tmp_path, tiny_llama, unbroken, monkeypatch):
    job = small_job(tmp_path, tiny_llama, resources={"save_minutes": 0})
    folder, taken = RunFolder(job.out), before_step(monkeypatch, None, None)

    def fails(message, saved_step):
        with pytest.raises(FactgapError, match=message):
            train(job)
        assert folder.progress().step == saved_step
        assert not list(job.out.rglob("*.partial"))
        assert {state.name for state in folder.resume.glob("step-*")} <= {f"step-{saved_step}"}

    # The state, through torch.save, and then the first epoch's snapshot, through safetensors.
    for saved_step in (1, 3):
        with monkeypatch.context() as patch, ExitStack() as limit:
            step = saved_step + 1 - folder.progress().step
            before_step(patch, step, lambda _, limit=limit: limit.enter_context(files_up_to(20_000)))
            fails(NO_ROOM, saved_step)
    # metrics.jsonl, progress.json, and last the checkpoints' files.
    for writer, saved_step in (
        ("factgap_core.storage.write_jsonl", 3),
        ("factgap.training.folder.write_json", 3),
        ("shutil.copyfile", 12),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(writer, full)
            fails(r"run is full\.\nFree some space and run the same command", saved_step)
    free_space(monkeypatch, 100_000)  # the checkpoints are links to what is there, and need far less than a whole run
    train(job)
    assert len(taken) == 12 + 4
    assert_same_run(job, unbroken)


@pytest.mark.parametrize(("rank", "save_minutes"), [(0, 10), (1, 0)], ids=["snapshot", "a shard of the state"])
@pytest.mark.slow
def test_if_one_worker_has_no_room_all_end_quietly_and_say_why(tmp_path, tiny_llama, rank, save_minutes):
    job = small_job(tmp_path, tiny_llama, resources={"save_minutes": save_minutes}, batch_size=13)
    folder = RunFolder(job.out)
    folder.begin()
    folder.reserve_failure()
    run_ranks(job, "data_parallel", no_room_on=rank)  # which requires the status 0 of both
    assert "larger than its disk" in folder.failure().cause
    assert not folder.is_finished()


def test_a_worker_that_cannot_even_leave_a_note_prints_it(tmp_path, tiny_llama, monkeypatch, caplog):
    monkeypatch.setattr(worker.log, "handlers", [])
    monkeypatch.setattr(worker.log, "level", worker.log.level)
    monkeypatch.setattr(RunFolder, "note_failure", full)
    free_space(monkeypatch, 0)
    worker.main(small_job(tmp_path, tiny_llama))
    assert "Free some space" in caplog.text


def test_the_script_explains_a_disk_that_is_full_from_the_start(tmp_path, tiny_llama, monkeypatch):
    job = small_job(tmp_path, tiny_llama)
    monkeypatch.setattr("pathlib.Path.mkdir", full)
    result = run_script("--model", tiny_llama, "--train", job.train, "--validation", job.validation, "--out", job.out)
    assert (result.exit_code, result.stderr.splitlines()[0]) == (1, f"The disk of {job.out} is full.")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (Exception(f"{os.strerror(errno.ENOSPC)} (os error 28)"), "The disk of"),  # as tokenizers has it
        (OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)), "Your quota"),
        (FileNotFoundError(errno.ENOENT, "No usable temporary directory found in ['/tmp']"), "The disk of"),
    ],
)
def test_other_signs_of_a_full_disk_are_known_to_every_command(tmp_path, command, monkeypatch, error, message):
    def fail(*_):
        raise error

    with pytest.raises(FactgapError, match=message), writing_to(tmp_path):
        fail()
    monkeypatch.setattr(sys.modules["factgap.cli"], "app", fail)
    assert command("run", "study.yaml")[0].startswith("Error: The disk is full.")


def test_another_failure_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(PermissionError), writing_to(tmp_path):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
