"""What is to be exported: the weights, how they are asked, and the check that is about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from factgap.analysis.checks.records import LEARNED, Check, Pair
from factgap.checking.inputs import FILE, REPLIES
from factgap.training.export.prompt import Way
from factgap.training.provenance import Provenance
from factgap_core.engines.models.commits import content_identity
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, shuffled
from factgap_core.model_names import ADAPTER_CONFIG, recorded_base
from factgap_core.storage import read_json, read_jsonl

_ADAPTER, _CHECK = "adapter", "check"
"""In the folder of a `factgap train`."""


@dataclass(frozen=True)
class Source:
    folder: Path
    origin: Provenance
    check_folder: Path | None = None
    check: Check | None = None
    checked_as: str | None = None
    """The name that the check has for these very weights. None if it is about others."""

    @classmethod
    def of(cls, given: Path, named_check: Path | None, results: Sequence[Path]) -> "Source":
        folder = _model_in(given)
        origin, beside = Provenance.of(folder, results), folder.resolve().parent / _CHECK
        if named_check:
            check_folder = named_check.parent if named_check.is_file() else named_check
            if not (check_folder / FILE).is_file():
                raise FactgapError(f"--check {named_check} holds no {FILE}.", "Name the --out of a `factgap check`.")
        elif folder.resolve().name == _ADAPTER and (beside / FILE).is_file():
            check_folder = beside
        else:
            return cls(folder, origin)
        check, weights = read_json(check_folder / FILE, Check), content_identity(str(folder.resolve()))
        checked_as = next((name for name, tested in check.tested.items() if tested.weights == weights), None)
        if named_check and not checked_as:
            raise FactgapError(
                f"The check in {named_check} is not about the weights that are now in {folder}.",
                "Run `factgap check` on them, or leave out --check and name the taught facts with --data.",
            )
        return cls(folder, origin, check_folder, check, checked_as)

    @property
    def base_model(self) -> str | None:
        return recorded_base(self.folder) or self.origin.base_model

    @property
    def way(self) -> Way | None:
        if self.check and self.checked_as:
            tested = self.check.tested[self.checked_as]
            return Way(tested.chat_template, tested.thoughts, tested.prompt)
        trained = self.origin.prompting
        return Way(trained.chat_template, trained.thoughts, trained.templates.zero_shot) if trained else None

    def taught(self) -> list[Fact]:
        """The check's questions about new facts: first those of the training file, and then the reworded ones."""
        pairs = read_jsonl(self.check_folder / REPLIES, Pair) if self.check_folder else []
        facts: dict[tuple[str, str], Fact] = {}
        for measure in sorted(LEARNED, key=lambda name: name != "learned"):
            own = (Fact(**pair.model_dump(include=set(Fact.model_fields))) for pair in pairs if pair.measure == measure)
            facts |= {(fact.id, fact.question): fact for fact in shuffled(own, "export")}
        return list(facts.values())


def _model_in(given: Path) -> Path:
    for folder in (given, given / _ADAPTER):
        if any((folder / file).is_file() for file in (ADAPTER_CONFIG, "config.json")):
            return folder
    inner = sorted({str(file.parent) for name in (ADAPTER_CONFIG, "config.json") for file in given.glob(f"*/{name}")})
    remedy = f"Name one of: {', '.join(inner)}." if inner else "Name the --out of `factgap train`, or a model's folder."
    raise FactgapError(f"{given} holds neither a model nor an adapter.", remedy)
