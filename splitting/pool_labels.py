"""A data set's pools, labels and demonstrations, with no more probing than the study needs."""

from collections import Counter
from dataclasses import replace

from factgap.splitting.arms import Candidates
from factgap.splitting.demonstrations import choose_demonstrations, shown_facts
from factgap.splitting.labelling import Labeller
from factgap.splitting.no_evidence import suspicions
from factgap.splitting.settings import Scope
from factgap_core.data.source import Pools, Source
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, by_relation
from factgap_core.progress import log
from factgap_core.protocol import POOLS, Arm, Demonstrations, Sizes
from factgap_core.workspace import DemonstrationList, Split, Workspace


def limited(pools: Pools, sizes: Sizes, source: Source) -> Pools:
    """The pools, cut to a study's sizes. The probe's examples stay those of the whole training pool."""
    if not (pools.train and pools.validation and pools.test):
        raise FactgapError(
            f"{source.name} has too few distinct questions for a training, a validation and a test pool.",
            "A study needs a hundred or more. `factgap split` labels a file of five rows and up.",
        )
    cut = Pools(pools.train[: sizes.train], pools.validation[: sizes.validation], pools.test[: sizes.test])
    return replace(cut, examples=pools.examples or pools.train)


def make_split(workspace: Workspace, pools: Pools, label: Labeller, settings: Demonstrations, scope: Scope) -> None:
    split = label.split
    findings = _label_train(pools.train, label, split, settings, scope)
    for text in (*label.split.departures, *suspicions(list(findings.values()))):
        log.warning("%s", text)
    lists = _demonstrations(pools.train, findings, split, settings, scope)
    if scope.train in ("balanced", "matched"):  # fail now, before the test pool's turn, if there can be no arms
        Candidates(pools.train, findings, shown_facts(lists), split.per_relation, None).arm(Arm())
    for name in ("validation", "test") if scope.validation else ("test",):
        findings |= {row.id: row for row in label(getattr(pools, name), f"Probing the {name} pool")}
    for name in POOLS:
        workspace.owned.write_jsonl(workspace.pool_file(name), getattr(pools, name))
    workspace.owned.write_jsonl(workspace.labels_file, findings.values())
    workspace.owned.write_jsonl(workspace.demonstrations_file, lists)
    workspace.owned.write_json(workspace.split_file, label.split)
    counts = Counter(row.label for row in findings.values())
    log.info("%s knows %d of the %d facts probed.", split.reference_model, counts["known"], len(findings))


def _demonstrations(
    train: list[Fact], findings: dict[str, Finding], split: Split, settings: Demonstrations, scope: Scope
) -> list[DemonstrationList]:
    share = 1.0 if scope.train == "demonstrations" else 1 / 3
    return choose_demonstrations(train, findings, settings, split.per_relation, share)


def _label_train(
    train: list[Fact], label: Labeller, split: Split, settings: Demonstrations, scope: Scope
) -> dict[str, Finding]:
    findings: dict[str, Finding] = {}
    size, shown = split.sizes.arm, settings.sets * settings.shots

    def more_for_arms(size: int) -> list[Fact]:
        withheld = shown_facts(_demonstrations(train, findings, split, settings, scope))
        candidates = Candidates(train, findings, withheld, split.per_relation, size)
        pairs = len(candidates.pairs(matched=scope.train == "matched"))
        if pairs == size:
            return []
        # Two facts a pair at best, and then as many as the yield so far suggests, but at most as many again.
        count = min((size - pairs) * len(findings) // max(pairs, 1), len(findings)) if findings else 2 * (size + shown)
        return train[len(findings) :][: max(count, 64)]

    def more_for_demonstrations() -> list[Fact]:
        wave = []
        for facts in by_relation(train).values() if split.per_relation else [train]:
            counts = Counter(findings[fact.id].label for fact in facts if fact.id in findings)
            if min(counts["known"], counts["unknown"]) < shown:
                wave += facts[counts.total() : settings.search][:32]
        return wave

    def more() -> list[Fact]:
        if scope.train == "demonstrations":
            return more_for_demonstrations()
        return train[len(findings) :] if scope.train == "all" or size is None else more_for_arms(size)

    while wave := more():
        findings |= {row.id: row for row in label(wave, "Probing the training pool")}
    return findings
