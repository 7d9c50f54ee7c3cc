"""Every setting that a FActScore depends on. Importing this loads no model library."""

from pydantic import ConfigDict, Field, PositiveInt, field_validator

from factgap_core.engines.entailment import DEFAULT_JUDGE
from factgap_core.protocol import Endpoint, Precision
from factgap_core.storage import Record
from factgap_core.urls import hide_secrets, is_url

METHOD_VERSION = 2
"""Raise it when the same settings give other facts or verdicts. Whatever stores a FActScore is keyed on it."""
SENTENCES = "sentences"
BM25 = "bm25"
WIKIPEDIA = "wikipedia"
DEFAULT_SPLITTER = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_JUDGE_THRESHOLD = 0.02
"""Chosen on the development part of `benchmarks/factscore_verifier.py`. At 0.5 it rejects many true claims."""


class FactScoreSettings(Record):
    """The three parts of FActScore, and where its evidence comes from. The defaults need no key."""

    model_config = ConfigDict(hide_input_in_errors=True)

    splitter: Endpoint | str = DEFAULT_SPLITTER
    """Splits sentences into atomic facts: a server, a local instruct model, or `sentences` to leave them whole."""
    retriever: str = BM25
    """`bm25`, or a sentence-transformers model. The original's is `sentence-transformers/gtr-t5-large`."""
    judge: Endpoint | str = DEFAULT_JUDGE
    """Decides whether evidence supports a fact: a server, or a local entailment model."""
    knowledge: str | None = None
    """For responses without evidence of their own: a file, a folder, `wikipedia`, or a MediaWiki API's URL."""
    passages: PositiveInt = 5
    """How many passages are retrieved for each fact."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """The probability of entailment from which a local judge says supported. By default, one that suits the judge."""
    gamma: float = Field(0, ge=0, allow_inf_nan=False)
    """A response with n < gamma facts has its score multiplied by exp(1 − gamma/n). Min et al. use 10; 0 is off."""
    precision: Precision = "auto"
    """For a local splitter. A local judge always runs in float32."""

    @field_validator("splitter", "judge", "knowledge")
    @classmethod
    def _without_secrets(cls, given: Endpoint | str | None) -> Endpoint | str | None:
        return hide_secrets(given) if isinstance(given, str) and is_url(given) else given

    @property
    def models(self) -> dict[str, Endpoint | str]:
        """Those of the three parts that are models."""
        parts = {"splitter": self.splitter, "retriever": self.retriever, "judge": self.judge}
        return {role: part for role, part in parts.items() if part not in (SENTENCES, BM25)}

    @property
    def identity(self) -> dict[str, object]:
        """The settings without those that say only how a server is called, which change no score."""
        how_called = {"concurrency", "retries", "key_variable", "timeout"}
        return self.model_dump(exclude={"splitter": how_called, "judge": how_called})
