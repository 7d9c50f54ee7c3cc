"""A model in training, on one device or several: its steps, its forward passes, and its weights and moments.

No weight of a vision or audio tower is trained, and with LoRA only the adapters are.
"""

import gc
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator, init_empty_weights
from accelerate.utils import gather_object
from torch import Tensor
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy
from torch.distributed.tensor import DTensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from factgap.training.adapters import add_adapters, quick_adapters, unused_by_text
from factgap.training.batches import Example, Layout, divide, pack, pad, sent, trie_attention
from factgap.training.disk import no_room_code
from factgap.training.estimate import PACKED_TOKENS
from factgap.training.folder import MicroBatch, RunFolder
from factgap.training.guard import Guarding, Reference, references_of, turn_off_dropout
from factgap.training.settings import Job
from factgap.training.whitening import Whitening
from factgap_core.engines.local.attention import attending, has_plain_attention
from factgap_core.engines.local.cpu import Forwards, replaced, trainable_linears
from factgap_core.engines.local.fused import trainable_layers
from factgap_core.engines.models.loading import (
    can_be_kept,
    find_model,
    load_config,
    load_model,
    load_plain_weights,
    model_of_config,
)
from factgap_core.engines.models.weights import trial_tokens
from factgap_core.errors import FactgapError
from factgap_core.progress import log, progress_bar
from factgap_core.storage import write_json

_FILLER = Example((5, 6), (7,))
_NOTED_AT_ONCE = (24, 1024)
"""Examples, and their packed tokens."""
_TRIAL = [((0, 1, 2, 3), (4, 5, 6)), ((0, 1, 7, 8), (9, 10)), ((0, 11), (12, 13))]


class Learner:
    """With several processes, each of them must call the same methods in the same order."""

    def __init__(self, job: Job, precision: str, longest: int, accelerator: Accelerator) -> None:
        self.job = job
        self.accelerator = accelerator
        self.dtype: torch.dtype = getattr(torch, precision)
        self._folder = RunFolder(job.out)
        guard = job.training.guard
        in_a_step = job.training.batch_size + (guard.replies + guard.openings if guard else 0)
        sizes = (in_a_step, job.resources.micro_batch_size, self._folder.micro_batch_limit())
        self.micro_batch_size = min(size for size in sizes if size)
        self._most_tokens = PACKED_TOKENS if accelerator.device.type == "cuda" else PACKED_TOKENS // 4

        # What is trained stays in float32: in bfloat16, most updates at a rate of 1e-6 would round to nothing.
        lora = job.training.lora
        if lora and can_be_kept(job.model):
            model = load_model(job.model, precision)
        else:
            model = _load(job.model, precision if lora else "float32", accelerator)
        if lora:
            torch.manual_seed(job.seed)
            add_adapters(model, lora)
        self.whitening = Whitening(model) if lora and lora.whitened else None
        self.guarding: Guarding | None = None
        if guard:
            turn_off_dropout(model)
        for weight in unused_by_text(model):  # data parallel, and a saved optimiser, expect a gradient for all others
            weight.requires_grad_(False)
        if job.resources.gradient_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        if accelerator.is_fsdp2:  # accelerate's own policy would also sum the gradients in low precision
            accelerator.state.fsdp_plugin.mixed_precision_policy = MixedPrecisionPolicy(self.dtype, torch.float32)
        self._wrapped = accelerator.prepare(model.train())
        self.model: PreTrainedModel = accelerator.unwrap_model(self._wrapped)
        self.optimizer = torch.optim.AdamW(
            self._trained().values(),
            job.training.learning_rate,
            betas=(0.9, 0.99 if guard else 0.999),
            weight_decay=job.training.weight_decay,
            fused=True,
        )
        self._forwards = trainable_linears(self.model) if self.dtype == torch.float32 else {}
        self._forwards |= quick_adapters(self.model) if lora else {}
        fused = trainable_layers(self.model)
        self.packs = self._can_pack(longest, fused)
        self._forwards |= fused if self.packs else {}
        if not self.packs and accelerator.is_main_process:
            log.warning(
                "Examples of up to %d tokens cannot be packed for this %s model, so they are padded. "
                "It is slower, and gives the same results.",
                *(longest, self.model.config.model_type),
            )

    def begin_guarding(self, guarding: Guarding) -> None:
        """Note what the model is like on the guard's prompts. It must not have been trained yet."""
        accelerator, whitening = self.accelerator, self.whitening
        # A shared beginning counts once in a pass, so the passes must be the same on any number of devices.
        parts = divide([*guarding.rows, *guarding.held_back], 1, *_NOTED_AT_ONCE)
        parts += [[]] * (-len(parts) % accelerator.num_processes)
        parts = parts[accelerator.process_index :: accelerator.num_processes]
        own: dict[int, Reference] = {}
        bar = progress_bar("Noting the model as it is", len(parts), "batch", hidden=not accelerator.is_main_process)
        with bar, self.evaluating(), self._quickly():
            for part in parts:
                with whitening.watching() if whitening and part else nullcontext():
                    logits, _ = self._predict(self.model, part or [_FILLER])
                own |= references_of(logits, part) if part else {}
                bar.update()
        if whitening:
            whitening.fit(partial(accelerator.reduce, reduction="sum"), self.dtype)
        guarding.references = dict(gather_object(list(own.items())))
        self.guarding = guarding

    def step(self, batch: Sequence[Example], rate: float, penalty: float = 0.0) -> float:
        """One update from a global batch. Returns the loss summed over the answer tokens that it teaches.

        If that loss or its gradient is not finite, the weights are left as they were and NaN is returned.
        """
        with self._quickly():
            while (loss := self._try_gradients(batch)) is None:
                gc.collect()
        scaler = self.accelerator.scaler  # with float16, it expects some gradients to overflow and skips those steps
        gradients = [weight.grad for weight in self._trained().values() if weight.grad is not None]
        (loss,) = self.total(loss)
        if not isfinite(loss) or not (scaler or _whole(torch.nn.utils.get_total_norm(gradients)).isfinite()):
            return float("nan")
        if self.guarding:
            if scaler:
                scaler.unscale_(self.optimizer)
            if self.whitening:
                self.whitening.add_penalty(penalty)
            torch.nn.utils.clip_grad_norm_(self._trained().values(), 1.0)
        self.optimizer.param_groups[0]["lr"] = rate
        if scaler:
            scaler.step(self.optimizer)
            scaler.update()
        else:
            self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def measure(self, examples: Sequence[Example], slips: float = 0.0) -> tuple[float, float]:
        """The mean loss on answer tokens, and the share of examples whose every answer token is the likeliest.

        `slips` is the share of an answer's tokens that need not be. Its first token always must.
        """
        loss, right = 0.0, 0
        with self.evaluating(), self._quickly():
            for part in self._share(examples):
                logits, targets = self._predict(self.model, part or [_FILLER])
                if part:
                    loss += float(cross_entropy(logits, targets, reduction="sum"))
                    hits = (logits.argmax(-1) == targets).cpu().split([len(example.answer) for example in part])
                    right += sum(bool(own[0] and (~own).sum() <= slips * len(own)) for own in hits)
        all_loss, all_right = self.total(loss, right)
        return all_loss / sum(len(example.answer) for example in examples), round(all_right) / len(examples)

    def drift(self, guarding: Guarding) -> float:
        """The mean divergence over the tokens of the replies that the guard has held back."""
        divergence = 0.0
        with self.evaluating(), self._quickly():
            for part in self._share(guarding.held_back):
                logits, _ = self._predict(self.model, part or [_FILLER])
                divergence += float(guarding.divergences(logits.log_softmax(-1), part).sum()) if part else 0
        return self.total(divergence)[0] / sum(len(example.answer) for example in guarding.held_back)

    def total(self, *values: float) -> list[float]:
        """Each value summed over the processes."""
        if self.accelerator.num_processes == 1:
            return list(values)
        mine = torch.tensor(values, dtype=torch.float64, device=self.accelerator.device)
        return self.accelerator.reduce(mine, "sum").tolist()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.model.eval()
        mixed = torch.autocast(self.accelerator.device.type, self.dtype) if self.dtype != torch.float32 else None
        with torch.no_grad(), mixed or nullcontext():
            yield
        for module in self.model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()  # some stay whole after a forward pass, in wait for a backward one
        self.model.train()

    def weights(self, dtype: torch.dtype) -> dict[str, Tensor]:
        """The whole model, or only its adapters, on the main process's CPU. The other processes get nothing."""
        tensors = self._trained()
        if not self.job.training.lora:
            stored = self.model.state_dict().keys()
            tensors = {n: t for n, t in (*self.model.named_parameters(), *self.model.named_buffers()) if n in stored}
        gathered = {}
        for name, tensor in tensors.items():
            whole = _whole(tensor.detach().to(dtype) if isinstance(tensor, torch.nn.Parameter) else tensor)
            if self.accelerator.is_main_process:
                gathered[name] = (self.whitening.as_plain(name, whole) if self.whitening else whole).cpu()
        return gathered

    def save_state(self, folder: Path) -> None:
        """Each process writes its own shards, in a format that any number of processes can read."""
        with _one_process_is_meant():
            dcp.save(self._state(), storage_writer=_StateWriter(folder))

    def load_state(self, folder: Path) -> None:
        state = self._state()
        with _one_process_is_meant():
            dcp.load(state, checkpoint_id=folder)
        set_optimizer_state_dict(self.model, self.optimizer, state["optimizer"])

    @contextmanager
    def _quickly(self) -> Iterator[None]:
        """Around backward passes too, since gradient checkpointing runs the forward pass again in them."""
        with replaced(self._forwards), attending(self.model, trie_attention) if self.packs else nullcontext():
            yield

    def _state(self) -> dict[str, Any]:
        weights = {name: weight.detach() for name, weight in self._trained().items()}
        return {"weights": weights, "optimizer": get_optimizer_state_dict(self.model, self.optimizer)}

    def _trained(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def _share(self, examples: Sequence[Example]) -> list[list[Example]]:
        """This process's micro-batches. An empty one must still be run, on a filler, or the others would wait."""
        devices = self.accelerator.num_processes
        parts = divide(examples, devices, self.micro_batch_size, self._most_tokens)
        return parts[self.accelerator.process_index :: devices]

    def _try_gradients(self, batch: Sequence[Example]) -> float | None:
        """This process's part of the summed loss, or None if it must be tried again in smaller micro-batches."""
        parts = self._share(batch)
        # Gradients are averaged over processes, so this weight gives every answer token of the batch the same say.
        tokens = 1 if self.guarding else sum(len(example.answer) for example in batch)
        weight = self.accelerator.num_processes / tokens
        losses = []
        try:
            for number, part in enumerate(parts, 1):
                # FSDP reduces after each part, as it would otherwise hold whole gradients on every device.
                reduces = number == len(parts) or self.accelerator.is_fsdp2
                with nullcontext() if reduces else self.accelerator.no_sync(self._wrapped):
                    loss, taught = self._losses(part or [_FILLER])
                    self.accelerator.backward(loss * weight * bool(part))
                losses.append(taught * bool(part))
        except torch.OutOfMemoryError:
            self._lower_micro_batch(max(map(len, parts)))
            return None
        return float(torch.stack(losses).sum())

    def _losses(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """The one to descend, and the one to report."""
        logits, targets = self._predict(self._wrapped, examples)
        if self.guarding:
            return self.guarding.losses(logits, targets, examples)
        loss = cross_entropy(logits, targets, reduction="sum")
        return loss, loss.detach()

    def _lower_micro_batch(self, failed: int) -> None:
        self.optimizer.zero_grad()
        if failed <= 1:
            raise out_of_memory("even with one example at a time")
        self.micro_batch_size = failed // 2
        if self.accelerator.num_processes > 1:  # the others are waiting inside a collective, so all must start again
            write_json(self._folder.micro_batch_file, MicroBatch(size=self.micro_batch_size))
            raise FactgapError(
                f"A device ran out of memory with {failed} examples at once.",
                f"Run the same command again: it goes on with {self.micro_batch_size}, and the same global batch.",
            )
        log.warning("Out of memory with %d examples at once. Going on with %d.", failed, self.micro_batch_size)

    def _predict(self, model: torch.nn.Module, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """The logits for the answers' tokens, and those tokens."""
        device = self.accelerator.device
        layout = pack(examples, device) if self.packs else pad(examples, device)
        targets = sent([token for example in examples for token in example.answer], device)
        return _answer_logits(model, layout), targets

    def _can_pack(self, longest: int, fused: Forwards) -> bool:
        """Our attention has no sliding window, and does not reach a recurrent layer. A trial finds the rest."""
        config, device = self.model.config.get_text_config(), self.accelerator.device
        window = getattr(config, "sliding_window", None) or longest
        if not has_plain_attention(self.model) or longest > window:
            return False
        ids = partial(trial_tokens, self.model)
        trial = [Example(tuple(ids(*prompt)), tuple(ids(*answer))) for prompt, answer in _TRIAL]
        with self.evaluating():
            padded = _answer_logits(self.model, pad(trial, device))
            try:
                with attending(self.model, trie_attention), replaced(fused):
                    packed = _answer_logits(self.model, pack(trial, device))
            except (TypeError, ValueError, RuntimeError):  # whatever an unforeseen architecture raises
                packed = padded[:0]
        tolerance = 1e-3 if self.dtype == torch.float32 else 0.1
        differs = packed.shape != padded.shape or bool((packed - padded).norm() > tolerance * padded.norm())
        return not self.total(differs)[0]


class _StateWriter(dcp.FileSystemWriter):
    """`torch.save` gives the reason for a failure in its error's context, which other processes are not sent."""

    def write_data(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().write_data(*arguments, **options)
        except RuntimeError as error:
            code = no_room_code(error)
            if code is None:
                raise
            raise OSError(code, os.strerror(code)) from error


def _load(name: str, precision: str, accelerator: Accelerator) -> PreTrainedModel:
    """Where FSDP hands out the main process's weights, the others load none: a node could not hold a copy for each."""
    receives = accelerator.is_fsdp2 and accelerator.state.fsdp_plugin.cpu_ram_efficient_loading
    # An adapter can add tokens, untie the head or need the towers, none of which its base's config would tell.
    if accelerator.is_main_process or not receives or find_model(name).adapter:
        return load_plain_weights(name, getattr(torch, precision))
    config = load_config(name)
    vars(config).pop("quantization_config", None)  # the weights arrive unpacked
    with init_empty_weights(include_buffers=False):
        model = model_of_config(config, getattr(torch, precision))
    model.tie_weights()
    return model


def out_of_memory(when: str) -> FactgapError:
    return FactgapError(
        f"The device ran out of memory {when}.",
        "Turn on gradient checkpointing, train LoRA adapters, or share the model between more GPUs with FSDP.",
    )


@contextmanager
def _one_process_is_meant() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        yield


def _answer_logits(model: torch.nn.Module, layout: Layout) -> Tensor:
    return model(**layout.inputs, use_cache=False).logits.flatten(0, 1)[layout.answer_places].float()


def _whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
