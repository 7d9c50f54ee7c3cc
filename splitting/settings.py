"""How a model is asked what it knows, and about how much. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from factgap_core.protocol import DataOptions, Decoding, Labelling, Precision, Probe, Sizes, Templates
from factgap_core.storage import Record
from factscore_ext.settings import FactScoreSettings


class Asking(Record):
    """All the settings that labelling reads. docs/settings.md describes each."""

    model: str
    precision: Precision = "auto"
    chat_template: bool | Literal["auto"] = "auto"
    probe: Probe = Probe()
    labelling: Labelling = Labelling()
    templates: Templates = Templates()
    decoding: Decoding = Decoding()
    factscore: FactScoreSettings = FactScoreSettings()
    data_options: DataOptions = DataOptions()
    sizes: Sizes = Sizes()
    """With `data_options`, it says in `split.json` which facts were asked."""

    @property
    def given_chat_template(self) -> bool | None:
        """As an engine's spec takes it, where None means that the engine finds out."""
        return None if self.chat_template == "auto" else self.chat_template


@dataclass(frozen=True)
class Scope:
    """How much of a data set is labelled. The test pool always is."""

    train: Literal["all", "balanced", "matched", "demonstrations"]
    """All of the training pool, or just enough of it for that purpose."""
    validation: bool = False
