import pytest

from factgap import FactgapError
from factgap_core.storage import replacing, write_jsonl, write_text
from factgap_core.workspace import Workspace


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def rows():
        yield {"a": 1}
        raise OSError("disk full")

    write_text(tmp_path / "rows.jsonl", "old")
    with pytest.raises(OSError, match="disk full"):
        write_jsonl(tmp_path / "rows.jsonl", rows())
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("rows.jsonl", "old")]


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with replacing(tmp_path / "folder") as scratch:
            write_text(scratch / name, "")
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "second"]


def test_a_workspace_in_use_is_refused_and_free_afterwards(tmp_path):
    workspace = Workspace.create(tmp_path)
    with workspace.locked(), pytest.raises(FactgapError, match="Another factgap"), Workspace.open(tmp_path).locked():
        pass
    with workspace.locked():
        pass


def test_a_workspace_leaves_the_unfinished_files_of_one_inside_it_and_the_users(tmp_path):
    outer, inner = Workspace.create(tmp_path), Workspace.create(tmp_path / "cost")
    mine = [tmp_path / name for name in (".lock", ".labels.jsonl.1.partial", "downloads/.film.partial")]
    for file in mine:
        write_text(file, "mine")
    with inner.locked(), inner.owned.replacing(inner.arm_file("known")) as scratch:
        scratch.write_text("under way")
        with outer.locked():
            pass
    assert inner.arm_file("known").read_text() == "under way"
    assert [file.read_text() for file in mine] == ["mine"] * 3


def test_a_newer_format_is_refused(tmp_path):
    write_text(tmp_path / "workspace.json", '{"format": 3, "novelty": true}')
    with pytest.raises(FactgapError, match="Upgrade"):
        Workspace.open(tmp_path)


def test_a_grid_is_not_a_workspace_but_names_its_cells(tmp_path):
    Workspace.create(tmp_path / "model" / "eq")
    with pytest.raises(FactgapError, match=r"Name one of: .*model/eq"):
        Workspace.open(tmp_path)


def test_a_folder_with_files_that_would_be_overwritten_is_refused(tmp_path):
    for name in ("study.yaml", "facts.csv", "labels.jsonl"):
        write_text(tmp_path / name, "mine")
    with pytest.raises(FactgapError, match=r"has labels\.jsonl, which"):
        Workspace.create(tmp_path)
    (tmp_path / "labels.jsonl").unlink()
    assert Workspace.create(tmp_path).root == tmp_path
