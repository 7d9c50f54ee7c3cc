"""When a run that is to go on until its facts are learned stops, and how hard its guard holds meanwhile.

After each round, the run is asked wordings and guard prompts that it has not trained on. While the wordings are learned
and the drift is too high, the guard's weight is doubled. Once both are good, or a harder guard no longer helps, the
rate is lowered to nothing over a last stretch, which takes out the noise of the steps.
"""

from collections.abc import Sequence

from factgap.training.settings import Guard
from factgap_core.workspace import Epoch

_LAST_STRETCH = 0.5
"""Of the steps so far."""
_NEARLY = 0.1
"""A share that is this close to the aim is enough to raise the weight. One that is further off lowers it again."""
_MOST_DOUBLINGS = 1
"""Under a harder guard, its own noise moved the model further than the facts did."""


def is_nearly_learned(learned: float | None, aim: float | None) -> bool:
    """Until then, the drift decides nothing."""
    return (learned or 0) >= (aim or 0) - _NEARLY


def guard_weight(guard: Guard, aim: float | None, rounds: Sequence[Epoch]) -> float:
    """For the steps after these rounds."""
    doublings = 0
    for done in rounds if aim else ():
        if not is_nearly_learned(done.validation_learned, aim):
            doublings = max(doublings - 1, 0)
        elif (done.drift or 0) > guard.drift:
            doublings = min(doublings + 1, _MOST_DOUBLINGS)
    return guard.weight * 2**doublings


def last_stretch(guard: Guard | None, aim: float, rounds: Sequence[Epoch], most_steps: int) -> range:
    """The steps over which the rate falls. Until the rounds have decided, they are the last that are allowed."""
    latest = round(most_steps / (1 + _LAST_STRETCH))
    for count, done in enumerate(rounds, 1):
        is_settled = not guard or (done.drift or 0) <= guard.drift or done.guard_weight == _hardest(guard)
        has_stalled = count > 4 and _best(rounds[:count]) <= _best(rounds[: count - 3]) >= aim - _NEARLY
        if done.step < latest and ((is_settled and (done.validation_learned or 0) >= aim) or has_stalled):
            return range(done.step, done.step + max(round(_LAST_STRETCH * done.step), 1))
    return range(latest, most_steps)


def _hardest(guard: Guard) -> float:
    return guard.weight * 2**_MOST_DOUBLINGS


def _best(rounds: Sequence[Epoch]) -> float:
    return max(done.validation_learned or 0 for done in rounds)
