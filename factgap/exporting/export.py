"""The job: write the weights for one runtime, ask them in it, and put what was found on the card.

Merging and quantising round a small update, and converters misread a folder without a word. Only asking shows either.
"""

import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from factgap.analysis.checks.verdict import IN_WORDS, MOST_FALL
from factgap.checking.general import COMMON, general_facts
from factgap.exporting.card import card
from factgap.exporting.comparing import Comparison
from factgap.exporting.records import Exported, Target, Trial
from factgap.exporting.source import Source
from factgap.training.disk import writing_to
from factgap.training.export import conversion
from factgap.training.export.folder import check_empty, check_needs_no_code, filling, write_model
from factgap.training.export.hub import write_benchmark_results
from factgap.training.export.modelfile import modelfile
from factgap.training.export.prompt import ServedPrompt
from factgap.training.export.runtimes import LlamaCpp, Ollama, Runtime
from factgap.training.private import public_name, write_public_workspace
from factgap_core.data import load_facts
from factgap_core.engines.models.loading import load_config, load_tokenizer
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, sampled
from factgap_core.files import Data
from factgap_core.grader import Grader
from factgap_core.progress import log
from factgap_core.protocol import Endpoint
from factgap_core.storage import write_text
from factgap_core.workspace import Workspace

_PROGRAMS: dict[Target, conversion.Program] = {"ollama": "ollama", "gguf": "llama.cpp"}
_FULL = "f16"
_QUANTISED = ("q8_0", "q4_K_M")
"""Those that both Ollama and llama.cpp can make."""


def export(
    checkpoint: Path,
    out: Path,
    results: Sequence[Path] = (),
    with_questions: bool = False,
    *,
    to: Target = "transformers",
    quantize: Sequence[str] = (),
    check: Path | None = None,
    data: Data | None = None,
    reading: Mapping[str, Any] | None = None,
    sample: int = 50,
    max_lost: float = MOST_FALL,
    judge: Endpoint | str | None = None,
) -> Exported:
    """The arguments are the flags of `factgap export`. A failed test raises nothing: see `passed` in the result."""
    precisions = _precisions(to, quantize)
    converters = _converters(to, bool(quantize))
    source = Source.of(checkpoint, check, results)
    check_empty(out)
    check_needs_no_code(str(source.folder))
    prompt = ServedPrompt(load_tokenizer(str(source.folder)), source.way)
    taught = source.taught()[:sample] if data is None else sampled(load_facts(data, **reading or {}), sample, "export")
    job = _Job(source, prompt, out, to, precisions, converters, max_lost)

    with writing_to(out), filling(out.resolve()) as folder:
        log.info("Writing %s.", out)
        if converters:
            job.write_gguf(folder)
        else:
            job.write_safetensors(folder, with_questions)
        facts = job.questions(taught, sample)
        trials = job.trials(folder, Comparison(source.folder, facts, prompt, Grader(judge))) if facts else []
        exported = Exported(
            folder=out,
            to=to,
            is_gguf=bool(converters),
            verdict=source.check.verdict[source.checked_as] if source.check and source.checked_as else None,
            questions=("taught" if taught else "general") if facts else None,
            trials=tuple(trials),
            warnings=tuple(job.warnings(trials, bool(taught))),
            commands=tuple(job.commands(trials, data)),
        )
        write_text(folder / "README.md", card(source, exported))
        write_benchmark_results(folder, source.origin.scores)
    return exported


def _precisions(to: Target, quantize: Sequence[str]) -> list[str]:
    if quantize and to == "transformers":
        raise FactgapError("--quantize is for GGUF files.", "Add --to ollama or --to gguf.")
    known = {name.lower(): name for name in _QUANTISED}
    for name in quantize:
        if name.lower() not in known:
            raise FactgapError(f"--quantize does not know {name}.", f"Give {' or '.join(_QUANTISED)}.")
    return [_FULL, *(name for key, name in known.items() if key in map(str.lower, quantize))]


def _converters(to: Target, quantises: bool) -> list[conversion.Program]:
    """With none, the weights stay safetensors, which an Ollama elsewhere can import."""
    if to == "transformers":
        return []
    quantiser = "ollama" if to == "ollama" else "llama-quantize"
    if quantises and not shutil.which(quantiser):
        raise FactgapError(
            f"--quantize needs {quantiser}, which is not on PATH.", "Install it, or leave --quantize out."
        )
    converters = conversion.converters_for(_PROGRAMS[to])
    if to == "gguf" and not converters:
        raise FactgapError("--to gguf needs a converter: llama.cpp's, or Ollama's.", conversion.GET_THE_SCRIPT)
    return converters


def _weights(precision: str) -> str:
    return f"model-{precision}.gguf"


def _modelfile(precision: str) -> str:
    return "Modelfile" if precision == _FULL else f"Modelfile.{precision}"


@dataclass(frozen=True)
class _Job:
    source: Source
    prompt: ServedPrompt
    out: Path
    to: Target
    precisions: list[str]
    converters: list[conversion.Program]
    max_lost: float

    @property
    def has_runtime(self) -> bool:
        programs = {"ollama": "ollama", "gguf": "llama-server"}
        return self.to not in programs or shutil.which(programs[self.to]) is not None

    def write_safetensors(self, folder: Path, with_questions: bool) -> None:
        write_model(str(self.source.folder), self.prompt, folder)
        try:
            write_text(folder / _modelfile(_FULL), modelfile(".", self.prompt))
        except FactgapError as error:
            if self.to == "ollama":
                raise
            log.warning("The folder gets no Modelfile. %s", error.cause)
        if carried := Workspace.carried_by(self.source.folder):
            if self.source.origin.public_data or with_questions:
                write_public_workspace(carried, folder / carried.root.name)
            else:
                log.warning(
                    "The test questions come from your own file, and are left out. --with-questions keeps them."
                )

    def write_gguf(self, folder: Path) -> None:
        merged, full = folder.with_name("merged"), folder / _weights(_FULL)
        write_model(str(self.source.folder), self.prompt, merged, unpacked=True)
        conversion.convert(merged, full, self.converters, self.prompt, public_name(self.source.base_model or "model"))
        for precision in self.precisions:
            if precision != _FULL:
                log.info("Quantising it to %s.", precision)
                conversion.quantise(full, folder / _weights(precision), precision, _PROGRAMS[self.to], folder.parent)
            if self.to == "ollama":
                write_text(folder / _modelfile(precision), modelfile(f"./{_weights(precision)}", self.prompt))

    def questions(self, taught: list[Fact], sample: int) -> list[Fact]:
        """Where no taught ones are known, general ones still show a faulty conversion."""
        if not self.has_runtime:
            return []
        return taught or (general_facts([COMMON], [], [], lambda _: [])[0][:sample] if self.converters else [])

    def trials(self, folder: Path, comparison: Comparison) -> list[Trial]:
        if not self.converters:
            precision = str(load_config(str(folder)).dtype).removeprefix("torch.")
            size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
            replies = comparison.with_folder(folder)
            return [Trial(runtime=self.to, precision=precision, size=size, replies=replies, max_lost=self.max_lost)]
        trials = []
        for precision in self.precisions:
            with self._serving(folder, precision) as runtime:
                misread = [one for one in self.prompt.trials if not runtime.reads_as_trained(one, self.prompt)]
                trial = Trial(
                    runtime=runtime.name,
                    precision=precision,
                    size=(folder / _weights(precision)).stat().st_size,
                    misread=tuple(map(self.prompt.text, misread)),
                    replies=comparison.with_runtime(runtime, precision),
                    max_lost=self.max_lost,
                )
            trials.append(trial)
        return trials

    @contextmanager
    def _serving(self, folder: Path, precision: str) -> Iterator[Runtime]:
        if self.to == "gguf":
            with LlamaCpp.serving(folder / _weights(precision), folder.parent) as llama_cpp:
                yield llama_cpp
        else:
            with Ollama.started(folder.parent) as ollama:
                ollama.create(folder / _modelfile(precision))
                yield ollama

    def warnings(self, trials: Sequence[Trial], has_taught: bool) -> Iterator[str]:
        source, check = self.source, self.source.check
        if check and not source.checked_as:
            yield f"The check in {source.check_folder} is about other weights, so the card has no verdict."
        elif check and source.checked_as and (verdict := check.verdict[source.checked_as]) != "fit":
            yield f"The card has its check's verdict. {IN_WORDS[verdict]}: {check.reason[source.checked_as]}"
        if not self.has_runtime:
            yield f"{'Ollama' if self.to == 'ollama' else 'llama-server'} is not on PATH, so the export is untested."
            if not self.converters and conversion.pre_tokenizer_unknown_to_ollama(self.prompt):
                yield "Ollama's own import misreads this tokenizer. Export where Ollama is installed, which mends that."
        elif not has_taught:
            yield "No taught question was asked, so the export may have lost new facts. Give --check or --data."
        if trials and not trials[0].known:
            yield "The source has none of the questions right, so they show nothing of what the export keeps."
        if trials and not trials[0].passed and self.converters == ["ollama"]:
            yield f"Ollama's converter may be at fault. {conversion.GET_THE_SCRIPT}"
        if failed := [trial.precision for trial in trials if not trial.passed]:
            yield f"Do not use {' or '.join(failed)}. {self.out} is written, and its card says what failed."

    def commands(self, trials: Sequence[Trial], data: Data | None) -> Iterator[tuple[str, str]]:
        """For the smallest file that passed."""
        passed = [trial.precision for trial in trials if trial.passed] if trials else self.precisions
        if not passed:
            return
        name = re.sub(r"[^a-z0-9]+", "-", self.out.resolve().name.lower()).strip("-") or "model"
        if self.to == "ollama":
            create = shlex.join(["ollama", "create", name, "-f", str(self.out / _modelfile(passed[-1]))])
            yield "To add it to your Ollama, and talk to it:", f"{create} && ollama run {name}"
        elif self.to == "gguf":
            yield "To serve it:", shlex.join(["llama-server", "-m", str(self.out / _weights(passed[-1])), "-a", name])
        else:
            if trials:
                yield "To serve it:", shlex.join(["vllm", "serve", str(self.out)])
            yield "To score it for leaderboards:" if trials else "", self._leaderboard_command()
        if not self.has_runtime:
            yield "To test it, while it is served:", self._check_command(name, data)

    def _leaderboard_command(self) -> str:
        command = ["lm_eval", "--model", "hf", "--model_args", f"pretrained={self.out}", "--tasks", "leaderboard"]
        command += ["--batch_size", "8", "--output_path", f"{self.out}-results"]
        chats = self.source.way and self.source.way.chat_template
        return shlex.join([*command, "--apply_chat_template"] if chats else command)

    def _check_command(self, name: str, data: Data | None) -> str:
        """With the source as the base, what the export has lost counts as forgotten."""
        server = f"http://localhost:{11434 if self.to == 'ollama' else 8080}/v1"
        command = ["factgap", "check", "--model", name, "--server", server]
        command += ["--base", str(self.source.folder), "--base-server", "local"]
        for file in data if isinstance(data, list) else [data or (self.source.check and self.source.check.data)]:
            command += ["--data", str(file)] if file and Path(str(file)).exists() else []
        return shlex.join([*command, "--max-forgotten", f"{self.max_lost:g}", "--out", f"{self.out}-check"])
