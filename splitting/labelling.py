"""The one labelling service.

`label_turns` labels a user's turns. A study labels its pools wave by wave, and so takes the two steps itself:
`describe_split` settles how the model is asked, and `Labeller` chooses the method that suits the data, gives it the
engine, and keeps what it finds in the store.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from factgap.splitting.local_parts import all_parts
from factgap.splitting.longform import BiographyProber, halved
from factgap.splitting.probe import Prober, stored_probe
from factgap.splitting.prompt_sets import PromptSets
from factgap.splitting.settings import Asking
from factgap.splitting.stored_findings import StoredFindings
from factgap.splitting.turns.labeller import TurnLabeller, fitted
from factgap.splitting.turns.skipping import askable
from factgap_core import migrate
from factgap_core.data import Source, rows_in_memory
from factgap_core.data.source import Pools
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.interface import Engine
from factgap_core.engines.models.commits import weights_of
from factgap_core.engines.opening import open_engine
from factgap_core.engines.server.witnesses import Witnesses
from factgap_core.engines.specs import spec_of_probe
from factgap_core.engines.store import Store
from factgap_core.facts import Fact, Finding
from factgap_core.families import FAMILIES
from factgap_core.protocol import SWITCHED_OFF, TEMPLATE_METHOD, Prompting
from factgap_core.storage import digest
from factgap_core.workspace import Split
from factscore_ext.biographies import check_evidence
from factscore_ext.settings import DEFAULT_JUDGE, METHOD_VERSION, FactScoreSettings


def label_turns(
    asking: Asking,
    turns: Sequence[Fact],
    examples: Sequence[Fact],
    store: Store,
    description: str,
    data: Source | None = None,
    announce: Callable[[TurnLabeller], None] | None = None,
) -> tuple[Split, Sequence[Finding]]:
    """How the model was asked, and the finding of each of a user's turns, under a bar with this description.

    The probe's prompts and the token limits come from `examples`. `announce` is called just before the slow work.
    """
    split = describe_file_split(asking, data or rows_in_memory([]), examples, store, trains=False)
    labeller = Labeller(store, split, Pools([], [], [], examples=examples))
    assert labeller.turns
    if announce:
        announce(labeller.turns)
    findings = labeller.turns(turns, description, asks_once=True)
    return labeller.split, findings


def reference_engine(split: Split, store: Store | None = None) -> Engine:
    """The model whose knowledge the split describes."""
    prompting = split.prompting
    spec = spec_of_probe(
        split.reference_model, split.precision, prompting.chat_template, split.probe, prompting.thoughts
    )
    return open_engine(spec, store)


class Labeller:
    def __init__(self, store: Store, split: Split, pools: Pools, given: Mapping[str, Finding] | None = None) -> None:
        """The probe's prompts are drawn from `pools.examples`. A file's turns may have findings `given`."""
        self.engine = reference_engine(split, store)
        self._split, self._store = split, store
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
            kept = migrate.journal_findings(store, split, prompt_sets.fingerprint())
            self._stored = stored_probe(store, prober, prober.findings, "probe", kept)

    def __call__(self, facts: Sequence[Fact], description: str) -> Sequence[Finding]:
        """Each fact's finding, under a progress bar with this description."""
        if self.turns:
            return self.turns(facts, description)
        findings = self._stored.findings(facts, description)
        return halved(findings) if self._split.traits.uses_factscore else findings

    @property
    def split(self) -> Split:
        """With the weights that answer, and what the engine has so far been unable to do as asked."""
        if server := self._split.probe.server:
            mark = Witnesses(self._store, server.url, server.model).mark
            weights: tuple[str, ...] = (mark,) if mark else ()
        else:
            weights = weights_of(self._split.reference_model)
        return self._split.model_copy(update={"departures": self.engine.departures, "weights": weights})

    def _biographies(self, store: Store, prompt_sets: PromptSets, pools: Pools) -> StoredFindings[Fact]:
        split, settings = self._split, FactScoreSettings(**self._split.factscore or {})
        people = [*pools.train, *pools.validation, *pools.test]
        check_evidence(people, settings)
        evidence = digest([person.evidence for person in people])
        context: list[Any] = ["biographies", self.engine.identity, split.prompting, split.probe.questioning]
        context += [prompt_sets.fingerprint(), evidence, settings.identity, all_parts(settings, store), METHOD_VERSION]
        prober = BiographyProber(self.engine, prompt_sets, split)
        return StoredFindings(store, context, self.engine, prober.findings, split.probe.sets, chunk=64)


def describe_split(asking: Asking, data: Source, store: Store, trains: bool = True) -> Split:
    """Decides whatever is left as `auto`. `trains` says whether the model is also loaded here, whatever answers."""
    precision: str = asking.precision
    if trains or not asking.probe.server:
        from factgap_core.engines.models.loading import settled_precision  # brings torch

        precision = settled_precision(precision)
    chat_template, thoughts = _way_of_asking(asking, store, trains)
    return Split(
        reference_model=asking.model,
        data=data.name,
        family=data.family,
        prompting=Prompting(
            templates=asking.templates, decoding=asking.decoding, chat_template=chat_template, thoughts=thoughts
        ),
        probe=asking.probe,
        precision=precision,
        sizes=asking.sizes,
        data_options=asking.data_options,
        factscore=asking.factscore.model_dump() if FAMILIES[data.family].uses_factscore else None,
        credit=data.credit,
        caveat=data.caveat(),
        template_method=TEMPLATE_METHOD if chat_template else None,
    )


def describe_file_split(
    asking: Asking, data: Source, facts: Sequence[Fact], store: Store, trains: bool = True
) -> Split:
    """The same for a user's file, whose answers decide the token limits."""
    split = describe_split(asking, data, store, trains)
    engine = open_engine(spec_of_probe(asking.model, asking.precision, None, asking.probe), store)
    decoding = fitted(asking.decoding, askable(facts, asking.labelling), engine.count_tokens)
    judged = decoding.long_tokens or asking.labelling.lenient or asking.factscore.judge != DEFAULT_JUDGE
    return split.model_copy(
        update={
            "prompting": split.prompting.model_copy(update={"decoding": decoding}),
            "labelling": asking.labelling,
            "factscore": asking.factscore.model_dump() if judged else None,
        }
    )


def _way_of_asking(asking: Asking, store: Store, trains: bool) -> tuple[bool, str]:
    """Weights that are to be trained are tried here, since the probe and training must ask alike."""
    if asking.chat_template is False:
        return False, SWITCHED_OFF
    probe = asking.probe.model_copy(update={"server": None}) if trains else asking.probe
    engine = open_engine(spec_of_probe(asking.model, asking.precision, asking.given_chat_template, probe), store)
    way, on_gpu = (engine.chat_template, engine.thoughts), engine.on_gpu
    del engine
    if on_gpu:  # weights that were tried must make room for the probe's
        release_memory()
    return way
