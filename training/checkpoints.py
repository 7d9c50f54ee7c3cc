"""Snapshots of epochs during a run, and the two Hugging Face folders that are made from them at its end."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint import CheckpointException
from transformers import AutoModelForCausalLM, GenerationConfig, PreTrainedModel

from factgap_core.errors import FactgapError
from factgap_core.models.loading import load_model
from factgap_core.models.tokens import Tokens
from factgap_core.storage import duplicate, replacing
from factgap_core.workspace import Workspace
from training.adapters import merged
from training.folder import RunFolder
from training.inputs import Inputs
from training.learner import Learner

_ADAPTERS = "adapters.safetensors"


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Explain a full disk. The libraries that write weights keep only the text of the system's error."""
    try:
        yield
    except (OSError, SafetensorError, CheckpointException) as error:
        if not any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            raise
        raise FactgapError(
            f"The disk of {folder} is full.", "Free some space and run the same command. What was saved is kept."
        ) from error


def save_model(model: PreTrainedModel, tokens: Tokens, folder: Path, ends: Iterable[int] = ()) -> None:
    """Write a model whose generation settings hold only token ids, since any others would beat a task's own."""
    model.generation_config = GenerationConfig(
        bos_token_id=tokens.tokenizer.bos_token_id,
        eos_token_id=sorted(tokens.ends.union(ends)),
        pad_token_id=tokens.tokenizer.pad_token_id,
    )
    model.save_pretrained(folder)
    tokens.tokenizer.save_pretrained(folder)


def save_snapshot(learner: Learner, inputs: Inputs, path: Path) -> None:
    """Adapters are kept apart until the end, as merging them means writing the whole model."""
    lora = inputs.job.training.lora
    weights = learner.weights(torch.float32 if lora else inputs.stored_dtype)
    if not learner.accelerator.is_main_process:
        return
    with replacing(path) as scratch:
        if lora:
            scratch.mkdir()
            save_file(weights, scratch / _ADAPTERS)
            return
        with torch.device("meta"):  # a plain twin, free of sharding and of mixed precision
            twin = AutoModelForCausalLM.from_config(deepcopy(learner.model.config), dtype=inputs.stored_dtype)
        twin.load_state_dict(weights, strict=False, assign=True)
        twin.tie_weights()
        save_model(twin, inputs.tokens, scratch)


def publish(inputs: Inputs, early_stop_epoch: int, last_epoch: int) -> None:
    """Write `early_stop` and `convergence`. The snapshots stay, so that a kill part-way loses nothing."""
    job, folder = inputs.job, RunFolder(inputs.job.out)
    _publish(inputs, folder.snapshot(last_epoch), job.out / "convergence")
    if early_stop_epoch == last_epoch:
        with replacing(job.out / "early_stop") as scratch:
            duplicate(job.out / "convergence", scratch)
    else:
        _publish(inputs, folder.snapshot(early_stop_epoch), job.out / "early_stop")


def _publish(inputs: Inputs, snapshot: Path, checkpoint: Path) -> None:
    job = inputs.job
    with replacing(checkpoint) as scratch:
        if job.training.lora:
            base = load_model(job.model, str(inputs.stored_dtype).removeprefix("torch."), torch.device("cpu"))
            save_model(merged(base, job.training.lora, load_file(snapshot / _ADAPTERS)), inputs.tokens, scratch)
        else:
            duplicate(snapshot, scratch)
        if job.workspace:
            Workspace.open(job.workspace).carry_to(scratch)
