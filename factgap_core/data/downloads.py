"""Where a data set's files are: under FACTGAP_DATA, or in the user's cache, fetched from its official home."""

import errno
import os
import zipfile
from pathlib import Path

import platformdirs

from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.storage import replacing


def local_folder(name: str) -> Path | None:
    """The data set's folder under FACTGAP_DATA, or None if that variable is not set."""
    if not (root := os.environ.get("FACTGAP_DATA")):
        return None
    if not (folder := Path(root) / name).is_dir():
        raise FactgapError(
            f"FACTGAP_DATA is {root}, which has no folder {name}.", "Put the data set there, or unset FACTGAP_DATA."
        )
    return folder


def cache_folder() -> Path:
    return platformdirs.user_cache_path("factgap") / "data"


def existing(path: Path) -> Path:
    if not path.is_file():
        raise FactgapError(f"The data set's file {path} is missing.", "Copy the whole data set; see docs/studies.md.")
    return path


def unzipped(url: str, name: str) -> Path:
    """The folder that the archive at `url` unpacks to. It is in the cache whole, or not at all."""
    import pooch

    folder = cache_folder() / name
    if not folder.is_dir():
        log.info("Downloading %s", url)
        try:
            with replacing(folder) as scratch:
                scratch.mkdir()
                archive = scratch / "archive.zip"
                pooch.HTTPDownloader(progressbar=True, timeout=60)(url, str(archive), None)
                with zipfile.ZipFile(archive) as files:
                    files.extractall(scratch)
                archive.unlink()
        except (OSError, zipfile.BadZipFile) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise
            raise _unreachable(url, name, error) from error
    return folder


def hub_file(repository: str, file: str, name: str) -> Path:
    """One file of a data set on the Hugging Face Hub, through its cache."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, repo_type="dataset"))
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        raise _unreachable(f"{file} of {repository} on the Hugging Face Hub", name, error) from error


def _unreachable(what: str, name: str, error: Exception) -> FactgapError:
    return FactgapError(
        f"Could not download {what} ({type(error).__name__}).",
        f"Check the network connection, or put a copy in DIR/{name} and set FACTGAP_DATA=DIR (see docs/studies.md).",
    )
