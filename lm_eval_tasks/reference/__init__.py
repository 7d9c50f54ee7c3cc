"""Whose split a task uses: a named workspace's, the one a checkpoint carries, or the one shipped in this folder."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from factgap_core.data import SOURCES, Source
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.families import FAMILIES, Family
from factgap_core.protocol import DataOptions, Demonstrations, DemoSource, Probe, Prompting
from factgap_core.storage import Record, read_json, read_jsonl
from factgap_core.workspace import DemonstrationList, Rephrasing, Split, Workspace

FOLDER = Path(__file__).parent


class ShippedList(Record):
    source: DemoSource
    set: int
    relation: str | None
    ids: tuple[str, ...]


class Shipped(Record):
    """`<family>.json`: ids and labels only. The facts themselves come from the data set."""

    split: Split
    known: tuple[str, ...]
    unknown: tuple[str, ...]
    demonstrations: tuple[ShippedList, ...]


class ShippedAnalysis(Record):
    """A row of `<family>.analyses.jsonl`. These are model-written."""

    id: str
    analysis: str


@dataclass(frozen=True)
class Reference:
    origin: str
    """In words, for the screen and the results file."""
    split: Split
    pool: Callable[[str], list[Fact]]
    labels: Mapping[str, str]
    demonstrations: Sequence[DemonstrationList]
    analyses: Mapping[str, str] = field(default_factory=dict)
    rephrasings: Sequence[Rephrasing] = ()
    workspace: Workspace | None = None


def find_reference(family: Family, workspace: str | Sequence[str] | None, checkpoint: str | None) -> Reference:
    folders = _folders(workspace)
    if folders:
        named = _workspace_for(family, folders)
        return _from_workspace(named, f"the workspace {named.root}")
    carried = Workspace.carried_by(Path(checkpoint)) if checkpoint else None
    if carried and carried.split().family == family:
        return _from_workspace(carried, "the checkpoint")
    return shipped_reference(family)


def _folders(workspace: str | Sequence[str] | None) -> list[Path]:
    """A text is split as PATH is, unless it names a folder as it stands."""
    if workspace and isinstance(workspace, str):
        workspace = [workspace] if Path(workspace).is_dir() else workspace.split(os.pathsep)
    return [Path(name).expanduser() for name in workspace or () if name]


def _workspace_for(family: Family, folders: Sequence[Path]) -> Workspace:
    """The only one that serves this family. A grid's folder stands for all of its workspaces."""
    opened = [one for folder in folders for one in Workspace.within(folder) or [Workspace.open(folder)]]
    splits = {one: one.split() for one in {one.root.resolve(): one for one in opened}.values()}
    serving = [one for one, split in splits.items() if split.family == family]
    if len(serving) > 1:
        raise FactgapError(
            f"Several workspaces serve the {family}_* tasks: {', '.join(str(one.root) for one in serving)}.",
            "Name only one of them in a call.",
        )
    if not serving:
        raise FactgapError(
            " ".join(
                f"The workspace {one.root} holds {split.data}, which serves only the {split.family}_* tasks."
                for one, split in splits.items()
            ),
            f"Add one for {family}_*, as in FACTGAP_WORKSPACE=FIRST{os.pathsep}SECOND. With none named, the "
            "checkpoint's split or the shipped one is used.",
        )
    return serving[0]


def _from_workspace(workspace: Workspace, origin: str) -> Reference:
    return Reference(
        origin,
        workspace.split(),
        workspace.pool,
        labels={id_: finding.label for id_, finding in workspace.findings().items()},
        demonstrations=workspace.demonstrations(),
        analyses={id_: row.analysis for id_, row in workspace.analyses().items()},
        rephrasings=workspace.rephrasings(),
        workspace=workspace,
    )


def shipped_reference(family: Family) -> Reference:
    traits = FAMILIES[family]
    if traits.data_set is None:
        raise needs_workspace(f"The {family}_* tasks ask a workspace's own facts, and none is named.")
    if not traits.has_shipped_labels:
        return _unlabelled(SOURCES[traits.data_set])
    shipped = read_json(FOLDER / f"{family}.json", Shipped)
    pools = SOURCES[shipped.split.data].pools(DataOptions())
    train = {fact.id: fact for fact in pools.train}
    labels = dict.fromkeys(shipped.known, "known") | dict.fromkeys(shipped.unknown, "unknown")
    shown = {id_ for one in shipped.demonstrations for id_ in one.ids}
    if labels.keys() != {fact.id for fact in pools.test} or not shown <= train.keys():
        raise FactgapError(
            f"This copy of {shipped.split.data} has other questions than the shipped split was measured on.",
            "Use the official copy, or make a split of this one with `factgap split` and name it in FACTGAP_WORKSPACE.",
        )
    lists = [
        DemonstrationList(**one.model_dump(exclude={"ids"}), facts=tuple(train[id_] for id_ in one.ids))
        for one in shipped.demonstrations
    ]
    analyses = shipped_analyses(family)
    return Reference("the split shipped with factgap", shipped.split, _only(pools.test), labels, lists, analyses)


def shipped_analyses(family: Family) -> dict[str, str]:
    file = FOLDER / f"{family}.analyses.jsonl"
    return {row.id: row.analysis for row in read_jsonl(file, ShippedAnalysis)} if file.exists() else {}


def _unlabelled(data: Source) -> Reference:
    """For a data set of which no split is shipped. Its demonstrations are training facts that nobody has probed."""
    pools, protocol = data.pools(DataOptions()), data.protocol("")
    settings = Demonstrations(**protocol.get("demonstrations", {}))
    split = Split(
        reference_model="none",
        data=data.name,
        family=data.family,
        prompting=Prompting(templates=protocol.get("templates", {}), decoding=protocol.get("decoding", {})),
        probe=Probe(),
        precision="auto",
        caveat=data.caveat(),
    )
    lists = [
        DemonstrationList(
            source="known", set=i + 1, relation=None, facts=tuple(pools.train[i :: settings.sets][: settings.shots])
        )
        for i in range(settings.sets)
    ]
    return Reference("no split, so any demonstrations are unprobed", split, _only(pools.test), {}, lists)


def _only(test: list[Fact]) -> Callable[[str], list[Fact]]:
    def pool(name: str) -> list[Fact]:
        if name != "test":
            raise needs_workspace(f"The shipped split covers the test pool, and not the {name} pool.")
        return test

    return pool


def needs_workspace(cause: str) -> FactgapError:
    return FactgapError(
        cause,
        "Make one with `factgap run` or `factgap split`, and name it in FACTGAP_WORKSPACE or in "
        '--metadata \'{"workspace": "DIR"}\'.',
    )
