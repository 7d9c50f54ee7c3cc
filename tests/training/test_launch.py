import json
import os
import signal
import subprocess
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from factgap.training import launch
from factgap.training.estimate import shape_of
from factgap.training.folder import Stopped
from factgap.training.inputs import Inputs
from factgap.training.launch import SHIPPED, launch_command, train
from factgap_core.errors import FactgapError
from tests.forks import PATIENCE
from tests.training.processes import LOOPBACK, free_port
from tests.training.runs import assert_same_run, small_job

SCRIPTS = SHIPPED["fsdp"].parent


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a shell script on the PATH, in place of a program."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write


@pytest.mark.slow
def test_two_nodes_through_accelerate_launch_agree_with_one_process(
    tmp_path, tiny_llama, unbroken, monkeypatch, install
):
    """Both nodes are this machine, and the working directory has a `training` package of its own."""
    job = small_job(tmp_path, tiny_llama, out="it's $HOME")
    install("srun", 'while [[ $1 == --* ]]; do shift; done\nSLURM_NODEID=1 "$@" &\nSLURM_NODEID=0 "$@" && wait $!')
    (tmp_path / "training").mkdir()
    (tmp_path / "training" / "__init__.py").touch()
    monkeypatch.chdir(tmp_path)
    slurm = {"SLURM_JOB_NUM_NODES": "2", "SLURMD_NODENAME": "127.0.0.1", "SLURM_JOB_ID": str(free_port())}
    for name, value in (slurm | {"GLOO_SOCKET_IFNAME": LOOPBACK, "CUDA_VISIBLE_DEVICES": ""}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(launch, "fine_tune", None)
    train(job)
    assert_same_run(job, unbroken, tolerance=1e-4)


@pytest.mark.parametrize(
    ("model", "config"), [(None, "data_parallel"), ("meta-llama/Llama-3.1-8B", "fsdp")], ids=["small", "8B"]
)
def test_eight_gpus_shard_only_a_model_that_does_not_fit_each(tmp_path, tiny_llama, monkeypatch, model, config):
    inputs = Inputs.read(small_job(tmp_path, tiny_llama))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=48e9))
    command = launch_command(replace(inputs, shape=shape_of(model)) if model else inputs)
    assert command[command.index("--config_file") + 1] == str(SHIPPED[config])
    assert command[command.index("--num_processes") + 1] == "8"


def test_a_shipped_config_on_one_device_needs_no_launcher(tmp_path, tiny_llama, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert launch_command(Inputs.read(small_job(tmp_path, tiny_llama, resources={"accelerate_config": "fsdp"}))) is None
    assert "fsdp is not used" in caplog.text


def train_with_scripted_processes(tmp_path, model, monkeypatch, script):
    job = small_job(tmp_path, model)
    (job.out / ".resume").mkdir(parents=True)
    monkeypatch.setattr(launch, "launch_command", lambda _: ["bash", "-c", f'cd "$0"; {script}', job.out / ".resume"])
    train(job)


def test_sigterm_to_the_launcher_asks_the_processes_to_stop_and_waits_for_them(tmp_path, tiny_llama, monkeypatch):
    script = (
        f"kill -TERM $PPID; for _ in $(seq {10 * PATIENCE}); do [ -e stop ] && touch saved && exit; sleep 0.1; done"
    )
    with pytest.raises(Stopped):
        train_with_scripted_processes(tmp_path, tiny_llama, monkeypatch, script)
    assert (tmp_path / "run" / ".resume" / "saved").exists()


def test_processes_are_started_again_only_while_the_micro_batch_falls(tmp_path, tiny_llama, monkeypatch):
    failure = json.dumps({"cause": "No memory.", "remedy": "Buy more."})
    script = f"""echo >> starts; echo '{{"size": 2}}' > micro_batch.json; echo '{failure}' > failure.json; exit 1"""
    with pytest.raises(FactgapError, match=r"^No memory\.\nBuy more\.$"):
        train_with_scripted_processes(tmp_path, tiny_llama, monkeypatch, script)
    assert (tmp_path / "run" / ".resume" / "starts").read_text() == "\n\n"


def test_processes_that_die_without_a_word_are_reported(tmp_path, tiny_llama, monkeypatch):
    with pytest.raises(FactgapError, match="with status 3"):
        train_with_scripted_processes(tmp_path, tiny_llama, monkeypatch, "exit 3")


@pytest.mark.parametrize("sent", [signal.SIGUSR1, signal.SIGTERM], ids=["time limit", "cancelled"])
@pytest.mark.parametrize(("script", "cell", "job"), [("nodes", [], "9"), ("array", ["--cell", "2"], "7_2")])
def test_an_sbatch_script_lets_the_study_save_and_requeues_only_for_time(tmp_path, install, script, cell, job, sent):
    study = "trap 'sleep 0.2; echo saved >> log; exit 1' TERM; printf '%s\\n' \"$@\" > log"
    install("factgap", f"{study}; for _ in $(seq {10 * PATIENCE}); do sleep 0.1; done")
    install("scontrol", 'echo "$@" >> log')
    slurm = {"SLURM_JOB_ID": "9", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"}
    command, log = ["bash", SCRIPTS / f"{script}.sbatch", "my study.yaml"], tmp_path / "log"
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | slurm) as shell:
        while shell.poll() is None and not log.exists():
            time.sleep(0.05)
        time.sleep(0.2)
        shell.send_signal(sent)
        shell.wait(PATIENCE)
    requeued = [f"requeue {job}"] if sent == signal.SIGUSR1 else []
    assert log.read_text().splitlines() == ["run", "my study.yaml", *cell, "saved", *requeued]
