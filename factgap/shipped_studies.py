"""The study files that come with factgap, and how a name on the command line leads to one.

A clone has them in `studies/`, and the wheel in `factgap/studies/`. `studies/paper/qa.yaml`, or `paper/qa` for short,
means the user's own file wherever the working directory has one, and otherwise the shipped file. A shipped study is
read as if it lay at that path, so the files that it includes follow the same rule.
"""

from os.path import lexists
from pathlib import Path

from factgap.shipped_files import shipped_folder
from factgap_core.errors import FactgapError
from factgap_core.progress import log

STUDY_FILES = "*/*.yaml"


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
