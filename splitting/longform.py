"""The probe for biographies (appendix B.2): the half of a pool with the higher FActScore is Known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from factgap.splitting.probe import PromptSets
from factgap.splitting.reference_model import ReferenceModel
from factgap_core.engines.generation import Sampling
from factgap_core.facts import Fact, Finding
from factgap_core.progress import log
from factgap_core.prompts import limits
from factgap_core.storage import digest
from factgap_core.workspace import Split
from factscore_ext.biographies import score_biographies
from factscore_ext.settings import FactScoreSettings


@dataclass(frozen=True)
class BiographyProber:
    model: ReferenceModel
    prompt_sets: PromptSets
    split: Split

    def findings(self, people: Sequence[Fact], advance: Callable[[int], object]) -> list[Finding]:
        """Each person's mean FActScore. The labels wait for `halved`, which needs the whole pool."""
        probe, prompting = self.split.probe, self.split.prompting
        samples: list[list[str]] = [[] for _ in people]
        for index in range(probe.sets):
            seed = int(digest(probe.seed, people[0].id, index), 16) % 2**30
            sampling = Sampling(max(probe.samples, 1), prompting.decoding.temperature, prompting.decoding.top_k, seed)
            prompts = [self.prompt_sets.prompt(person, index) for person in people]
            for own, drawn in zip(
                samples, self.model.replies(prompts, limits("fewshot", prompting), sampling), strict=True
            ):
                own += drawn
        scores, _ = score_biographies(people, samples, FactScoreSettings(**self.split.factscore or {}))
        advance(len(people) * probe.sets)
        findings = []
        for person, scored in zip(people, scores, strict=True):
            # A sample that says nothing shows no knowledge, so it counts as zero.
            judged = [sample.score or 0.0 for sample in scored if sample.status != "failed"]
            findings.append(
                Finding(
                    id=person.id,
                    question=person.question,
                    label="unknown" if judged else "skipped",
                    sets_run=probe.sets,
                    factscore=fmean(judged) if judged else None,
                    reason=None if judged else "the judge gave no verdict",
                )
            )
        return findings


def halved(findings: Sequence[Finding]) -> list[Finding]:
    """Label the upper half Known. Ties at the median go by id, which is as good as by lot."""
    ranked = sorted((row for row in findings if row.factscore is not None), key=lambda row: (row.factscore, row.id))
    upper = ranked[len(ranked) - len(ranked) // 2 :]
    if tied := sum(row.factscore == ranked[-len(upper) - 1].factscore for row in upper):
        log.warning("%d of the %d Known biographies score no higher than the best Unknown one.", tied, len(upper))
    known = {row.id for row in upper}
    return [row.model_copy(update={"label": "known"}) if row.id in known else row for row in findings]
