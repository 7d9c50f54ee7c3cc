"""The folders of a clone that a wheel carries too, inside the package: `studies` and `examples`."""

from collections.abc import Iterator
from os.path import lexists
from pathlib import Path

from factgap_core.progress import log
from factgap_core.storage import write_text


def shipped_folder(name: str) -> Path:
    package = Path(__file__).resolve().parent
    return package / name if (package / name).is_dir() else package.parent / name


def copy_out(name: str, pattern: str, folder: Path) -> Iterator[Path]:
    """Copy a shipped folder's matching files into `folder`, and yield each copy. A file that is there is left."""
    source = shipped_folder(name)
    for file in sorted(source.glob(pattern)):
        target = folder / file.relative_to(source)
        if lexists(target):
            log.warning("%s is there already, and is left as it is.", target)
        else:
            write_text(target, file.read_text(encoding="utf-8"))
            yield target
