"""Which prompts to run behind one shared prefix, and which can share a batch without much padding."""

from collections.abc import Sequence
from itertools import compress, count, groupby
from operator import ne

_SHORT = 128  # padding to so many tokens costs less than a further batch does


def common_length(a: Sequence[object], b: Sequence[object]) -> int:
    return next(compress(count(), map(ne, a, b)), min(len(a), len(b)))


def shared_length(prompts: Sequence[list[int]]) -> int:
    """The common beginning, short of any prompt's last token, whose logits are needed."""
    return min(common_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)


def group_by_prefix(prompts: Sequence[list[int]], overhead: int) -> list[list[int]]:
    """Groups of indexes, divided wherever a longer shared beginning saves more tokens than a further group costs."""

    def divided(ordered: list[int]) -> list[list[int]]:
        first, last = prompts[ordered[0]], prompts[ordered[-1]]
        shared = common_length(first, last)
        if first == last or sum(len(prompts[i]) - shared for i in ordered) <= overhead:
            return [ordered]
        groups, rest = [], []
        for _, branch in groupby(ordered, key=lambda i: prompts[i][shared : shared + 1]):
            for group in divided(list(branch)):
                if (
                    len(group) > 1
                    and (len(group) - 1) * (shared_length([prompts[i] for i in group]) - shared) > overhead
                ):
                    groups.append(group)
                else:
                    rest += group
        return [*groups, rest] if rest else groups

    return divided(sorted(range(len(prompts)), key=prompts.__getitem__)) if prompts else []


def group_by_length(lengths: Sequence[int]) -> list[list[int]]:
    """Groups of indexes, shortest first. Unless all of a group is short, its longest is at most twice its shortest."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not groups or lengths[index] > max(_SHORT, 2 * lengths[groups[-1][0]]):
            groups.append([])
        groups[-1].append(index)
    return groups
