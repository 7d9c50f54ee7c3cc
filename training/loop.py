"""A run from its first step to its summary, as each of its processes goes through it."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from math import ceil, cos, isfinite, pi
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedType
from accelerate.utils import InitProcessGroupKwargs, gather_object
from tqdm import tqdm

from factgap.training import pacing
from factgap.training.batches import Example
from factgap.training.checkpoints import publish, save_snapshot
from factgap.training.disk import writing_to
from factgap.training.folder import Halt, Progress, RunFolder, Stopped
from factgap.training.guard import Guarding
from factgap.training.inputs import Inputs
from factgap.training.learner import Learner, out_of_memory
from factgap.training.settings import Training
from factgap_core.engines.local.generation import cache_for, generate
from factgap_core.engines.models.loading import best_device
from factgap_core.engines.models.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, sampled
from factgap_core.progress import log, progress_bar
from factgap_core.prompts import Limits, is_long, limits, read_answer, render
from factgap_core.protocol import Prompting
from factgap_core.storage import digest
from factgap_core.text.replies import is_right
from factgap_core.workspace import Epoch, TrainingSummary

CONVERGED_ACCURACY = 0.95
_SLIPS = 0.05
_SAMPLE = 64
_FEW = 100
"""Fewer examples than this are held by no harder a penalty."""
_SUPPORTED = (DistributedType.NO, DistributedType.MULTI_CPU, DistributedType.MULTI_GPU)
_MIXED_PRECISION = {"float32": "no", "bfloat16": "bf16", "float16": "fp16"}


def fine_tune(inputs: Inputs) -> None:
    """Begin the run, or go on with it, in this process and any that were launched with it."""
    job, folder = inputs.job, RunFolder(inputs.job.out)
    accelerator = Accelerator(
        mixed_precision=_MIXED_PRECISION[inputs.settings.precision],
        log_with=list(job.resources.trackers) or None,
        project_dir=job.out / "tensorboard",
        cpu=best_device().type == "cpu",  # or processes launched on a CPU would each train alone
        # The others wait while the main process reads or writes a large model.
        kwargs_handlers=[InitProcessGroupKwargs(backend=None, timeout=timedelta(hours=1))],
    )
    if accelerator.distributed_type not in _SUPPORTED and not accelerator.is_fsdp2:
        raise FactgapError(
            f"Training cannot run under this accelerate config, whose type is {accelerator.distributed_type.value}.",
            "Use data parallel (MULTI_GPU), or FSDP with `fsdp_version: 2`.",
        )
    with writing_to(job.out), ExitStack() as stack:
        with _halting_together(job.out):
            if accelerator.is_main_process:
                inputs.check_disk()
                stack.enter_context(folder.claimed(inputs.settings))
                inputs.report_left_out()
        if folder.progress().train_accuracy is None:
            try:
                _Run(inputs, accelerator).train()
            except torch.OutOfMemoryError:
                raise out_of_memory("with the model, its optimiser or its validation") from None
        accelerator.end_training()  # the others leave here: merging a large model's adapters outlasts a time-out
        accelerator.free_memory()
        if accelerator.is_main_process:
            with _halting(job.out):
                _finish(inputs, folder)
    if accelerator.is_main_process:
        with writing_to(job.out):
            folder.discard(folder.resume)


@contextmanager
def _halting(out: Path) -> Iterator[None]:
    """Raise a full disk, or any other fault that the user can mend, as a `Halt`."""
    try:
        with writing_to(out):
            yield
    except FactgapError as error:
        raise Halt(error.cause, error.remedy) from error


@contextmanager
def _halting_together(out: Path) -> Iterator[None]:
    """Every process waits at the block's end, and if one has met such a fault, they all halt with it.

    Otherwise the others would wait for a process that has gone, and end in errors of their own.
    """
    own_halts = []
    try:
        with _halting(out):
            yield
    except Halt as halt:
        own_halts.append(halt)
    if halts := gather_object(own_halts):
        raise halts[0]


def learning_rate(training: Training, step: int, steps: int) -> float:
    """The rate for a step, counted from 0. No step is wasted on a rate of zero."""
    if step < training.warmup_steps:
        return training.learning_rate * (step + 1) / training.warmup_steps
    if training.schedule == "constant":
        return training.learning_rate
    return training.learning_rate * (1 + cos(pi * (step - training.warmup_steps) / (steps - training.warmup_steps))) / 2


@contextmanager
def noting_sigterm() -> Iterator[threading.Event]:
    """Within the block, SIGTERM only sets the event. Python lets no thread but the main one handle a signal."""
    received = threading.Event()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: received.set()))
        yield received


class _Run:
    def __init__(self, inputs: Inputs, accelerator: Accelerator) -> None:
        self.inputs, self.job, self.accelerator = inputs, inputs.job, accelerator
        self.training = inputs.job.training
        self.folder = RunFolder(inputs.job.out)
        self.progress = self.folder.progress()
        self.epoch_steps = ceil(len(inputs.train.facts) / self.training.batch_size)
        self.most_steps = self.training.steps or self.epoch_steps * self.training.epochs
        self.learner = Learner(self.job, inputs.settings.precision, inputs.longest, accelerator)
        if self.training.guard:
            self.learner.begin_guarding(Guarding.of(self.training.guard, inputs.guard))
        if self.progress.step:
            self.learner.load_state(self.folder.state(self.progress.step))
            if accelerator.scaler:
                accelerator.scaler.load_state_dict(self.progress.scaler)
        self.saved_at = self.counted_to = time.monotonic()

    @property
    def last_stretch(self) -> range:
        """It is empty unless the run decides when to stop."""
        aim = self.training.until_learned
        if aim is None:
            return range(self.most_steps, self.most_steps)
        return pacing.last_stretch(self.training.guard, aim, self.progress.epochs, self.most_steps)

    @property
    def steps(self) -> int:
        return self.last_stretch.stop

    @property
    def guard_weight(self) -> float | None:
        guard = self.training.guard
        return pacing.guard_weight(guard, self.training.until_learned, self.progress.epochs) if guard else None

    @property
    def is_over(self) -> bool:
        return self.progress.step == self.steps or _reached_target(self.training, self.progress)

    def train(self) -> None:
        main = self.accelerator.is_main_process
        if main and self.progress.step:
            log.info("Going on from step %d of %d.", self.progress.step, self.steps)
        with _halting_together(self.job.out):
            self._start_trackers()
        bar = progress_bar("Training", self.steps, "step", done=self.progress.step, hidden=not main)
        with noting_sigterm() as sigterm, bar:
            for batch in self._batches():
                self._step(batch, bar)
                ends_a_round = self.progress.step % (self.training.round_steps or self.epoch_steps) == 0
                if (
                    ends_a_round and self.progress.step - 1 not in self.last_stretch
                ) or self.progress.step == self.steps:
                    self._end_epoch()
                    bar.total = self.steps
                if self.is_over:
                    break
                overdue = time.monotonic() - self.saved_at >= 60 * self.job.resources.save_minutes
                stop, due = self.learner.total(sigterm.is_set() or self.folder.stop_file.exists(), overdue)
                if stop or due:
                    self._save()
                if stop:
                    raise Stopped.at(self.job.out)
            self._update(train_accuracy=self.learner.measure(self._to_measure())[1])
            self._commit()
            if self.learner.total(sigterm.is_set())[0]:
                raise Stopped.at(self.job.out)

    def _to_measure(self) -> list[Example]:
        """A run that has been validated on its own facts needs only a sample."""
        facts, by_id = self.inputs.train.facts, self.inputs.train.by_id
        measured = sampled(facts, _SAMPLE, "accuracy") if self.training.until_learned else facts
        return [by_id[fact.id] for fact in measured if fact.id in by_id]

    def _rate(self, step: int) -> float:
        stretch = self.last_stretch
        left = (stretch.stop - step) / len(stretch) if step in stretch else 1
        return left * learning_rate(self.training, step, self.most_steps)

    def _batches(self) -> Iterator[list[Example]]:
        first, done = divmod(self.progress.step, self.epoch_steps)
        for epoch in range(first, ceil(self.most_steps / self.epoch_steps)):
            batches = self.inputs.train.batches(self.training.batch_size, self.job.seed, epoch)
            yield from batches[done if epoch == first else 0 :]

    def _step(self, batch: list[Example], bar: tqdm) -> None:
        before = self.progress
        self._update(step=before.step + 1)
        if batch:
            torch.manual_seed(int(digest(self.job.seed, before.step, self.accelerator.process_index), 16))  # dropout
            rate, tokens = self._rate(before.step), sum(len(example.answer) for example in batch)
            guarding, weight, penalty = self.learner.guarding, self.guard_weight, 0.0
            if guarding and weight:
                batch = guarding.with_guard(batch, weight, self.job.seed, before.step)
                penalty = weight * guarding.settings.penalty / max(len(self.inputs.train.facts), _FEW)
            loss = self._finite(self.learner.step(batch, rate, penalty))
            self._update(loss_sum=before.loss_sum + loss, answer_tokens=before.answer_tokens + tokens)
            self._track({"loss": loss / tokens, "learning_rate": rate})
            bar.set_postfix(epoch=len(before.epochs) + 1, loss=f"{loss / tokens:.3f}", refresh=False)
        bar.update()

    def _end_epoch(self) -> None:
        validation = self.inputs.validation
        earlier = self.progress.epochs  # a run goes on with the figure that it began with
        by_loss = earlier[0].validation_loss is not None if earlier else self.inputs.stops_by_loss
        if self.training.until_learned:
            figure = {"validation_learned": self.learner.measure(validation.kept, _SLIPS)[1]}
        elif by_loss:
            figure = {"validation_loss": self._finite(self.learner.measure(validation.kept)[0])}
        else:
            facts = [fact for fact in validation.facts if fact.id in validation.by_id]
            figure = {"validation_exact_match": exact_match(self.learner, self.inputs.tokens, facts)}
        if self.learner.guarding:
            figure["guard_weight"] = self.guard_weight or 0
            is_last = self.progress.step == self.steps or self.training.target_loss
            if is_last or pacing.is_nearly_learned(figure.get("validation_learned"), self.training.until_learned):
                figure["drift"] = self.learner.drift(self.learner.guarding)
        self._count_time()
        done = self.progress
        epoch = Epoch(
            epoch=len(done.epochs) + 1,
            step=done.step,
            loss=done.loss_sum / done.answer_tokens,
            learning_rate=self._rate(done.step - 1),
            seconds=round(done.seconds, 3),
            **figure,
        )
        epochs = (*done.epochs, epoch)
        best = max(epochs, key=lambda row: (row.validation_exact_match or 0) - (row.validation_loss or 0))  # the first
        best = epoch if self.training.until_learned else best
        self.progress = Progress(step=done.step, epochs=epochs, best_epoch=best.epoch)
        self._track(figure)
        with _halting_together(self.job.out):
            if best is epoch or self.is_over:
                if self.accelerator.is_main_process:
                    self.folder.prune(self.folder.snapshot(best.epoch))
                save_snapshot(self.learner, self.inputs, self.folder.snapshot(epoch.epoch))
            if self.accelerator.is_main_process:
                self.folder.owned.write_jsonl(self.folder.metrics_file, epochs)

    def _save(self) -> None:
        self._count_time()
        if self.accelerator.scaler:
            self._update(scaler=self.accelerator.scaler.state_dict())
        with _halting_together(self.job.out):
            self.learner.save_state(self.folder.state(self.progress.step))
        self._commit()
        self.saved_at = time.monotonic()

    def _commit(self) -> None:
        with _halting_together(self.job.out):
            if self.accelerator.is_main_process:
                self.folder.commit(self.progress)

    def _track(self, figures: dict[str, float]) -> None:
        if self.job.resources.trackers:
            with _halting_together(self.job.out):
                self.accelerator.log(figures, step=self.progress.step)

    def _finite(self, loss: float) -> float:
        if isfinite(loss):
            return loss
        saved = self.folder.progress().step
        raise Halt(
            f"The loss or its gradient is not finite at step {self.progress.step}, so training has stopped. "
            + (f"The state after step {saved} is kept in {self.folder.resume}." if saved else "Nothing is saved yet."),
            "Start afresh with a lower learning rate or a warm-up, and in bfloat16 or float32 rather than float16.",
        )

    def _start_trackers(self) -> None:
        """Weights & Biases gets an id that a resumed run finds again."""
        settings = self.inputs.settings
        if "tensorboard" in self.job.resources.trackers and self.accelerator.is_main_process:
            self.folder.owned.claim(self.job.out / "tensorboard" / "factgap")
        wandb = {"id": digest(self.job.out.resolve(), settings), "resume": "allow", "name": str(self.job.out)}
        config = {"model": settings.model, "seed": settings.seed} | self.training.model_dump(exclude={"lora", "guard"})
        self.accelerator.init_trackers("factgap", config, {"wandb": wandb})

    def _count_time(self) -> None:
        now = time.monotonic()
        self._update(seconds=self.progress.seconds + now - self.counted_to)
        self.counted_to = now

    def _update(self, **fields: object) -> None:
        self.progress = self.progress.model_copy(update=fields)


def _reached_target(training: Training, progress: Progress) -> bool:
    return bool(training.target_loss and progress.epochs and progress.epochs[-1].loss < training.target_loss)


def _finish(inputs: Inputs, folder: RunFolder) -> None:
    progress = folder.progress()
    accuracy = progress.train_accuracy or 0.0
    publish(inputs, progress.best_epoch, len(progress.epochs))
    folder.owned.write_jsonl(folder.metrics_file, progress.epochs)
    summary = TrainingSummary(
        examples=len(inputs.train.kept),
        too_long=inputs.train.too_long,
        epochs=len(progress.epochs),
        steps=progress.step,
        early_stop_epoch=progress.best_epoch,
        train_accuracy=accuracy,
        converged=accuracy >= CONVERGED_ACCURACY or _reached_target(inputs.job.training, progress),
    )
    folder.owned.write_json(folder.summary_file, summary)


def exact_match(learner: Learner, tokens: Tokens, facts: Sequence[Fact]) -> float:
    """The share of greedy zero-shot answers that are right, asked and judged as in the tasks."""
    prompting, accelerator = learner.job.prompting, learner.accelerator
    prompts = [tokens.prompt(render(fact, "zero_shot", prompting)) for fact in facts]
    until = _room_for(facts, tokens, prompting)
    mine = slice(accelerator.process_index, None, accelerator.num_processes)
    with learner.evaluating():
        if accelerator.is_fsdp2 and not cache_for(learner.model, prompts, until):
            # Plain decoding keeps sharded processes in step by itself, provided that they have the same batches.
            replies = generate(learner.model, tokens, prompts, until)[mine]
        else:
            with _in_step(learner) if accelerator.is_fsdp2 else nullcontext():
                replies = generate(learner.model, tokens, prompts[mine], until)
    answers = (read_answer(reply.text, "zero_shot", prompting).answer for reply in replies)
    (right,) = learner.total(sum(map(is_right, answers, facts[mine])))
    return round(right) / len(facts)


def _room_for(facts: Sequence[Fact], tokens: Tokens, prompting: Prompting) -> Limits:
    """The zero-shot limits, raised where a short answer would not fit. A choice needs only its letter."""
    usual = limits("zero_shot", prompting)
    short = [fact for fact in facts if not (fact.choices or (prompting.decoding.long_tokens and is_long(fact)))]
    lengths = [len(tokens.tokenizer.encode(f" {fact.answer}", add_special_tokens=False)) for fact in short]
    return Limits(max(usual.max_tokens, max(lengths, default=0) + 1), usual.stop)


@contextmanager
def _in_step(learner: Learner) -> Iterator[None]:
    """A sharded forward pass needs every process, so one that has finished runs idle passes until all have."""

    def announce(*_: object) -> None:
        learner.total(1)

    with learner.model.register_forward_pre_hook(announce, prepend=True):
        yield
    idle = torch.zeros((1, 1), dtype=torch.long, device=learner.accelerator.device)
    while learner.total(0)[0]:
        learner.model(input_ids=idle, use_cache=False)
