"""The folders of a clone that a wheel carries too, inside the package: `studies` and `examples`.

`studies/paper/qa.yaml`, or `paper/qa` for short, means the user's own file wherever the working directory has one, and
otherwise the shipped file. A shipped study is read as if it lay at that path, so the files that it includes follow the
same rule.
"""

from collections.abc import Iterator
from os.path import lexists
from pathlib import Path

from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.storage import write_text

STUDY_FILES = "*/*.yaml"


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


def shipped_studies() -> dict[str, Path]:
    """Each shipped file by its short name, such as `paper/qa`."""
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(shipped_folder("studies").glob(STUDY_FILES))}


def short_name(name: str | Path) -> str:
    return Path(name).as_posix().removeprefix("studies/").removesuffix(".yaml")


def find_study(name: str | Path, beside: Path = Path()) -> Path:
    """The path that a study goes by. `beside` is the folder of the file that includes it, and is tried first."""
    given, short = beside / name, short_name(name)
    if short not in shipped_studies():
        return given
    usual = Path("studies", f"{short}.yaml")
    for own in (given, given.with_suffix(".yaml"), usual):
        if lexists(own) and not own.is_dir():  # a broken link is the user's too, and must be reported
            return own
    log.info("There is no %s here, so the one shipped with factgap is used.", usual)
    return usual


def file_to_read(study: Path) -> Path:
    """Where the text of a study from `find_study` lies."""
    if study.is_file() or study.is_symlink():
        return study
    shipped = shipped_studies()
    if short_name(study) in shipped:
        return shipped[short_name(study)]
    namesakes = [name for name, file in shipped.items() if file.stem == study.stem]
    hint = f"factgap ships {' and '.join(namesakes)}." if namesakes else "`factgap studies` lists the shipped ones."
    raise FactgapError(f"There is no file {study}.", f"Check the path. {hint}")
