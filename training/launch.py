"""Starts a run on the devices at hand: in this process, through `accelerate launch`, or on a Slurm job's nodes."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import torch

from factgap.training.disk import writing_to
from factgap.training.estimate import memory_bytes, suits_data_parallel
from factgap.training.folder import RunFolder, Stopped
from factgap.training.inputs import Inputs
from factgap.training.loop import fine_tune, noting_sigterm
from factgap.training.settings import Job
from factgap_core import migrate
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.models.kept import let_go
from factgap_core.engines.private_apis import reset_accelerate
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.storage import write_text

SHIPPED = {file.stem: file for file in sorted((Path(__file__).parent / "configs").glob("*.yaml"))}


def train(job: Job) -> None:
    """Write the job's two checkpoints, going on from an unfinished run in `job.out` if there is one.

    On SIGTERM the run is saved, and `Stopped` is raised.
    """
    migrate.training_run(job.out)
    inputs, folder = Inputs.read(job), RunFolder(job.out)
    with writing_to(job.out):
        if folder.is_finished():
            folder.discard(folder.resume)
            return
        folder.discard(folder.stop_file)
        if command := launch_command(inputs):
            inputs.check_disk()
            let_go()
            release_memory()
            _supervise(command, folder)
            return
    reset_accelerate()
    try:
        fine_tune(inputs)
    finally:
        reset_accelerate()
        release_memory()


def launch_command(inputs: Inputs) -> list[str] | None:
    """The command that starts the run's processes, or None if this process is enough."""
    named = inputs.job.resources.accelerate_config
    nodes = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
    devices = nodes * max(torch.cuda.device_count(), 1)
    if named and named not in SHIPPED:
        if not Path(named).is_file():
            raise FactgapError(
                f"The accelerate config {named} is not a file.",
                f"Name one written by `accelerate config`, or one of ours: {', '.join(SHIPPED)}.",
            )
        config = Path(named).resolve()
    elif devices > 1:
        config = SHIPPED[named or ("data_parallel" if _fits_each_device(inputs, devices) else "fsdp")]
    else:
        if named:
            log.warning("There is only one device here, so the accelerate config %s is not used.", named)
        return None

    launch = [sys.executable, "-m", "accelerate.commands.launch"]
    options = ["--config_file", str(config)]
    if nodes > 1:
        # Only the shell that srun starts on a node knows that node's rank.
        ranked = 'exec "$0" -m accelerate.commands.launch --machine_rank "$SLURM_NODEID" "$@"'
        launch = ["srun", f"--nodes={nodes}", "--ntasks-per-node=1", "--overlap", "--kill-on-bad-exit", "--wait=0"]
        launch += ["sh", "-c", ranked, sys.executable]
        options += ["--num_machines", str(nodes), "--num_processes", str(devices)]
        options += ["--main_process_ip", _from_slurm("SLURMD_NODENAME")]
        options += ["--main_process_port", str(20000 + int(_from_slurm("SLURM_JOB_ID")) % 10000)]
    elif config in SHIPPED.values():
        options += ["--num_processes", str(devices), "--main_process_port", "0"]
    return [*launch, *options, "-m", "factgap.training.worker", inputs.job.model_dump_json()]


def _from_slurm(variable: str) -> str:
    if variable not in os.environ:
        raise FactgapError(
            f"This is a Slurm job of several nodes, but {variable} is not set.",
            "Run the study from an sbatch script, such as training/configs/nodes.sbatch.",
        )
    return os.environ[variable]


def _fits_each_device(inputs: Inputs, devices: int) -> bool:
    if inputs.shape is None or not torch.cuda.is_available():
        return True
    job, precision = inputs.job, inputs.settings.precision
    needed = memory_bytes(
        inputs.shape, job.training, job.resources, devices, precision=precision, example_tokens=inputs.longest
    )
    return suits_data_parallel(needed, torch.cuda.get_device_properties(0).total_memory)


def _supervise(command: list[str], folder: RunFolder) -> None:
    """Run the processes to their end, and again for as long as running out of memory lowers the micro-batch."""
    folder.begin()
    with noting_sigterm() as sigterm:
        while True:
            limit = folder.micro_batch_limit()
            folder.reserve_failure()
            with subprocess.Popen(command, env=os.environ | {"PYTHONSAFEPATH": "1"}, stdout=2) as launcher:
                while launcher.poll() is None:
                    if sigterm.is_set() and not folder.stop_file.exists():
                        write_text(folder.stop_file, "")
                    with suppress(subprocess.TimeoutExpired):
                        launcher.wait(0.2)
            if sigterm.is_set():
                raise Stopped.at(folder.root)
            if folder.is_finished():
                return
            if folder.micro_batch_limit() == limit:
                break
            log.warning("Out of memory. Starting again with %s examples at once.", folder.micro_batch_limit())
    if failure := folder.failure():
        raise FactgapError(failure.cause, failure.remedy)
    raise FactgapError(
        f"The training processes ended before the run did, with status {launcher.returncode}.",
        "Their messages above say why. Run the same command to go on from the last saved state.",
    )
