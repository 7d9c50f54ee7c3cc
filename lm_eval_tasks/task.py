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
from lm_eval.models.utils import handle_stop_sequences

from factgap_core.errors import FactgapError
from factgap_core.facts import LETTERS, Fact
from factgap_core.progress import log
from factgap_core.prompts import Limits, Prompt, answer_cue, limits, long_limits, read_answer, render, shortening
from factgap_core.workspace import Split
from factscore_ext.biographies import check_evidence, score_biographies
from factscore_ext.settings import FactScoreSettings
from factscore_ext.support import loaded_scorer, support
from lm_eval_tasks.catalogue import Spec
from lm_eval_tasks.documents import Documents, Options
from lm_eval_tasks.metrics import (
    answer_metrics,
    biography_metrics,
    fault_of,
    format_warning,
    long_answer_metrics,
    with_factuality,
)
from lm_eval_tasks.passes import FIRST_PASS, Arguments, LikelihoodRequest, SecondRequest
from lm_eval_tasks.questioning import Questioning
from lm_eval_tasks.scored_model import ScoredModel

Doc = dict[str, Any]
_SECRET = re.compile(r"key|secret|password|auth|header|(^|_)(hf_|access_)token$|^token$", re.IGNORECASE)


class FactTask(ConfigurableTask):
    """Questions with short answers, and those of a user's file with long ones, which are scored by their claims."""

    def __init__(self, config: dict[str, Any]) -> None:
        metadata = config["metadata"]
        self.spec, self.options = Spec.of(metadata), Options.read(metadata)
        self.scored_model = ScoredModel(metadata)
        if (trained := self.scored_model.trained_on) and trained.traits.trains_on == self.spec.questions:
            raise FactgapError(
                f"{config['task']} asks questions of MMLU's test split, on which this checkpoint was trained.",
                "Leave it out. `mmlu_qa_id` asks questions that were held out.",
            )
        self.documents = Documents.find(self.spec, self.options, self.scored_model.folder)
        self.prompting = self.documents.reference.split.prompting
        self._facts = {fact.id: fact for fact in self.documents.facts}
        self._long = {id_ for id_, fact in self._facts.items() if self._questioning(fact).has_long_answer}
        self._run: dict[str, Any] = {}
        """The harness's settings for this run, once it has asked for the requests."""
        self._metrics: dict[str, dict[str, float]] = {}
        self._shots = len(self.documents.demonstrations(self.documents.facts[0]))
        config = {key: value for key, value in config.items() if key != "class"}
        config["generation_kwargs"] = self._generation()
        config["process_results"] = lambda doc, results: self._metrics[doc["id"]]
        config["num_fewshot"] = self._shots  # where that is 0, the harness ignores --num_fewshot and says so
        config["metadata"] = {k: v for k, v in metadata.items() if not _SECRET.search(k)} | self._provenance()
        super().__init__(config=config)

    def _questioning(self, fact: Fact) -> Questioning:
        return Questioning(fact, self.spec.style, self.prompting, anywhere=self.spec.is_toy)

    def _generation(self) -> dict[str, Any]:
        ending = limits(self.spec.style, self.prompting, anywhere=self.spec.is_toy)
        return _as_settings(ending) | {"do_sample": False, "temperature": 0.0, "repetition_penalty": 1.0}

    def _provenance(self) -> dict[str, Any]:
        """What reaches the results file, so that a score can be told from one on another split."""
        reference = self.documents.reference
        facts = {"reference_model": reference.split.reference_model, "split_from": reference.origin}
        shown = self.options.model_dump(include={"demo_source", "demo_set"}) if self._shots else {}
        if self.documents.stand_in_share:
            shown["stand_in_analyses"] = self.documents.stand_in_share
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
        self._run = settings = self._as_trained(settings)
        for warning in self._warnings(settings):
            log.warning("%s: %s", name, warning)
        self.config.num_fewshot = min(self.config.num_fewshot, self._shots)
        with redirect_stderr(StringIO()):  # a progress bar for work that takes no time
            super().build_all_requests(**settings | {"cache_requests": False})
        generations = [instance for instance in self.instances if instance.idx == 0]
        for limit in set(map(_limit, generations)):
            prompts = [(one.doc["question"], one.args[0]) for one in generations if _limit(one) == limit]
            self.scored_model.check_context(name, prompts, limit)

    @property
    def _trained_on(self) -> Split | None:
        """A model that is not one of our checkpoints is taken to go with the workspace that is named."""
        reference = self.documents.reference
        return self.scored_model.trained_on or (reference.split if reference.workspace else None)

    def _as_trained(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The run's settings, with the chat template turned on if the model was labelled and trained through it."""
        trained = self._trained_on
        if not (trained and trained.prompting.chat_template and self.options.as_trained):
            return settings
        if settings.get("apply_chat_template") or self.scored_model.lacks_chat_template:
            return settings
        if self.scored_model.needs_the_harness_for_chat:
            raise FactgapError(
                f"{self.config.task}: the split was made through a chat template, and this run leaves it out.",
                """Add --apply_chat_template. To ask without it, add --metadata '{"as_trained": false}'.""",
            )
        say(f"{self.config.task}: asked through the chat template, as its split was")
        self.scored_model.ask_as_in(trained)
        self.config.metadata["chat_template_as_trained"] = True
        return settings | {"apply_chat_template": True, "fewshot_as_multiturn": True}

    def _warnings(self, settings: dict[str, Any]) -> list[str]:
        reference, trained = self.documents.reference, self._trained_on
        warnings = [self.documents.caveat] if self.documents.caveat else []
        if trained and settings.get("apply_chat_template") and not trained.prompting.chat_template:
            warnings.append(
                "training does not use the chat template, and this run does. Leave out --apply_chat_template."
            )
        if settings.get("apply_chat_template"):
            warnings += self.scored_model.warnings_about_its_training
        if self.documents.stand_in_share:
            warnings.append(
                f"{reference.origin} has no analyses for {self.documents.stand_in_share:.0%} of the demonstrations, "
                "so a template stands in, which shows the form and no reasoning. For a writer's, run the study with "
                "a `_cot` task in it."
            )
        if self.config.num_fewshot > self._shots:
            warnings.append(f"the split has frozen {self._shots} demonstrations, so --num_fewshot cannot show more.")
        if settings.get("cache_requests"):
            warnings.append("--cache_requests is ignored, since it would keep old prompts after the split changes.")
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
        settings: dict[str, Any]
        settings = {"system_instruction": system_instruction, "fewshot_as_multiturn": fewshot_as_multiturn}
        settings |= {"apply_chat_template": apply_chat_template, "chat_template": chat_template}
        return self._context(self._prompt(doc, num_fewshot), settings)

    def _context(self, prompt: Prompt, settings: dict[str, Any], later: tuple[str, str] | None = None) -> Any:
        """A prompt as the back end takes it. `later` is a reply to it and the user's next turn, for a chat."""
        prompt = replace(prompt, system=settings.get("system_instruction") or prompt.system)
        if not settings.get("apply_chat_template"):
            return prompt.text()
        if not settings.get("fewshot_as_multiturn"):
            prompt = prompt.as_one_turn()
        if later:
            prompt = replace(prompt, examples=(*prompt.examples, (prompt.query, later[0])), query=later[1])
        return self.scored_model.through_chat_template(prompt, settings["chat_template"])

    def construct_requests(self, doc: Doc, ctx: str, **settings: Any) -> list[Instance]:
        generation = deepcopy(self.config.generation_kwargs)
        if doc["id"] in self._long:
            generation |= _as_settings(long_limits(self.spec.style, self.prompting))
        generation = self._with_chat_stops(generation)
        requests = [Instance(FIRST_PASS, doc, (ctx, generation), idx=0, metadata=settings["metadata"])]
        if self.spec.style in ("zero_shot", "fewshot"):
            space = self.scored_model.space_before_chat_reply if settings["apply_chat_template"] else " "
            for letter in LETTERS[: len(doc["choices"])]:
                requests.append(LikelihoodRequest(requests[0], len(requests), space + letter))
        return [*requests, SecondRequest(requests[0], len(requests), self._second_arguments)]

    def _second_arguments(self, first: Instance) -> Arguments | None:
        (context, generation), reply = first.args, first.resps[0]
        questioning = self._questioning(self._facts[first.doc["id"]])
        step = None if reply is None else questioning.step_after(reply)
        if step is None:
            return None
        cue = answer_cue(self.spec.style, self.prompting)
        if step == "shorten":
            context = self._context(shortening(questioning.fact, reply), self._run)
        elif step == "force" and type(context) is str:
            # SentencePiece decodes a reply without the space that it began with.
            space = self.scored_model.space_before_chat_reply if self._run.get("apply_chat_template") else ""
            context += f"{space}{reply.rstrip().removeprefix(space)}\n{cue}"
        elif step == "force":  # a chat server cannot continue a reply, so the answer is asked for in a new turn
            later = (reply.strip() or "...", cue)
            context = self._context(self._prompt(first.doc, self.config.num_fewshot), self._run, later)
        ending = questioning.limits_of(
            step, Limits(_limit(first), tuple(handle_stop_sequences(generation["until"], None)))
        )
        self.scored_model.check_context(self.config.task, [(first.doc["question"], context)], ending.max_tokens)
        return context, self._with_chat_stops(generation | _as_settings(ending))

    def _with_chat_stops(self, generation: dict[str, Any]) -> dict[str, Any]:
        """Or the token that ends a turn would stay in the reply, where the tokenizer does not call it special."""
        stops = self.scored_model.chat_stop_strings if self._run.get("apply_chat_template") else ()
        if not stops:
            return generation
        return generation | {"until": list(dict.fromkeys([*handle_stop_sequences(generation["until"], None), *stops]))}

    def apply_filters(self) -> None:
        """Judge all replies at once. The logs get each raw reply in `resps`, and its answer in `filtered_resps`."""
        self._instances = [one for one in self.instances if not isinstance(one, SecondRequest) or one.was_asked]
        by_fact: dict[str, list[Instance]] = defaultdict(list)
        for instance in self.instances:
            if None in instance.resps:
                raise FactgapError(
                    f"{self.config.task}: the back end gave no reply to {instance.doc['question']!r}.",
                    "That is not a wrong answer. Look at the back end's log, and run again.",
                )
            instance.filtered_resps["none"] = instance.resps[0]
            by_fact[instance.doc["id"]].append(instance)
        facts, requests = [self._facts[id_] for id_ in by_fact], list(by_fact.values())
        faults = []
        for fact, own, row in zip(facts, requests, self._judge(facts, requests), strict=True):
            cut_off = self._share_cut_off(fact, own)
            self._metrics[fact.id] = row if cut_off is None else row | {"cut_off": cut_off}
            faults.append(fault_of(fact, own[0].filtered_resps["none"], self._metrics[fact.id], self.spec))
        warning = format_warning(self.spec, faults)
        if warning:
            self.config.metadata["format_warning"] = warning
            log.warning("%s: %s", self.config.task, warning)

    def _share_cut_off(self, fact: Fact, requests: list[Instance]) -> float | None:
        """Of the first reply, unless that was decoded again with more room."""
        questioning, request = self._questioning(fact), requests[0]
        if questioning.step_after(request.resps[0]) == "more_room":
            request = requests[-1]
        filled = self.scored_model.share_cut_off(request.resps[:1], _limit(request))
        return filled and float(not questioning.is_whole(request.resps[0]))

    def _judge(self, facts: list[Fact], requests: list[list[Instance]]) -> list[dict[str, float]]:
        rows, readings, forced = {}, {}, {}
        for fact, (first, *others) in zip(facts, requests, strict=True):
            questioning = self._questioning(fact)
            step = questioning.step_after(first.resps[0])
            reading = readings[fact.id] = questioning.read((others[-1] if step else first).resps[0], step)
            first.filtered_resps["none"] = reading.answer
            forced[fact.id] = {"forced": float(step in ("force", "shorten"))}
            strict = read_answer(first.resps[0], self.spec.style, self.prompting)
            likelihoods = [other.resps[0][0] for other in others if isinstance(other, LikelihoodRequest)]
            rows[fact.id] = answer_metrics(fact, reading, strict, likelihoods)
        long = [fact for fact in facts if fact.id in self._long]
        if long:
            replies = [[readings[fact.id].answer] for fact in long]
            tokens = long_limits("zero_shot", self.prompting).max_tokens
            for fact, found in zip(long, support(long, replies, loaded_scorer(self._factscore), tokens), strict=True):
                rows[fact.id] = long_answer_metrics(readings[fact.id], found)
        if self.spec.style in ("cot", "fair"):
            rows = {id_: row | forced[id_] for id_, row in rows.items()}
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
        generation: dict[str, Any] = super()._generation() | sampling
        if self.spec.style == "fair":  # it may open with a line break, and a base model goes on to another person
            generation["until"].append("\nWrite a biography")
        return generation

    def _prompt(self, doc: Doc, shots: int) -> Prompt:
        if self.spec.style == "fair":  # without the instruction to be brief
            return render(self._facts[doc["id"]], "zero_shot", self.prompting)
        return super()._prompt(doc, shots)

    def _second_arguments(self, first: Instance) -> None:
        """A biography is scored as it is."""

    def _share_cut_off(self, fact: Fact, requests: list[Instance]) -> float | None:
        return self.scored_model.share_cut_off(requests[0].resps[: self.config.repeats], _limit(requests[0]))

    def _judge(self, facts: list[Fact], requests: list[list[Instance]]) -> list[dict[str, float]]:
        samples = [generation.resps[: self.config.repeats] for generation, *_ in requests]
        scores, method = score_biographies(facts, samples, self._factscore)
        self.config.metadata["factscore_method"] = method.model_dump()
        say(f"{self.config.task}: splitter {method.splitter}, retriever {method.retriever}, judge {method.judge}")
        return [biography_metrics(own) for own in scores]


def _as_settings(ending: Limits) -> dict[str, Any]:
    return {"until": list(ending.stop), "max_gen_toks": ending.max_tokens}


def _limit(generation: Instance) -> int:
    """From the request, since `--gen_kwargs` may have changed it."""
    return generation.args[1]["max_gen_toks"]


def say(message: str) -> None:
    """On the screen whatever the harness's verbosity, which governs its own loggers alone."""
    print(message, file=sys.stderr)
