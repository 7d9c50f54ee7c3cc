"""Runs in processes of their own, forked from one that has done the slow imports."""

import json
import os
import resource
import socket
from contextlib import contextmanager, nullcontext

import torch
from accelerate import DistributedType, PartialState
from accelerate.commands.launch import _validate_launch_command, launch_command_parser
from accelerate.utils import prepare_multi_gpu_env

from factgap.training import learner, worker
from factgap.training.launch import SHIPPED
from factgap.training.learner import Learner
from tests.forks import PATIENCE, forks

LOOPBACK = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def files_up_to(size):
    """The system itself then refuses a longer file part-way, as a full disk would, whichever library writes it."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def run_ranks(job, config, stop_after=None, no_room_on=None):
    """Two gloo processes, with the environment that `accelerate launch` makes from a shipped config.

    The process whose rank is `no_room_on` can write no large file. Returns how many parameters each of them held.
    """
    port = free_port()
    ranks = [
        forks.Process(target=_rank, args=(job, config, rank, port, stop_after, rank == no_room_on), daemon=True)
        for rank in range(2)
    ]
    for process in ranks:
        process.start()
    try:
        for process in ranks:
            process.join(PATIENCE)
            assert process.exitcode == 0
    finally:
        for process in ranks:
            process.kill()
    return [json.loads(job.out.with_suffix(f".held-{rank}").read_text()) for rank in range(2)]


def _rank(job, config, rank, port, stop_after, no_room):
    flags = ["--config_file", str(SHIPPED[config]), "--num_processes=2", f"--main_process_port={port}", "script"]
    os.environ.update(prepare_multi_gpu_env(_validate_launch_command(launch_command_parser().parse_args(flags))[0]))
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME=LOOPBACK)
    torch.set_num_threads(1)
    if config == "fsdp":  # accelerate shards only where it believes in GPUs, though FSDP2 itself works on gloo
        PartialState(cpu=True).distributed_type = DistributedType.MULTI_GPU
        if rank:
            learner.load_plain_weights = None  # only the main process may read the weights

    step, taken = Learner.step, []

    def observed_step(self, *batch_and_rate):
        held = [getattr(weight, "_local_tensor", weight).numel() for weight in self.model.parameters()]
        job.out.with_suffix(f".held-{rank}").write_text(str(sum(held)))
        taken.append(None)
        if len(taken) == stop_after and rank == 1:
            (job.out / ".resume" / "stop").touch()
        return step(self, *batch_and_rate)

    Learner.step = observed_step
    with files_up_to(20_000) if no_room else nullcontext():
        raise SystemExit(worker.main(job))
