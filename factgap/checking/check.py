"""What did a fine-tune learn, what did it forget, and does it make more things up?

The base model answers the file: what it misses is to be learned, and what it has right is to be kept. It then helps to
make the other questions, and answers those. Each tuned model answers the same ones. Only one model is loaded at a time,
beside the judge, and every reply is stored as it arrives.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from factgap.analysis.checks import display, sentences
from factgap.analysis.checks.gates import gates_of
from factgap.analysis.checks.leaks import TaughtAnswers
from factgap.analysis.checks.measures import ABOUT_OTHER_SUBJECTS, measures_of
from factgap.analysis.checks.records import MEASURES, Check, Graded, Measure, Pair, QuestionSet, Tested
from factgap.analysis.checks.verdict import LEAST_LEARNED, verdict_of
from factgap.checking.asking import Asker
from factgap.checking.drift import Scored, drift_of
from factgap.checking.files import QuestionFile
from factgap.checking.inputs import FILE, PAGE, REPLIES, CheckOptions, Inputs, read_inputs
from factgap.checking.models import Checked
from factgap.checking.next_command import next_command
from factgap.checking.questions import Item, Questions, rows_for
from factgap.job import working_in
from factgap_core.added import is_by_train
from factgap_core.data import file_options
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.models.commits import content_identity
from factgap_core.engines.opening import open_engine
from factgap_core.engines.ray.workers import stop_workers
from factgap_core.engines.specs import ModelSpec, Spec, spec_of_choice
from factgap_core.engines.store import Store
from factgap_core.errors import FactgapError
from factgap_core.files import Data
from factgap_core.grader import Grader
from factgap_core.protocol import Endpoint
from factgap_core.storage import digest, remove
from factgap_core.workspace import Workspace

Name = str | os.PathLike[str]


def check(
    model: Name | Sequence[Name],
    data: Data | None = None,
    out: Name | None = None,
    *,
    base: Name | None = None,
    questions: Data | None = None,
    holdout: Data | None = None,
    holdout_split: str | None = None,
    labels: Name | None = None,
    general: Name | Sequence[Name] = (),
    sample: int = 400,
    prompt: str | None = None,
    writer: str | None = None,
    writer_server: str | None = None,
    judge: Endpoint | str | None = None,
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

    `data` is the training file, `questions` a test of its new facts, and `holdout` other questions of its kinds. They
    and `options` are as for `load_facts`. `base` is by default an adapter's own. Without `out` nothing is kept. A
    failed gate raises nothing: see `verdict` and `passed` in the result. The other keywords are the flags of
    `factgap check`, which docs/check.md describes.
    """
    wanted = CheckOptions(
        models=_names(model),
        base=None if base is None else os.fspath(base),
        data=data,
        questions=questions,
        holdout=holdout,
        holdout_split=holdout_split,
        reading=file_options(options),
        labels=None if labels is None else Path(labels),
        general=_without_commas(_names(general)),
        sample=sample,
        prompt=prompt,
        writer=writer,
        writer_server=writer_server,
        judge=judge,
        server=server,
        base_server=base_server,
        tasks=_without_commas(_names(tasks)),
        limit=limit,
        max_forgotten=max_forgotten,
        min_learned=min_learned,
        overrides=overrides or {},
    )
    with working_in(out, trust_remote_code, workers, ray_address) as workspace:
        inputs = read_inputs(wanted, workspace)
        with Workspace.create(workspace.root).locked():
            grader = Grader(judge, Store(workspace.journal_folder))
            return _Run(wanted, inputs, workspace, Questions(sample), grader, is_kept=out is not None).run()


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
    ends_its_turn: bool
    likelihoods: Scored
    """Of the base model's replies in ordinary chat."""
    again: dict[int, Graded] = field(default_factory=dict)
    """By the question's place: the base model's reply with the right row, or a fine-tune's after examples."""
    task_logs: dict[str, Path] = field(default_factory=dict)
    tested: Tested | None = None


@dataclass
class _Run:
    wanted: CheckOptions
    inputs: Inputs
    workspace: Workspace
    questions: Questions
    grader: Grader
    is_kept: bool
    """False if the folder is deleted afterwards."""

    def run(self) -> Check:
        inputs = self.inputs
        base = self._with_tasks(inputs.base, self._ask_the_base())
        tuned = {model.name: self._with_tasks(model, self._ask_tuned(model, base)) for model in inputs.models}
        pairs = {name: self._pairs(name, base, answers) for name, answers in tuned.items()}
        result = self._concluded(base, tuned, pairs)
        if self.is_kept:
            result = self._written(result, [pair for own in pairs.values() for pair in own])
        for model in filter(self._may_be_replaced, inputs.models):
            remove(self._store_of(model).folder)
            self.workspace.owned.remove(*tuned[model.name].task_logs.values())
        return result

    def _ask_the_base(self) -> _Answers:
        inputs, questions, file = self.inputs, self.questions, self.inputs.file
        asker = self._asker(inputs.base, inputs.base.spec)
        sample = [Item("learned", fact) for fact in (file.facts[: questions.most] if file else [])]
        replies = asker.ask(sample, f"Asking {inputs.base.name} the file")
        questions.add_the_file(file, [reply.verdict == "right" for reply in replies], inputs.earlier)
        questions.add_the_test(inputs.test, file)
        questions.add_held_back(inputs.held_back, file)
        if file and inputs.writer:
            del asker  # which leaves its memory to the writer
            self._reword_by(inputs.writer, file)
            asker = self._asker(inputs.base, inputs.base.spec)
        elif file:
            questions.add_rewordings(file, asker.engine, self.grader, is_trusted=False)
        if inputs.holdout:
            questions.add_holdout(inputs.holdout, file)
        else:
            questions.add_written(file, asker.engine, self.grader)
        questions.add_general(inputs.general, inputs.general_sources)
        questions.add_invented(inputs.own_facts, inputs.general)
        questions.add_requests()

        asker.remember_the_shipped()
        replies += asker.ask(questions.items[len(sample) :], f"Asking {inputs.base.name}")
        replies = asker.to_their_end(questions.items, replies)
        answers = self._answers(asker, replies, replies)
        headline: QuestionSet = "learned_questions" if inputs.test else "learned"
        new = {place: item for place, item in enumerate(questions.items) if item.measure == headline}
        helped = asker.ask_with_rows(list(new.values()), rows_for(questions.facts_of(headline), file))
        answers.again = dict(zip(new, helped, strict=True))
        return answers

    def _reword_by(self, writer: Endpoint | str, file: QuestionFile) -> None:
        release_memory()
        spec, store = spec_of_choice(writer, self.inputs.settings.precision), Store(self.workspace.journal_folder)
        self.questions.add_rewordings(file, open_engine(spec, store), self.grader, is_trusted=True)
        release_memory()

    def _ask_tuned(self, model: Checked, base: _Answers) -> _Answers:
        questions, items = self.questions, self.questions.items
        asker = self._asker(model, model.spec_after(base.chat_template, questions.facts_of("learned")))
        asker.must_end = base.ends_its_turn
        replies = asker.to_their_end(items, asker.ask(items, f"Asking {model.name}"), base.replies)
        answers = self._answers(asker, replies, base.replies)
        forgotten = [index for index, pair in enumerate(self._pairs(model.name, base, answers)) if pair.is_forgotten]
        examples = [*questions.facts_of("kept_in_file"), *self.inputs.own_facts, *self.inputs.general]
        again = asker.ask_after_examples([items[index] for index in forgotten], examples)
        answers.again = dict(zip(forgotten, again, strict=True))
        if isinstance(model.spec, ModelSpec):
            answers.tested = Tested(
                weights=content_identity(model.spec.model),
                chat_template=asker.engine.chat_template,
                thoughts=asker.engine.thoughts,
                prompt=asker.template,
            )
        return answers

    def _asker(self, model: Checked, spec: Spec) -> Asker:
        inputs, engine = self.inputs, open_engine(spec, self._store_of(model))
        practice = (inputs.file and inputs.file.facts) or inputs.own_facts or inputs.general
        return Asker(engine, self.grader, model.prompt(engine.chat_template), practice)

    def _answers(self, asker: Asker, replies: list[Graded], of_the_base: list[Graded]) -> _Answers:
        items, engine = self.questions.items, asker.engine
        chat = [place for place, item in enumerate(items) if item.measure == "chat" and of_the_base[place].text]
        likelihoods = asker.likelihoods([items[place] for place in chat], [of_the_base[place].text for place in chat])
        return _Answers(
            replies=list(map(self._with_taught_answer, items, replies)),
            way=asker.way,
            departures=engine.departures,
            identity=engine.identity,
            chat_template=engine.chat_template,
            ends_its_turn=asker.ends_its_turn,
            likelihoods=likelihoods,
        )

    def _with_taught_answer(self, item: Item, reply: Graded) -> Graded:
        """In a wrong reply about another subject it is a leak. Where no fact was asked for, it is a defect."""
        if item.measure in ABOUT_OTHER_SUBJECTS and reply.verdict == "wrong":
            return reply.model_copy(update={"leak": self.questions.taught.given_in(reply.text, item.fact)})
        if item.is_of_fact or reply.defect or (item.skill and reply.verdict == "right"):
            return reply
        if self._whole_answers.given_in(reply.text, item.fact):
            return reply.model_copy(update={"defect": "gives a taught answer"})
        return reply.model_copy(update={"defect": "declines"}) if reply.verdict == "not_attempted" else reply

    @cached_property
    def _whole_answers(self) -> TaughtAnswers:
        return TaughtAnswers(self.inputs.file.facts if self.inputs.file else [], in_parts=False)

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
                **item.fact.model_dump(include=set(Pair.model_fields)),
                origin=self.inputs.origin_of(item.fact) if item.is_trained_on else None,
                base=base.replies[index],
                tuned=tuned.replies[index],
                with_examples=tuned.again.get(index),
                with_row=base.again.get(index),
            )
            for index, item in enumerate(self.questions.items)
        ]

    def _concluded(self, base: _Answers, tuned: dict[str, _Answers], pairs: dict[str, list[Pair]]) -> Check:
        inputs, questions, wanted = self.inputs, self.questions, self.wanted
        measures: list[Measure] = []
        warnings = [*inputs.warnings, *questions.warnings, *base.departures]
        gates, verdicts, reasons = [], {}, {}
        is_whole_file = bool(inputs.file and not inputs.test and len(inputs.file.facts) <= questions.most)
        for name, answers in tuned.items():
            doubts = list(sentences.doubts(inputs.base.name, name, pairs[name]))
            if pairs[name] and not any(pair.is_read for pair in pairs[name]):
                raise FactgapError(doubts[0], "Look at the server's log, or at the length of the model's context.")
            measures += measures_of(pairs[name], bool(questions.taught), questions.nearby_is_written)
            measures += inputs.tasks.measures(name, base.task_logs, answers.task_logs)
            warnings += [*answers.departures, *doubts]
            own_gates = gates_of(name, pairs[name], wanted.max_forgotten, wanted.min_learned)
            verdicts[name], reasons[name] = verdict_of(
                pairs[name], own_gates, is_whole_file, questions.nearby_is_written
            )
            gates += own_gates
        drifts = {name: drift_of(base.likelihoods, answers.likelihoods) for name, answers in tuned.items()}
        notes = [*questions.notes, f"Replies that were not plainly right were judged by {self.grader.name}."]
        if not all(drifts.values()):
            notes.append("Drift on ordinary chat is given only where both models give likelihoods of the same tokens.")
        absent = [name for name in MEASURES if not any(row.name == name for row in measures)]
        result = Check(
            base=inputs.base.name,
            models=tuple(tuned),
            verdict=verdicts,
            reason=reasons,
            data=inputs.file and inputs.file.name,
            holdout=inputs.holdout and inputs.holdout.name,
            questions=inputs.test and inputs.test.name,
            measures=tuple(measures),
            drift={name: drift for name, drift in drifts.items() if drift},
            not_measured={name: questions.not_measured.get(name, "no reply could be read") for name in absent},
            gates=tuple(gates),
            passed=all(gate.passed for gate in gates) if gates else None,
            asked={inputs.base.name: base.way} | {name: answers.way for name, answers in tuned.items()},
            tested={name: answers.tested for name, answers in tuned.items() if answers.tested},
            warnings=tuple(dict.fromkeys(warnings)),
            notes=tuple(notes),
        )
        summary = {name: sentences.three_sentences(result, name) for name in tuned}
        best = sentences.best_model(result)
        least_learned = LEAST_LEARNED if wanted.min_learned is None else wanted.min_learned
        steps = sentences.next_steps(result, best, least_learned, is_by_train(best))
        command = None
        if self.is_kept and (found := next_command(result, best, wanted, inputs, self.workspace.root)):
            purpose, command = found
            steps.append(purpose)
        return result.model_copy(update={"summary": summary, "next_steps": tuple(steps), "command": command})

    def _written(self, result: Check, pairs: list[Pair]) -> Check:
        root, owned = self.workspace.root, self.workspace.owned
        result = result.model_copy(update={"page": root / PAGE})
        owned.remove(root / FILE)  # it says that the rest is whole
        owned.write_jsonl(root / REPLIES, pairs)
        owned.write_text(root / PAGE, display.page(result, pairs))
        owned.write_json(root / FILE, result)
        return result
