import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from factgap_core.errors import FactgapError
from factgap_core.storage import write_text
from factgap_core.storage.ownership import RECORD_FOLDER, Owned


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and RECORD_FOLDER not in file.parts)
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def write_folder(owned, path, files):
    with owned.replacing(path) as scratch:
        for name, text in files.items():
            write_text(scratch / name, text)


def test_only_a_file_as_we_wrote_it_is_replaced_or_removed(tmp_path):
    owned, ours, theirs = Owned(tmp_path), tmp_path / "ours", tmp_path / "theirs"
    theirs.write_text("mine")
    owned.write_text(ours, "first")
    owned.write_text(ours, "second")
    with pytest.raises(FactgapError, match="theirs was not written by factgap"):
        owned.write_text(theirs, "new")
    ours.write_text("edited")
    with pytest.raises(FactgapError, match="ours has been changed since"):
        owned.check(ours)
    owned.remove(ours, theirs)
    assert contents(tmp_path) == {"ours": "edited", "theirs": "mine"}


def test_a_folder_keeps_the_users_files_and_loses_our_old_ones(tmp_path):
    owned, folder = Owned(tmp_path), tmp_path / "files"
    write_folder(owned, folder, {"a": "1", "inner/old": "1"})
    write_text(folder / "notes", "mine")
    write_folder(owned, folder, {"a": "2", "b": "2"})
    assert contents(folder) == {"a": "2", "b": "2", "notes": "mine"}
    with pytest.raises(FactgapError, match="notes was not written"):
        write_folder(owned, folder, {"a": "3", "notes": "3"})
    with pytest.raises(FactgapError, match="files was not written"):
        owned.write_text(folder, "a file")
    assert contents(folder) == {"a": "2", "b": "2", "notes": "mine"}
    owned.remove_all()
    assert list(tmp_path.rglob("*")) == [folder, folder / "notes"]


def test_a_claimed_file_may_be_edited_but_the_users_own_cannot_be_claimed(tmp_path):
    owned, study = Owned(tmp_path), tmp_path / "cost.yaml"
    study.write_text("mine")
    with pytest.raises(FactgapError, match="not written by factgap"):
        owned.claim(study)
    study.unlink()
    owned.claim(study)
    study.write_text("edited")
    owned.write_text(study, "new")
    assert contents(tmp_path) == {"cost.yaml": "new"}


def test_a_check_writes_nothing(tmp_path):
    Owned(tmp_path / "new").check(tmp_path / "new" / "report.html")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mine", [{}, {"files/notes": "mine"}])
def test_after_a_kill_before_any_rename_or_deletion_the_write_can_be_done_again(tmp_path, monkeypatch, mine):
    """A copy of the folder, made at that moment, is what a kill would have left."""
    live, numbers, copying = tmp_path / "live", count(), []
    write_folder(Owned(live), live / "files", {"a": "1", "old": "1"})
    for name, text in mine.items():
        write_text(live / name, text)

    def after_a_copy(change):
        def changed(*arguments, **options):
            if not copying:
                copying.append(True)
                shutil.copytree(live, tmp_path / f"killed-{next(numbers)}")
                copying.clear()
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patched:
        for name in ("replace", "rename", "unlink", "rmdir"):
            patched.setattr(os, name, after_a_copy(getattr(os, name)))
        write_folder(Owned(live), live / "files", {"a": "2", "b": "2"})
    assert next(numbers) > 8
    for killed in tmp_path.glob("killed-*"):
        Owned(killed).remove_leftovers()
        write_folder(Owned(killed), killed / "files", {"a": "3"})
        assert contents(killed) == {"files/a": "3"} | mine


def test_writers_at_the_same_time_lose_no_entry(tmp_path):
    files = [tmp_path / f"{number}.txt" for number in range(8)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda file: Owned(tmp_path).write_text(file, "ours"), files))
    assert Owned(tmp_path).files(tmp_path) == files


@pytest.mark.parametrize("size", [100, 10_000_000])
def test_weights_that_the_user_has_trained_further_are_theirs(tmp_path, size):
    owned, weights = Owned(tmp_path), tmp_path / "model.safetensors"
    with owned.replacing(weights) as scratch:
        scratch.write_bytes(bytes(size))
    assert owned.files(weights) == [weights]
    one_layer = size // 100
    weights.write_bytes((bytes(size // 2) + b"\1" * one_layer).ljust(size, b"\0"))
    owned.remove(weights)
    assert weights.exists()
