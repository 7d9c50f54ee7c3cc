"""How long labelling will take: the tokens to run, at the speed that this machine shows on one matrix product.

Only a model's `config.json` is read, never its weights, so a dry run can ask too. A server's speed cannot be worked
out, so a run times a few requests. How soon a model gives a right answer is not known beforehand, and the shares below
are those of small models on Dolly's rows.
"""

import time
from collections import defaultdict
from dataclasses import dataclass

from factgap.splitting.turns.answer_chances import GOING_ON_TOKENS, REPLY_TOKENS
from factgap.splitting.turns.labeller import TurnLabeller, Work, asks_for_sampling
from factgap.splitting.turns.long_answers import long_prompt
from factgap.study import Study
from factgap.training.estimate import shape_of
from factgap_core.engines.interface import Engine, Request
from factgap_core.facts import Fact
from factgap_core.protocol import Endpoint, Probe
from factscore_ext.settings import SENTENCES

_CHARACTERS_A_TOKEN = 4.3
_CHARACTERS_A_CLAIM = 50
_TURN_TOKENS = 15
"""What the templates add to a question, and the answer tree's nodes."""
_OPENING_TOKENS = 25
"""A chat template's own system prompt, or the examples that a base model is shown."""
_WRITING = 2
"""A token that is written costs as much as this many that are read, since fewer share a pass."""
_SHARE_OF_SETS = 0.7
"""A fact leaves the probe at its first right answer."""
_SHARE_DOUBTED = 0.6
"""Of long answers, those that need more than one pass."""
_LOADING_TOKENS = 1500
"""Loading a model takes about as long as running so many tokens on a CPU."""
_USUAL_PARAMETERS = 10**9
"""For a model whose shape cannot be read."""


@dataclass
class _Group:
    size: int = 0
    question_tokens: float = 0
    answer_tokens: float = 0

    def add(self, fact: Fact) -> None:
        self.size += 1
        self.question_tokens += _prompt_tokens(fact)
        self.answer_tokens += len(fact.answer) / _CHARACTERS_A_TOKEN


def seconds_for(work: Work, study: Study, labeller: TurnLabeller) -> float:
    """For a run that is about to start, which can ask its engine what it does and how fast."""
    samples = bool(work.long) and labeller.samples_long_answers
    short = labeller.short
    if work.short:
        prompt = short.prober.prompt_sets.prompt(work.short[0], 0)
    else:
        prompt = long_prompt(work.long[0], labeller.split.prompting)
    each = labeller.engine.seconds_a_request(Request(prompt, short.limits))
    if each is None:
        return (_asking(work, study, samples) + _judging(work, study, samples)) / _gain(labeller.engine)
    requests = len(work.short) * (2 * study.probe.sets * _SHARE_OF_SETS + 1)
    if samples:
        requests += sum(map(_reply_tokens, work.long)) / short.limits.max_tokens
    else:
        requests += len(work.long) * (1 + 3 * _SHARE_DOUBTED)
    return requests * each + _judging(work, study, samples)


def without_the_model(work: Work, study: Study) -> tuple[float, str]:
    """For a dry run: the seconds, and the model whose size they are for. `study.model` may be empty, or not exist."""
    samples = asks_for_sampling(study.labelling)
    name = study.model if study.model and shape_of(study.model) else "a model of a billion parameters"
    return _asking(work, study, samples) + _judging(work, study, samples), name


def in_words(seconds: float) -> str:
    if seconds < 60:
        return "less than a minute"
    count, unit = (seconds / 60, "minute") if seconds < 2 * 3600 else (seconds / 3600, "hour")
    return f"about {round(count):,} {unit}{'s' * (round(count) > 1)}"


def _gain(engine: Engine) -> int:
    """The matrix product that is timed has one GPU, or all of this machine's cores."""
    return engine.workers if engine.on_gpu else 1


def _asking(work: Work, study: Study, samples: bool) -> float:
    groups: dict[str | None, _Group] = defaultdict(_Group)
    for fact in work.short:
        groups[fact.relation].add(fact)
    tokens = sum(_probe_tokens(group, study.probe) for group in groups.values())
    for fact in work.long:
        prompt, answer = _OPENING_TOKENS + _prompt_tokens(fact), len(fact.answer) / _CHARACTERS_A_TOKEN
        if samples:
            tokens += prompt + _WRITING * study.labelling.long_samples * _reply_tokens(fact)
        else:
            hearings = 3 * prompt + answer / 2 + _WRITING * (REPLY_TOKENS + GOING_ON_TOKENS)
            tokens += prompt + answer + _SHARE_DOUBTED * hearings
    return _seconds(tokens, study.model, study.precision)


def _probe_tokens(group: _Group, probe: Probe) -> float:
    """A group shares its examples. Only a fact that is one of them needs others, which are about half new."""
    questions, answers = group.question_tokens, group.answer_tokens
    examples = _OPENING_TOKENS + probe.shots * (questions + answers) / group.size
    a_set = questions + examples * (1 + min(group.size, probe.shots) / 2)
    sets = probe.sets if probe.full else 1 + (probe.sets - 1) * _SHARE_OF_SETS
    return (sets + 1) * a_set + _WRITING * _TURN_TOKENS * group.size


def _judging(work: Work, study: Study, samples: bool) -> float:
    judged, split = 3.0 * _TURN_TOKENS * len(work.short) * study.labelling.lenient, 0.0
    for fact in work.long if samples else ():
        reply = _reply_tokens(fact)
        claims = min(len(fact.answer), reply * _CHARACTERS_A_TOKEN) / _CHARACTERS_A_CLAIM
        split += 3 * _TURN_TOKENS * claims
        judged += claims * study.labelling.long_samples * (reply + 2 * _TURN_TOKENS) / 2
    parts = ((split, study.factscore.splitter), (judged, study.factscore.judge))
    return sum(_seconds(tokens, model, "float32") for tokens, model in parts)


def _prompt_tokens(fact: Fact) -> float:
    texts = [fact.question, fact.system or "", fact.passage or "", *fact.choices, *map("".join, fact.history)]
    return sum(map(len, texts)) / _CHARACTERS_A_TOKEN + _TURN_TOKENS


def _reply_tokens(fact: Fact) -> float:
    """A model's reply is seldom as short as the file's, or very long."""
    return min(max(len(fact.answer) / _CHARACTERS_A_TOKEN, 64), 256)


def _seconds(tokens: float, model: Endpoint | str, precision: str) -> float:
    """A judge or a splitter on a server is left out."""
    if not tokens or isinstance(model, Endpoint) or model == SENTENCES:
        return 0
    shape = shape_of(model) if model else None
    parameters = shape.parameters if shape else _USUAL_PARAMETERS
    return 2 * parameters * (tokens + _LOADING_TOKENS) / _operations_a_second(precision)


def _operations_a_second(precision: str) -> float:
    """Timed for long enough to feel whatever else the machine is running."""
    import torch

    from factgap_core.engines.loading import best_device, resolve_dtype

    device = best_device()
    size = 512 if device.type == "cpu" else 4096
    matrix = torch.ones(size, size, dtype=resolve_dtype(precision, device), device=device)
    (matrix @ matrix)[0, 0].item()
    start, products = time.perf_counter(), 0
    while time.perf_counter() - start < 0.5:
        (matrix @ matrix)[0, 0].item()
        products += 1
    return 2 * size**3 * max(products, 1) / (time.perf_counter() - start)
