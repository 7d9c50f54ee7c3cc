"""The classes behind the YAML files. They fit the harness's calls to factgap's own prompts and judgements."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stderr
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from io import StringIO
from typing import Any

import datasets
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from factgap_core.errors import FactgapError
from factgap_core.facts import LETTERS, Fact
from factgap_core.progress import log
from factgap_core.prompts import Prompt, is_long, limits, long_limits, read_answer, render
from factscore_ext.biographies import check_evidence, score_biographies
from factscore_ext.settings import FactScoreSettings
from factscore_ext.support import loaded_scorer, support
from lm_eval_tasks.catalogue import Spec
from lm_eval_tasks.documents import Documents, Options
from lm_eval_tasks.metrics import answer_metrics, biography_metrics, long_answer_metrics, with_factuality
from lm_eval_tasks.scored_model import ScoredModel

Doc = dict[str, Any]
_SECRET = re.compile(r"key|secret|password|auth|header|(^|_)(hf_|access_)token$|^token$", re.IGNORECASE)


class FactTask(ConfigurableTask):
    """Questions with short answers, and those of a user's file with long ones, which are scored by their claims."""

    def __init__(self, config: dict[str, Any]) -> None:
        metadata = config["metadata"]
        self.spec, self.options = Spec.of(metadata), Options.read(metadata)
        self.scored_model = ScoredModel(metadata)
        self.documents = Documents.find(self.spec, self.options, self.scored_model.folder)
        self.prompting = self.documents.reference.split.prompting
        self._facts = {fact.id: fact for fact in self.documents.facts}
        self._long = {id_ for id_, fact in self._facts.items() if self.prompting.decoding.long_tokens and is_long(fact)}
        self._metrics: dict[str, dict[str, float]] = {}
        self._shots = len(self.documents.demonstrations(self.documents.facts[0]))
        config = {key: value for key, value in config.items() if key != "class"}
        config["generation_kwargs"] = self._generation()
        config["process_results"] = lambda doc, results: self._metrics[doc["id"]]
        config["num_fewshot"] = self._shots  # where that is 0, the harness ignores --num_fewshot and says so
        config["metadata"] = {k: v for k, v in metadata.items() if not _SECRET.search(k)} | self._provenance()
        super().__init__(config=config)

    def _generation(self) -> dict[str, Any]:
        ending = limits(self.spec.style, self.prompting, anywhere=self.spec.is_toy)
        return {
            "until": list(ending.stop),
            "max_gen_toks": ending.max_tokens,
            "do_sample": False,
            "temperature": 0.0,
            "repetition_penalty": 1.0,
        }

    def _provenance(self) -> dict[str, Any]:
        """What reaches the results file, so that a score can be told from one on another split."""
        reference = self.documents.reference
        facts = {"reference_model": reference.split.reference_model, "split_from": reference.origin}
        shown = self.options.model_dump(include={"demo_source", "demo_set"}) if self._shots else {}
        return facts | shown | {"pool": self.options.pool, "caveat": self.documents.caveat}

    def download(self, *args: object, **kwargs: object) -> None:
        fields = {"id", "question", "answers", "relation", "subject", "choices"}
        rows = [
            f.model_dump(mode="json", include=fields) | {"label": self.documents.label(f)} for f in self._facts.values()
        ]
        self.dataset = datasets.DatasetDict(test=datasets.Dataset.from_list(rows))

    def fewshot_docs(self) -> None:
        """None for the harness to sample: the demonstrations are frozen."""

    def doc_to_text(self, doc: Doc, *_: object) -> str:
        return self._prompt(doc, 0).text()

    def doc_to_target(self, doc: Doc, *_: object) -> str:
        return doc["answers"][0]

    def _prompt(self, doc: Doc, shots: int) -> Prompt:
        fact = self._facts[doc["id"]]
        return render(fact, self.spec.style, self.prompting, self.documents.demonstrations(fact)[self._shots - shots :])

    def build_all_requests(self, **settings: Any) -> None:
        """Says which split this is, and checks the run's settings and the prompts' length."""
        name, reference = self.config.task, self.documents.reference
        say(f"{name}: reference model {reference.split.reference_model}, from {reference.origin}")
        for warning in self._warnings(settings):
            log.warning("%s: %s", name, warning)
        self.config.num_fewshot = min(self.config.num_fewshot, self._shots)
        with redirect_stderr(StringIO()):  # a progress bar for work that takes no time
            super().build_all_requests(**settings | {"cache_requests": False})
        generations = [instance for instance in self.instances if instance.request_type == "generate_until"]
        for limit in set(map(_limit, generations)):
            prompts = [(one.doc["question"], one.args[0]) for one in generations if _limit(one) == limit]
            self.scored_model.check_context(name, prompts, limit)

    def _warnings(self, settings: dict[str, Any]) -> list[str]:
        reference = self.documents.reference
        trained = self.scored_model.trained_on or (reference.split if reference.workspace else None)
        warnings = [self.documents.caveat] if self.documents.caveat else []
        if trained and trained.family == "mmlu_qa" and self.spec.questions == "mmlu_ood":
            warnings.append("this checkpoint was trained on MMLU's test split, from which these questions come.")
        if trained and trained.prompting.chat_template != settings.get("apply_chat_template", False):
            use, remedy = ("uses", "Add") if trained.prompting.chat_template else ("does not use", "Leave out")
            warnings.append(f"training {use} the chat template, and this run differs. {remedy} --apply_chat_template.")
        if self.config.num_fewshot > self._shots:
            warnings.append(f"the split has frozen {self._shots} demonstrations, so --num_fewshot cannot show more.")
        if settings.get("cache_requests"):
            warnings.append("--cache_requests is ignored, since it would keep old prompts after the split changes.")
        if any(argument.partition("=")[0] in ("--use_cache", "-c") for argument in sys.argv[1:]):
            warnings.append("--use_cache does not tell models apart. Give each checkpoint a cache of its own.")
        return warnings

    def fewshot_context(
        self,
        doc: Doc,
        num_fewshot: int,
        system_instruction: str | None = None,
        apply_chat_template: bool = False,
        fewshot_as_multiturn: bool = False,
        chat_template: Callable[..., str] | None = None,
        gen_prefix: str | None = None,
    ) -> str:
        prompt = self._prompt(doc, num_fewshot)
        prompt = replace(prompt, system=system_instruction or prompt.system)
        if not (apply_chat_template and chat_template):
            return prompt.text()
        return self.scored_model.through_chat_template(
            prompt if fewshot_as_multiturn else prompt.as_one_turn(), chat_template
        )

    def construct_requests(self, doc: Doc, ctx: str, **settings: Any) -> list[Instance]:
        generation = deepcopy(self.config.generation_kwargs)
        if doc["id"] in self._long:
            ending = long_limits(self.spec.style, self.prompting)
            generation |= {"until": list(ending.stop), "max_gen_toks": ending.max_tokens}
        arguments = [("generate_until", (ctx, generation))]
        if self.spec.style != "cot":
            space = "" if settings["apply_chat_template"] else " "
            arguments += [("loglikelihood", (ctx, space + letter)) for letter in LETTERS[: len(doc["choices"])]]
        return [
            Instance(request_type=kind, doc=doc, arguments=given, idx=index, metadata=settings["metadata"])
            for index, (kind, given) in enumerate(arguments)
        ]

    def apply_filters(self) -> None:
        """Judge all replies at once. The logs get each raw reply in `resps`, and its answer in `filtered_resps`."""
        by_fact: dict[str, list[Instance]] = defaultdict(list)
        for instance in self.instances:
            if None in instance.resps:
                raise FactgapError(
                    f"{self.config.task}: the back end gave no reply to {instance.doc['question']!r}.",
                    "That is not a wrong answer. Look at the back end's log, and run again.",
                )
            instance.filtered_resps["none"] = instance.resps[0]
            by_fact[instance.doc["id"]].append(instance)
        requests = list(by_fact.values())
        metrics = self._judge([self._facts[id_] for id_ in by_fact], requests)
        for id_, (generation, *_), row in zip(by_fact, requests, metrics, strict=True):
            cut_off = self.scored_model.share_cut_off(generation.resps[: self.config.repeats], _limit(generation))
            self._metrics[id_] = row if cut_off is None else row | {"cut_off": cut_off}

    def _judge(self, facts: list[Fact], requests: list[list[Instance]]) -> list[dict[str, float]]:
        rows, readings = {}, {}
        for fact, (generation, *letters) in zip(facts, requests, strict=True):
            reading = readings[fact.id] = read_answer(generation.resps[0], self.spec.style, self.prompting)
            generation.filtered_resps["none"] = reading.answer
            rows[fact.id] = answer_metrics(fact, reading, [letter.resps[0][0] for letter in letters])
        if long := [fact for fact in facts if fact.id in self._long]:
            replies, tokens = (
                [[readings[f.id].answer] for f in long],
                long_limits("zero_shot", self.prompting).max_tokens,
            )
            for fact, found in zip(long, support(long, replies, loaded_scorer(self._factscore), tokens), strict=True):
                rows[fact.id] = long_answer_metrics(readings[fact.id], found)
        return [with_factuality(row) if self._long else row for row in rows.values()]

    @cached_property
    def _factscore(self) -> FactScoreSettings:
        return self.options.factscore or FactScoreSettings(**self.documents.reference.split.factscore or {})


class BiographyTask(FactTask):
    """Biographies: two samples each, scored by FActScore (appendix B.2)."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        check_evidence(self.documents.facts, self._factscore)

    def _generation(self) -> dict[str, Any]:
        decoding = self.prompting.decoding
        sampling = {"do_sample": True, "temperature": decoding.temperature, "top_k": decoding.top_k or 0, "top_p": 1.0}
        return super()._generation() | sampling

    def _judge(self, facts: list[Fact], requests: list[list[Instance]]) -> list[dict[str, float]]:
        samples = [generation.resps[: self.config.repeats] for generation, *_ in requests]
        scores, method = score_biographies(facts, samples, self._factscore)
        self.config.metadata["factscore_method"] = method.model_dump()
        say(f"{self.config.task}: splitter {method.splitter}, retriever {method.retriever}, judge {method.judge}")
        return [biography_metrics(own) for own in scores]


def _limit(generation: Instance) -> int:
    """From the request, since `--gen_kwargs` may have changed it."""
    return generation.args[1]["max_gen_toks"]


def say(message: str) -> None:
    """On the screen whatever the harness's verbosity, which governs its own loggers alone."""
    print(message, file=sys.stderr)
