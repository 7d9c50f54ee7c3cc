"""Snapshots of epochs during a run, and the two Hugging Face folders that are made from them at its end."""

import shutil
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path

import torch
from safetensors.torch import load_file, save, save_file
from transformers import GenerationConfig, PreTrainedModel

from factgap.training.adapters import merged
from factgap.training.folder import ADAPTER, RunFolder
from factgap.training.inputs import Inputs
from factgap.training.learner import Learner
from factgap_core.engines.models.load_errors import without_progress_bars
from factgap_core.engines.models.loading import load_plain_weights, model_of_config
from factgap_core.engines.models.model_source import ModelSource, model_file
from factgap_core.engines.models.tokens import Tokens
from factgap_core.model_names import split_revision
from factgap_core.storage import duplicate, replacing
from factgap_core.workspace import Workspace

_ADAPTERS = "adapters.safetensors"
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")


def save_model(model: PreTrainedModel, tokens: Tokens, folder: Path, ends: Iterable[int] = ()) -> None:
    """Write a model whose generation settings hold only token ids, since any others would beat a task's own."""
    model.generation_config = GenerationConfig(
        bos_token_id=tokens.tokenizer.bos_token_id,
        eos_token_id=sorted(tokens.ends.union(ends)),
        pad_token_id=tokens.tokenizer.pad_token_id,
    )
    with without_progress_bars():
        model.save_pretrained(folder)
    tokens.tokenizer.save_pretrained(folder)
    if model.config.get_text_config() is not model.config:
        _copy_processor(tokens.tokenizer.name_or_path, folder)


def _copy_processor(model: str, folder: Path) -> None:
    """vLLM will not load a model with a vision tower without these. Loading a processor would need torchvision."""
    base = ModelSource.of(model).whole_model
    for name in _PROCESSOR_FILES:
        file = model_file(model, name) or model_file(base, name)
        if file:
            shutil.copyfile(file, folder / name)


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
            config = deepcopy(learner.model.config)
            twin = model_of_config(config, inputs.stored_dtype, with_towers=config.get_text_config() is not config)
        twin.load_state_dict(weights, strict=False, assign=True)
        twin.tie_weights()
        save_model(twin, inputs.tokens, scratch)


def publish(inputs: Inputs, early_stop_epoch: int, last_epoch: int) -> None:
    """Write `early_stop` and `convergence`, or the adapter. The snapshots stay, so that a kill loses nothing."""
    job, folder = inputs.job, RunFolder(inputs.job.out)
    if job.writes == "adapter":
        _publish_adapter(inputs, folder.snapshot(last_epoch))
        return
    _publish(inputs, folder.snapshot(last_epoch), job.out / "convergence")
    if early_stop_epoch == last_epoch:
        with folder.owned.replacing(job.out / "early_stop") as scratch:
            for file in folder.owned.files(job.out / "convergence"):
                copy = scratch / file.relative_to(job.out / "convergence")
                copy.parent.mkdir(parents=True, exist_ok=True)
                duplicate(file, copy)
    else:
        _publish(inputs, folder.snapshot(early_stop_epoch), job.out / "early_stop")


def _publish_adapter(inputs: Inputs, snapshot: Path) -> None:
    """As peft saves one, with the tokenizer beside it. No model is loaded for it."""
    from peft import LoraConfig

    job, lora = inputs.job, inputs.job.training.lora
    assert lora
    trained = load_file(snapshot / _ADAPTERS)
    weights = {f"base_model.model.{name.replace('.default.', '.')}": weight for name, weight in trained.items()}
    base, revision = split_revision(job.model)
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=sorted({name.partition(".lora_")[0] for name in trained}),
        task_type="CAUSAL_LM",
        base_model_name_or_path=base,
        revision=revision,
        inference_mode=True,
    )
    config.target_modules = sorted(config.target_modules)  # peft makes a set of them, which is saved in any order
    with RunFolder(job.out).owned.replacing(job.out / ADAPTER) as scratch:
        config.save_pretrained(str(scratch))
        (scratch / "adapter_model.safetensors").write_bytes(save(weights, {"format": "pt"}))  # by the umask
        inputs.tokens.tokenizer.save_pretrained(scratch)


def _publish(inputs: Inputs, snapshot: Path, checkpoint: Path) -> None:
    job = inputs.job
    with RunFolder(job.out).owned.replacing(checkpoint) as scratch:
        if job.training.lora:
            base = load_plain_weights(job.model, inputs.stored_dtype)
            save_model(merged(base, job.training.lora, load_file(snapshot / _ADAPTERS)), inputs.tokens, scratch)
        else:
            duplicate(snapshot, scratch)
        if job.workspace:
            Workspace.open(job.workspace).carry_to(scratch)
