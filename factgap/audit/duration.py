"""How long labelling will take: the tokens to run, at the speed that this machine shows on one matrix product."""

import time

import torch

from factgap.splitting.turns.labeller import TurnLabeller, Work
from factgap.study import Study
from factgap.training.estimate import shape_of
from factgap_core.engines.interface import Request
from factgap_core.engines.loading import best_device, resolve_dtype
from factgap_core.facts import Fact
from factgap_core.protocol import Endpoint
from factscore_ext.settings import SENTENCES

_CHARACTERS_A_TOKEN = 4
_CHARACTERS_A_CLAIM = 50
_TURN_TOKENS = 15
"""What the templates add to a question, and the answer tree's nodes."""
_USUAL_REPLY = 256
_SHARE_OF_PEAK = 0.5
_USUAL_PARAMETERS = 10**9
"""For a model whose shape cannot be read."""


def seconds_for(work: Work, labeller: TurnLabeller) -> float:
    """The most that it should take: a fact that is Known at once leaves the probe early."""
    split, probe, samples = labeller.split, labeller.split.probe, labeller.settings.long_samples
    reply = split.prompting.decoding.long_tokens or 0
    each = labeller.engine.seconds_a_request(_typical_request(work, labeller))
    if each is not None:
        requests = len(work.short) * (2 * probe.sets + 1) + len(work.long) * reply / labeller.short.limits.max_tokens
        asking = requests * each
    else:
        questions = sum(map(_tokens, work.short))
        examples = len({fact.relation for fact in work.short}) * probe.shots * questions / max(len(work.short), 1)
        tokens = (probe.sets + 1) * (questions + examples) + sum(_tokens(fact) + samples * reply for fact in work.long)
        asking = _seconds(tokens, split.reference_model, getattr(torch, split.precision))
    claims = sum(min(len(fact.answer), reply * _CHARACTERS_A_TOKEN) for fact in work.long) / _CHARACTERS_A_CLAIM
    judged = (
        claims * samples * (reply + 2 * _TURN_TOKENS) + 3 * _TURN_TOKENS * len(work.short) * labeller.settings.lenient
    )
    splitting = _seconds(3 * _TURN_TOKENS * claims, labeller.factscore.splitter, torch.float32)
    return asking + splitting + _seconds(judged, labeller.factscore.judge, torch.float32)


def without_the_model(work: Work, study: Study) -> tuple[float, str]:
    """For a dry run: the seconds, and the model whose size they are for. `study.model` may be empty, or not exist."""
    probe, samples, reply = study.probe, study.labelling.long_samples, study.decoding.long_tokens or _USUAL_REPLY
    shape = shape_of(study.model) if study.model else None
    parameters = shape.layers * shape.layer_parameters if shape else _USUAL_PARAMETERS
    tokens = (probe.sets + 1) * sum(map(_tokens, work.short)) + sum(_tokens(f) + samples * reply for f in work.long)
    speed = _SHARE_OF_PEAK * _operations_a_second(resolve_dtype(study.precision, best_device()))
    claims = sum(min(len(fact.answer), reply * _CHARACTERS_A_TOKEN) for fact in work.long) / _CHARACTERS_A_CLAIM
    judging = _seconds(claims * samples * (reply + 2 * _TURN_TOKENS), study.factscore.judge, torch.float32)
    return 2 * parameters * tokens / speed + judging, study.model if shape else "a model of a billion parameters"


def in_words(seconds: float) -> str:
    if seconds < 60:
        return "less than a minute"
    count, unit = (seconds / 60, "minute") if seconds < 2 * 3600 else (seconds / 3600, "hour")
    return f"about {round(count):,} {unit}{'s' * (round(count) > 1)}"


def _tokens(fact: Fact) -> float:
    texts = [fact.question, fact.system or "", fact.passage or "", *fact.choices, *map("".join, fact.history)]
    return sum(map(len, texts)) / _CHARACTERS_A_TOKEN + _TURN_TOKENS


def _seconds(tokens: float, model: Endpoint | str, dtype: torch.dtype) -> float:
    """A judge or a splitter on a server is left out."""
    if not tokens or isinstance(model, Endpoint) or model == SENTENCES:
        return 0
    shape = shape_of(model)
    parameters = shape.layers * shape.layer_parameters if shape else _USUAL_PARAMETERS
    return 2 * parameters * tokens / (_SHARE_OF_PEAK * _operations_a_second(dtype))


def _operations_a_second(dtype: torch.dtype) -> float:
    device = best_device()
    size = 512 if device.type == "cpu" else 4096
    matrix, times = torch.ones(size, size, dtype=dtype, device=device), []
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / sorted(times)[2]


def _typical_request(work: Work, labeller: TurnLabeller) -> Request:
    short = labeller.short
    prompt = short.prober.prompt_sets.prompt(work.short[0], 0) if work.short else labeller.long.prompt(work.long[0])
    return Request(prompt, short.limits)
