"""Which commit a Hub model's bare name stands for in a store's keys: the one that it meant when the store was begun.

Until a store has recorded that, dates are the evidence: when its first value was stored, when each commit came into the
Hub's cache, and when today's was made. What is stored is taken for today's commit's unless they speak against it.
"""

from functools import cache
from pathlib import Path

import huggingface_hub  # which loads each function when it is first used

from factgap_core.engines.models.commits import commits_of, snapshots_of, weights_identity
from factgap_core.engines.store import Store
from factgap_core.model_names import is_mended_on_loading, split_revision
from factgap_core.storage import model_identity

_FIRST_COMMITS = ["the commits that a bare name stands for"]


def identity_in(store: Store, model: str) -> str:
    """The model's identity in a store's keys. The bare name goes on standing for the first commit that it held."""
    name, commits = model_identity(model), commits_of(model)
    if not commits:
        return name

    def first_commits(one: Store) -> list[str]:
        recorded = Store(one.folder).get(_FIRST_COMMITS, [name])
        if recorded:
            return list(recorded[name])
        begun = one.begun
        return commits if begun is None or was_current(model, begun) else []

    own = first_commits(store)
    store.put(_FIRST_COMMITS, name, own)
    is_unmoved = own == commits and all(first_commits(other) == commits for other in store.others)
    return name if is_unmoved else weights_identity(model)


def was_current(model: str, then: float) -> bool:
    """Whether the name meant today's commits at that time. A folder's name has none, but for an adapter's base."""
    return all(_snapshot_was_current(name, snapshot, then) for name, snapshot in snapshots_of(model).items())


def _snapshot_was_current(model: str, snapshot: Path, then: float) -> bool:
    name, revision = split_revision(model)
    if is_mended_on_loading(snapshot):
        return False
    if revision == snapshot.name or _fetched(snapshot) <= then:
        return True
    branches = {file.read_text() for file in (snapshot.parents[1] / "refs").rglob("*") if file.is_file()}
    left_behind = [one for one in snapshot.parent.iterdir() if one != snapshot and one.name not in branches]
    if any(_fetched(one) <= then for one in left_behind):
        return False
    made = _date_of_commit(name, snapshot.name)
    return not left_behind if made is None else made <= then


def _fetched(snapshot: Path) -> float:
    return min(path.lstat().st_ctime for path in (snapshot, *snapshot.glob("*")))


@cache
def _date_of_commit(name: str, commit: str) -> float | None:
    try:
        date = huggingface_hub.model_info(name, revision=commit, timeout=10).last_modified
    except Exception:  # the Hub is out of reach, for which each of its releases has errors of its own
        return None
    return date.timestamp() if date else None
