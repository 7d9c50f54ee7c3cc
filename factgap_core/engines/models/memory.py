"""A GPU's memory outside training: going on with smaller batches, and saying what would fit where none does."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import ceil
from typing import TypeVar

import torch

from factgap_core.engines.allocator import RUNTIME_BYTES, USABLE_SHARE, release_memory
from factgap_core.errors import FactgapError
from factgap_core.progress import log, size_in_words

U = TypeVar("U")

Work = Callable[[list[int]], Iterable[tuple[int, U]]]
"""Is given some indexes, and yields each with its result, in any order."""
Batching = Callable[[Work[U], Sequence[int]], Iterable[tuple[int, U]]]

_A_SERVER = "serve it elsewhere, and name that with --server"
_BYTES_IN_4_BITS = 0.8
"""For each parameter, with the scales, and the embeddings that stay in 16 bits."""


def in_batches_that_fit(work: Work[U], indexes: Sequence[int], at_once: int | None = None) -> Iterator[tuple[int, U]]:
    """Gives `work` all the indexes, and half as many at a time whenever memory runs out. Nothing is done twice.

    `at_once` is the most that `work` runs together, if it makes batches of its own.
    """
    waiting, size = list(indexes), len(indexes)
    done: set[int] = set()
    while waiting:
        batch = waiting[:size]
        try:
            for index, result in work(batch):
                done.add(index)
                yield index, result
        except torch.OutOfMemoryError:
            size = min(len(batch), at_once or size) // 2
            waiting = [index for index in waiting if index not in done]
        else:
            waiting = waiting[size:]
            continue
        # Only out here, since the error's traceback holds on to the batch's tensors.
        release_memory()
        if not size:
            raise _out_of_memory("even with one text at a time")
        _warn_of_smaller_batches()


def results_in_batches_that_fit(
    work: Callable[[list[int]], Iterable[U]], count: int, at_once: int | None = None
) -> list[U]:
    """The same for `work` that gives its results in order, and for all indexes below `count`."""
    found = dict(in_batches_that_fit(lambda some: zip(some, work(some), strict=True), range(count), at_once))
    return [found[index] for index in range(count)]


def in_one_batch(work: Work[U], indexes: Sequence[int]) -> Iterable[tuple[int, U]]:
    """For processes that must keep in step with each other, and so cannot each choose a size."""
    return work(list(indexes)) if indexes else ()


@cache
def _warn_of_smaller_batches() -> None:
    log.warning("The GPU ran out of memory. Going on with smaller batches, which is slower.")


@contextmanager
def explain_out_of_memory(when: str) -> Iterator[None]:
    """Around work that cannot be made smaller."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise _out_of_memory(when) from None


def _out_of_memory(when: str) -> FactgapError:
    return FactgapError(
        f"The GPU ran out of memory {when}.",
        "Stop any other program that uses it (`nvidia-smi` lists them). Or use a model in float32 with --set "
        f"precision=float16, name a 4-bit checkpoint of it, make more GPUs visible, or {_A_SERVER}. "
        "Then run the command again: finished work is kept.",
    )


def check_weights_fit(name: str, parameters: int, dtype: torch.dtype, gpus: int) -> None:
    """Refuse weights that are larger than so many of this machine's GPUs, and offer only what would fit.

    float16 is never chosen for the user: some models overflow in it, and then give wrong replies.
    """
    memory = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus))
    needed = parameters * dtype.itemsize
    if needed <= gpus * memory:
        return
    room = USABLE_SHARE * memory - RUNTIME_BYTES
    remedies = []
    if 2 * parameters <= gpus * room:
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        half, price = ("bfloat16", "") if has_bfloat16 else ("float16", "; some models, such as Gemma, overflow in it")
        remedies.append(f"--set precision={half} ({size_in_words(2 * parameters)}{price})")
    if (quantised := _BYTES_IN_4_BITS * parameters) <= gpus * room:
        remedies.append(f"a 4-bit checkpoint of it (about {size_in_words(quantised)})")
    if room > 0:
        remedies.append(f"{ceil(needed / room)} such GPUs")
    raise FactgapError(
        f"The weights of {name} take {size_in_words(needed)} in {str(dtype).removeprefix('torch.')}, "
        f"and there {'is 1 GPU' if gpus == 1 else f'are {gpus} GPUs'} of {size_in_words(memory)}.",
        "\n".join(["Each of these would fit:", *(f"  - {remedy}" for remedy in remedies), f"Or {_A_SERVER}."]),
    )
