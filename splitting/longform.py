"""The probe for biographies (appendix B.2): the half of a pool with the higher FActScore is Known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from factgap.splitting import no_evidence
from factgap.splitting.prompt_sets import PromptSets
from factgap_core.engines.interface import Engine, Reply, Request, Sampling, seed_of
from factgap_core.facts import Fact, Finding
from factgap_core.progress import log
from factgap_core.prompts import limits
from factgap_core.workspace import Split
from factscore_ext.biographies import score_biographies
from factscore_ext.settings import FactScoreSettings


@dataclass(frozen=True)
class BiographyProber:
    engine: Engine
    prompt_sets: PromptSets
    split: Split

    def findings(self, people: Sequence[Fact], advance: Callable[[int], object]) -> list[Finding]:
        """Each person's mean FActScore. The labels wait for `halved`, which needs the whole pool."""
        drawn = self._samples(people)
        # An empty sample shows no knowledge, so it scores zero. One that never came is left out.
        texts = [[reply.text for reply in replies if reply.error is None] for replies in drawn]
        scores, _ = score_biographies(people, texts, FactScoreSettings(**self.split.factscore or {}))
        advance(len(people) * self.split.probe.sets)
        findings = []
        for person, replies, scored in zip(people, drawn, scores, strict=True):
            judged = [sample.score or 0.0 for sample in scored if sample.status != "failed"]
            missing = no_evidence.prevailing([reply.error and no_evidence.fault_of_long(reply) for reply in replies])
            fault = missing or (None if judged else no_evidence.NO_VERDICT)
            findings.append(
                Finding(
                    id=person.id,
                    question=person.question,
                    relation=person.relation,
                    label="skipped" if fault else "unknown",
                    sets_run=self.split.probe.sets,
                    factscore=None if fault else fmean(judged),
                    reason=fault,
                )
            )
        return findings

    def _samples(self, people: Sequence[Fact]) -> list[list[Reply]]:
        probe, prompting = self.split.probe, self.split.prompting
        decoding, n = prompting.decoding, max(probe.samples, 1)
        samples: list[list[Reply]] = [[] for _ in people]
        for index in range(probe.sets):
            requests = [
                Request(
                    self.prompt_sets.prompt(person, index),
                    limits("fewshot", prompting),
                    Sampling(n, decoding.temperature, decoding.top_k, seed_of(probe.seed, person.id, index)),
                )
                for person in people
            ]
            for own, replies in zip(samples, self.engine.replies(requests), strict=True):
                own += replies
        return samples


def halved(findings: Sequence[Finding]) -> list[Finding]:
    """Label the upper half Known. Ties at the median go by id, which is as good as by lot."""
    ranked = sorted((row for row in findings if row.factscore is not None), key=lambda row: (row.factscore, row.id))
    upper = ranked[len(ranked) - len(ranked) // 2 :]
    if tied := sum(row.factscore == ranked[-len(upper) - 1].factscore for row in upper):
        log.warning("%d of the %d Known biographies score no higher than the best Unknown one.", tied, len(upper))
    known = {row.id for row in upper}
    return [row.model_copy(update={"label": "known"}) if row.id in known else row for row in findings]
