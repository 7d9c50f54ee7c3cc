"""The one labelling stage, for a study and for `factgap split`, on a data set or on a user's file.

`Labeller` chooses the method that suits the data, gives it the engine, and keeps what it finds in the store.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from factgap.splitting.local_parts import local_parts
from factgap.splitting.longform import BiographyProber, halved
from factgap.splitting.probe import Prober, stored_probe
from factgap.splitting.prompt_sets import PromptSets
from factgap.splitting.stored_findings import StoredFindings, released_findings
from factgap.splitting.turns.labeller import TurnLabeller
from factgap_core.data.source import Pools
from factgap_core.engines.interface import Engine
from factgap_core.engines.specs import open_engine, spec_of_probe
from factgap_core.engines.store import Store
from factgap_core.facts import Fact, Finding
from factgap_core.storage import digest, model_identity
from factgap_core.workspace import Split
from factscore_ext.biographies import check_evidence
from factscore_ext.settings import METHOD_VERSION, FactScoreSettings


def reference_engine(split: Split, store: Store | None = None) -> Engine:
    """The model whose knowledge the split describes."""
    return open_engine(
        spec_of_probe(split.reference_model, split.precision, split.prompting.chat_template, split.probe), store
    )


class Labeller:
    def __init__(self, store: Store, split: Split, pools: Pools, given: Mapping[str, Finding] | None = None) -> None:
        """The probe's prompts are drawn from `pools.examples`. A file's turns may have findings `given`."""
        self.engine = reference_engine(split, store)
        self._split = split
        self.turns: TurnLabeller | None = None
        """Set for a user's file, whose turns may be of any kind."""
        if split.labelling:
            self.turns = TurnLabeller(self.engine, store, split, pools.examples, given)
            return
        prompt_sets = PromptSets(pools.examples, split.probe, split.prompting, split.per_relation)
        if split.traits.uses_factscore:
            self._stored = self._biographies(store, prompt_sets, pools)
        else:
            prober = Prober(self.engine, prompt_sets, split.probe, split.prompting)
            settings = model_identity(split.reference_model), split.precision, split.prompting, split.probe
            released = released_findings(store, digest(*settings, prompt_sets.fingerprint()), split)
            self._stored = stored_probe(store, prober, prober.findings, "probe", released)

    def __call__(self, facts: Sequence[Fact], description: str) -> Sequence[Finding]:
        """Each fact's finding, under a progress bar with this description."""
        if self.turns:
            return self.turns(facts, description)
        findings = self._stored.findings(facts, description)
        return halved(findings) if self._split.traits.uses_factscore else findings

    @property
    def split(self) -> Split:
        """With what the engine has so far been unable to do as asked."""
        return self._split.model_copy(update={"departures": self.engine.departures})

    def _biographies(self, store: Store, prompt_sets: PromptSets, pools: Pools) -> StoredFindings:
        split, settings = self._split, FactScoreSettings(**self._split.factscore or {})
        people = [*pools.train, *pools.validation, *pools.test]
        check_evidence(people, settings)
        evidence = digest([person.evidence for person in people])
        context: list[Any] = ["biographies", self.engine.identity, split.prompting, split.probe.questioning]
        context += [prompt_sets.fingerprint(), evidence, settings.identity, local_parts(settings), METHOD_VERSION]
        prober = BiographyProber(self.engine, prompt_sets, split)
        return StoredFindings(store, context, self.engine, prober.findings, split.probe.sets, chunk=64)
