"""Turns a study's settings into the `Split` that labelling needs, by deciding whatever they leave as `auto`."""

from collections.abc import Sequence

from factgap.splitting.turns.labeller import fitted
from factgap.splitting.turns.skipping import askable
from factgap.study import Study
from factgap_core.data import Source
from factgap_core.engines.interface import Engine
from factgap_core.engines.specs import ModelSpec, open_engine, spec_of_probe
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.families import FAMILIES
from factgap_core.protocol import TEMPLATE_METHOD, Prompting
from factgap_core.workspace import Split


def describe_split(study: Study, data: Source, store: Store, trains: bool = True) -> Split:
    """`trains` says whether the model will also be loaded here, whatever answers the probe."""
    from factgap_core.engines.loading import settled_precision  # brings torch

    chat_template = _chat_template(study, store, trains)
    return Split(
        reference_model=study.model,
        data=data.name,
        family=data.family,
        prompting=Prompting(templates=study.templates, decoding=study.decoding, chat_template=chat_template),
        probe=study.probe,
        precision=settled_precision(study.precision),
        sizes=study.sizes,
        data_options=study.data_options,
        factscore=study.factscore.model_dump() if FAMILIES[data.family].uses_factscore else None,
        credit=data.credit,
        caveat=data.caveat(),
        template_method=TEMPLATE_METHOD if chat_template else None,
    )


def describe_file_split(study: Study, data: Source, facts: Sequence[Fact], store: Store, trains: bool = True) -> Split:
    """The same for a user's file, whose answers decide the token limits."""
    split = describe_split(study, data, store, trains)
    decoding = fitted(study.decoding, askable(facts, study.labelling), _engine(study, store).count_tokens)
    judged = decoding.long_tokens or study.labelling.lenient
    return split.model_copy(
        update={
            "prompting": split.prompting.model_copy(update={"decoding": decoding}),
            "labelling": study.labelling,
            "factscore": study.factscore.model_dump() if judged else None,
        }
    )


def _chat_template(study: Study, store: Store, trains: bool) -> bool:
    """Weights that are to be trained decide by their tokenizer, since the probe and training must ask alike."""
    if study.chat_template != "auto":
        return study.chat_template
    only_served = study.probe.server is not None and study.probe.server.model == study.model and not trains
    return (_engine(study, store) if only_served else open_engine(ModelSpec(model=study.model))).chat_template


def _engine(study: Study, store: Store) -> Engine:
    return open_engine(spec_of_probe(study.model, study.precision, None, study.probe), store)
