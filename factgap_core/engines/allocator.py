"""How freed memory is treated, by the C library's allocator and by Python. Importing this needs no torch.

factgap's own commands and worker processes call `keep_freed_memory`. A program that imports factgap is left as it is.
"""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

USABLE_SHARE = 0.9
"""Of a GPU's memory. The rest goes to the driver, and to gaps between allocations."""
RUNTIME_BYTES = 2 << 30
"""CUDA's context, communication buffers and fragmentation."""

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and the next layer then faults its pages in again."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 1 << 28)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def release_memory() -> None:
    """After the last reference to a model is gone: let the next stage, or process, have its memory."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if _GLIBC:  # one stage's tensors do not fit another's gaps
        _GLIBC.malloc_trim(0)


@contextmanager
def seldom_collected() -> Iterator[None]:
    """For making many small objects with no cycles. Python's collector would take them for lasting ones, and then
    search the whole heap while a GPU waits."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS if usual[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
