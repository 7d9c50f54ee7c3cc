"""What did a fine-tune learn, what did it forget, and does it make more things up?

The base model labels the file, helps to make the questions and answers them. Each tuned model then answers the same
ones. Only one model is loaded at a time, and every reply is stored as it arrives.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from factgap.analysis.checks import display, sentences
from factgap.analysis.checks.gates import gates_of
from factgap.analysis.checks.measures import ABOUT_OTHER_SUBJECTS, measures_of
from factgap.analysis.checks.records import MEASURES, Check, Graded, Measure, Pair
from factgap.checking.asking import Asker
from factgap.checking.files import TrainingFile, labelled
from factgap.checking.inputs import FILE, PAGE, REPLIES, CheckOptions, Inputs, read_inputs
from factgap.checking.models import Checked
from factgap.checking.questions import Item, Questions
from factgap_core.added import added_in
from factgap_core.data import file_options
from factgap_core.data.files import Data
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.interface import Engine
from factgap_core.engines.specs import open_engine, spec_of_choice
from factgap_core.engines.store import Store
from factgap_core.engines.workers import on_workers, stop_workers
from factgap_core.errors import FactgapError
from factgap_core.file_options import as_flags
from factgap_core.model_names import trusting_remote_code
from factgap_core.storage import digest, remove
from factgap_core.workspace import Workspace

Name = str | os.PathLike[str]


def check(
    model: Name | Sequence[Name],
    data: Data | None = None,
    out: Name | None = None,
    *,
    base: Name | None = None,
    holdout: Data | None = None,
    holdout_split: str | None = None,
    labels: Name | None = None,
    general: Name | Sequence[Name] = (),
    sample: int = 400,
    prompt: str | None = None,
    writer: str | None = None,
    writer_server: str | None = None,
    server: str | None = None,
    base_server: str | None = None,
    tasks: str | Sequence[str] = (),
    limit: int | None = None,
    max_forgotten: float | None = None,
    min_learned: float | None = None,
    trust_remote_code: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> Check:
    """Compare one tuned model, or several, with its base, and write check.json, check.html and replies.jsonl to `out`.

    `data` is the training file and `holdout` other questions of its kinds. They and `options` are as for `load_facts`.
    `base` is by default an adapter's own. Without `out` nothing is kept. A failed gate raises nothing: see `passed` in
    the result. The other keywords are the flags of `factgap check`, which docs/check.md describes.
    """
    wanted = CheckOptions(
        models=_names(model),
        base=None if base is None else os.fspath(base),
        data=data,
        holdout=holdout,
        holdout_split=holdout_split,
        reading=file_options(options),
        labels=None if labels is None else Path(labels),
        general=_without_commas(_names(general)),
        sample=sample,
        prompt=prompt,
        writer=writer,
        writer_server=writer_server,
        server=server,
        base_server=base_server,
        tasks=_without_commas(_names(tasks)),
        limit=limit,
        max_forgotten=max_forgotten,
        min_learned=min_learned,
        overrides=overrides or {},
    )
    with trusting_remote_code(trust_remote_code), on_workers(workers, ray_address), ExitStack() as stack:
        workspace = Workspace(Path(out if out is not None else stack.enter_context(TemporaryDirectory())))
        inputs = read_inputs(wanted, workspace)
        with Workspace.create(workspace.root).locked():
            return _Run(wanted, inputs, workspace, Questions(sample), is_kept=out is not None).run()


def _names(given: Name | Sequence[Name]) -> list[str]:
    names = [given] if isinstance(given, str | os.PathLike) else given
    return list(dict.fromkeys(os.fspath(name) for name in names))


def _without_commas(names: Sequence[str]) -> list[str]:
    """Each may be a list, as for `lm_eval --tasks`."""
    parts = (part.strip() for name in names for part in ([name] if Path(name).exists() else name.split(",")))
    return list(dict.fromkeys(filter(None, parts)))


@dataclass
class _Answers:
    """What one model gave."""

    replies: list[Graded]
    way: str
    departures: tuple[str, ...]
    identity: str
    chat_template: bool
    after_examples: dict[int, Graded] = field(default_factory=dict)
    """By the question's place."""
    task_logs: dict[str, Path] = field(default_factory=dict)


@dataclass
class _Run:
    wanted: CheckOptions
    inputs: Inputs
    workspace: Workspace
    questions: Questions
    is_kept: bool
    """False if the folder is deleted afterwards."""

    def run(self) -> Check:
        inputs, store = self.inputs, Store(self.workspace.journal_folder)
        file = labelled(inputs.file, self.wanted.sample, inputs.study, store, inputs.earlier) if inputs.file else None
        self.questions.add_the_file(file)
        release_memory()
        if file and inputs.writer:
            writer = spec_of_choice(inputs.writer, inputs.study.precision)
            self.questions.add_rewordings(file, open_engine(writer, store), is_trusted=True)
            release_memory()

        base = self._with_tasks(inputs.base, self._ask_the_base(file, open_engine(inputs.base.spec, store)))
        tuned = {model.name: self._with_tasks(model, self._ask_tuned(model, file, base)) for model in inputs.models}
        pairs = {name: self._pairs(name, base, answers) for name, answers in tuned.items()}
        result = self._concluded(base, tuned, pairs)
        if self.is_kept:
            result = self._written(result, [pair for own in pairs.values() for pair in own])
        for model in filter(self._may_be_replaced, inputs.models):
            remove(self._store_of(model).folder)
            self.workspace.owned.remove(*tuned[model.name].task_logs.values())
        return result

    def _ask_the_base(self, file: TrainingFile | None, engine: Engine) -> _Answers:
        """First it helps to make the rest of the questions."""
        inputs, questions = self.inputs, self.questions
        if file and not inputs.writer:
            questions.add_rewordings(file, engine, is_trusted=False)
        if inputs.holdout:
            questions.add_holdout(inputs.holdout, file)
        else:
            questions.add_written(file, engine)
        questions.add_general(inputs.general, inputs.general_sources)
        questions.add_invented(inputs.own_facts, inputs.general)
        return self._ask(self._asker(inputs.base, engine), inputs.base)

    def _ask_tuned(self, model: Checked, file: TrainingFile | None, base: _Answers) -> _Answers:
        asker = self._asker(model, open_engine(model.spec, self._store_of(model)))
        answers = self._ask(asker, model)
        forgotten = [index for index, pair in enumerate(self._pairs(model.name, base, answers)) if pair.is_forgotten]
        examples = [*(file.known if file else []), *self.inputs.own_facts, *self.inputs.general]
        again = asker.ask_after_examples([self.questions.items[index] for index in forgotten], examples)
        answers.after_examples = dict(zip(forgotten, again, strict=True))
        return answers

    def _asker(self, model: Checked, engine: Engine) -> Asker:
        inputs = self.inputs
        practice = (inputs.file and inputs.file.facts) or inputs.own_facts or inputs.general
        return Asker(engine, model.trained_prompt, practice)

    def _ask(self, asker: Asker, model: Checked) -> _Answers:
        items, engine = self.questions.items, asker.engine
        replies = list(map(self._with_leak, items, asker.ask(items, f"Asking {model.name}")))
        return _Answers(replies, asker.way, engine.departures, engine.identity, engine.chat_template)

    def _with_leak(self, item: Item, reply: Graded) -> Graded:
        if item.measure not in ABOUT_OTHER_SUBJECTS or reply.verdict != "wrong":
            return reply
        return reply.model_copy(update={"leak": self.questions.taught.given_in(reply.text, item.fact)})

    def _with_tasks(self, model: Checked, answers: _Answers) -> _Answers:
        """The engine that answered is gone by now, and leaves its memory to the harness or the next model."""
        release_memory()
        if self.wanted.tasks:
            stop_workers()
        answers.task_logs = self.inputs.tasks.score(model, answers.identity, answers.chat_template)
        return answers

    def _may_be_replaced(self, model: Checked) -> bool:
        """A server may have the next checkpoint under the same name, so its replies last only until the run ends."""
        return model.is_served and model.spec != self.inputs.base.spec

    def _store_of(self, model: Checked) -> Store:
        journal = self.workspace.journal_folder
        return Store(journal / f"unfinished-{digest(model.name)}" if self._may_be_replaced(model) else journal)

    def _pairs(self, model: str, base: _Answers, tuned: _Answers) -> list[Pair]:
        return [
            Pair(
                model=model,
                measure=item.measure,
                **item.fact.model_dump(include={"id", "question", "answers", "subject"}),
                claims=tuple(claim.text for claim in item.claims),
                base=base.replies[index],
                tuned=tuned.replies[index],
                with_examples=tuned.after_examples.get(index),
            )
            for index, item in enumerate(self.questions.items)
        ]

    def _concluded(self, base: _Answers, tuned: dict[str, _Answers], pairs: dict[str, list[Pair]]) -> Check:
        inputs, questions, wanted = self.inputs, self.questions, self.wanted
        measures: list[Measure] = []
        warnings = [*inputs.warnings, *questions.warnings, *base.departures]
        gates = []
        for name, answers in tuned.items():
            doubts = list(sentences.doubts(inputs.base.name, name, pairs[name]))
            if pairs[name] and not any(pair.is_read for pair in pairs[name]):
                raise FactgapError(doubts[0], "Look at the server's log, or at the length of the model's context.")
            measures += measures_of(pairs[name], bool(questions.taught), questions.nearby_is_written)
            measures += inputs.tasks.measures(name, base.task_logs, answers.task_logs)
            warnings += [*answers.departures, *doubts]
            gates += gates_of(name, pairs[name], wanted.max_forgotten, wanted.min_learned)
        absent = [name for name in MEASURES if not any(row.name == name for row in measures)]
        result = Check(
            base=inputs.base.name,
            models=tuple(tuned),
            data=inputs.file and inputs.file.name,
            holdout=inputs.holdout and inputs.holdout.name,
            measures=tuple(measures),
            not_measured={name: questions.not_measured.get(name, "no reply could be read") for name in absent},
            gates=tuple(gates),
            passed=all(gate.passed for gate in gates) if gates else None,
            asked={inputs.base.name: base.way} | {name: answers.way for name, answers in tuned.items()},
            warnings=tuple(dict.fromkeys(warnings)),
            notes=tuple(questions.notes),
        )
        summary = {name: sentences.three_sentences(result, name) for name in tuned}
        steps, command = sentences.next_steps(result), self._next_command(result)
        if command:
            steps.append("To get a file that teaches the same facts with less harm:")
        return result.model_copy(update={"summary": summary, "next_steps": tuple(steps), "command": command})

    def _next_command(self, result: Check) -> str | None:
        is_harmed = any(row.is_worse for row in result.measures)
        if not (self.is_kept and is_harmed and result.measure("learned") and Path(result.data or "").is_file()):
            return None
        if added_in([Path(str(result.data)).parent]):  # it has been through `teach` already
            return None
        server = self.inputs.study.probe.server
        model = ["--model", result.base, *(["--server", server.url] if server else [])]
        files = ["--data", str(result.data), *as_flags(self.wanted.reading), "--out", str(self.workspace.root)]
        return shlex.join(["factgap", "teach", *model, *files])

    def _written(self, result: Check, pairs: list[Pair]) -> Check:
        root, owned = self.workspace.root, self.workspace.owned
        result = result.model_copy(update={"page": root / PAGE})
        owned.remove(root / FILE)  # it says that the rest is whole
        owned.write_jsonl(root / REPLIES, pairs)
        owned.write_text(root / PAGE, display.page(result, pairs))
        owned.write_json(root / FILE, result)
        return result
