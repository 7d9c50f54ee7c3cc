"""The user's own rows that a study reads: their digests for the ledger, and the splits that the study names."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from factgap.settings import is_split_name
from factgap.splitting.turns.pools import askable_pools
from factgap.study.schema import Study
from factgap.study.stages import content
from factgap_core.data.source import Pools
from factgap_core.errors import FactgapError
from factgap_core.facts import digest_of_facts
from factgap_core.files import FactFile
from factgap_core.prompts import is_long
from factgap_core.protocol import DataOptions
from factgap_core.storage import digest


@dataclass(frozen=True)
class _Reading:
    """What is kept of some facts, so that a grid does not hold every cell's files in memory."""

    ids_digest: str
    whole_digest: str
    has_long_answers: bool


class StudyData:
    def __init__(self, study: Study) -> None:
        self.study = study
        self._readings: dict[tuple[str, DataOptions], _Reading] = {}

    def pools(self, never_asked: Collection[str] = ()) -> Pools:
        splits = {pool: FactFile(*place).facts for pool, place in self._places().items()}
        return askable_pools(self.study.labelling, **splits, never_asked=never_asked)

    def digest_of(self, data: str) -> str | None:
        """A file goes by its bytes. A folder, a glob or a Hub data set goes by its facts, which are read once."""
        if Path(data).is_file():
            return content(Path(data))
        place = self._place("train") if data == self.study.data else (data, self.study.data_options)
        return self._read(*place).ids_digest

    @property
    def facts_digest(self) -> str:
        """Of every split's facts as they are read today. It changes too if a release reads the same bytes better."""
        return digest({pool: self._read(*place).whole_digest for pool, place in self._places().items()})

    def facts_digest_of(self, file: str) -> str:
        return self._read(file, self.study.data_options).whole_digest

    @property
    def has_long_answers(self) -> bool:
        return any(self._read(*place).has_long_answers for place in self._places().values())

    def _read(self, data: str, options: DataOptions) -> _Reading:
        if (data, options) not in self._readings:
            facts = FactFile(data, options).facts
            self._readings[data, options] = _Reading(
                ids_digest=digest(sorted((fact.id, fact.relation or "") for fact in facts)),
                whole_digest=digest_of_facts(facts),
                has_long_answers=any(map(is_long, facts)),
            )
        return self._readings[data, options]

    def _places(self) -> dict[str, tuple[str, DataOptions]]:
        return {pool: self._place(pool) for pool in ("train", *self.study.splits.model_dump(exclude_none=True))}

    def _place(self, pool: str) -> tuple[str, DataOptions]:
        data, options, given = self.study.data, self.study.data_options, getattr(self.study.splits, pool)
        if given is None:
            return data, options
        if is_split_name(given):
            if Path(data).is_file():
                raise FactgapError(
                    f"{data} is one file, so it has no split named {given}.",
                    f"Give `splits.{pool}` the path of another file, with its suffix or beginning with ./",
                )
            return data, options.model_copy(update={"split": given})
        return given, options.model_copy(update={"split": None, "subset": None})
