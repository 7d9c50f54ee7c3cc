"""How much room a disk has, and what to tell the user when a write finds none. Importing this does not import torch.

The libraries that write weights each hide the system's error in their own way. safetensors and tokenizers keep only its
text, `torch.save` raises an error of its own while handling it, and torch's checkpoints wrap that once more.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from factgap_core.errors import FactgapError

_RESUME = "run the same command. What was saved is kept."


def nearest_existing(path: Path) -> Path:
    """The path, or the closest folder above it that exists: that is on the disk where it would be made."""
    path = path.resolve()
    return next(folder for folder in (path, *path.parents) if folder.exists())


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(nearest_existing(path)).free


def no_room_code(error: BaseException) -> int | None:
    """The system's code for a full disk, a used-up quota or a file over its size limit, if that is behind the error."""
    link: BaseException | None = error
    seen = []
    while link is not None and link not in seen:
        seen.append(link)
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if getattr(link, "errno", None) == code or os.strerror(code) in str(link):
                return code
        if "No usable temporary directory" in str(link):  # tempfile could write to none, and torch wants one on import
            return errno.ENOSPC
        link = link.__cause__ or link.__context__
    return None


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Explain a write that finds no room."""
    try:
        yield
    except (FactgapError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # torch's CheckpointException is no Exception
        match no_room_code(error):
            case errno.ENOSPC:
                raise FactgapError(f"The disk of {folder} is full.", f"Free some space and {_RESUME}") from error
            case errno.EDQUOT:
                raise FactgapError(
                    f"Your quota on the disk of {folder} is full.", f"Free some space or have it raised, and {_RESUME}"
                ) from error
            case errno.EFBIG:
                raise FactgapError(
                    f"A file in {folder} is larger than its disk or `ulimit -f` allows.",
                    f"Raise that limit or move the folder to another disk, and {_RESUME}",
                ) from error
        raise
