"""The training, validation and test pools of a user's rows. A turn that is not about facts is in the first."""

from collections.abc import Collection, Sequence

from factgap.splitting.turns.grouping import grouped
from factgap.splitting.turns.skipping import askable
from factgap_core.data.source import Pools, divide
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, shuffled
from factgap_core.progress import log
from factgap_core.protocol import Labelling


def askable_pools(
    settings: Labelling,
    train: Sequence[Fact],
    validation: Sequence[Fact] | None = None,
    test: Sequence[Fact] | None = None,
    never_asked: Collection[str] = (),
) -> Pools:
    """A pool that is not given is drawn from `train`. A turn that is not about facts is trained on, and never asked.

    Nor are those with an id in `never_asked`.
    """
    offered = [fact for fact in train if fact.id not in never_asked]
    about_facts = {fact.id for fact in askable([*offered, *(validation or ()), *(test or ())], settings)}
    asked = {"train": [fact for fact in offered if fact.id in about_facts]}
    asked_ids = {fact.id for fact in asked["train"]}
    others = [fact for fact in train if fact.id not in asked_ids]
    for name, facts in (("validation", validation), ("test", test)):
        if facts is not None:
            asked[name] = [fact for fact in facts if fact.id in about_facts]
            if not asked[name]:
                raise FactgapError(
                    f"`splits.{name}` has no question about a fact.",
                    f"Name other rows, or leave it out to draw the {name} pool from the training rows.",
                )
    # Grouped together, so that a question has the same relation whichever split it is in.
    together = iter(grouped([fact for facts in asked.values() for fact in facts]))
    given = {name: [next(together) for _ in facts] for name, facts in asked.items()}

    drawn = divide(given["train"])
    rest = [
        *drawn.train,
        *(drawn.validation if "validation" in given else ()),
        *(drawn.test if "test" in given else ()),
    ]
    held_out = given.get("validation", drawn.validation), given.get("test", drawn.test)
    pools = Pools.disjoint(rest, *held_out)
    if repeated := len(rest) + len(held_out[0]) - len(pools.train) - len(pools.validation):
        log.warning("%d training or validation turns are left out, as a later split asks their questions.", repeated)
    if not pools.train and (validation is not None or test is not None):
        raise FactgapError(
            "Every training question is in the validation or the test split too.", "Name different rows under `splits`."
        )
    if not pools.validation and validation is not None:
        raise FactgapError(
            "Every validation question is in the test split too.",
            "Leave out `splits.validation`, and that pool is drawn from the training rows.",
        )
    return Pools(shuffled([*pools.train, *others], "pool"), pools.validation, pools.test)
