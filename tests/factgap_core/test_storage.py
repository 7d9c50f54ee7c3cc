import os

import pytest

from factgap_core.storage import duplicate


@pytest.mark.parametrize("has_links", [True, False])
def test_a_duplicate_shares_only_its_weights_and_only_where_the_disk_has_links(tmp_path, monkeypatch, has_links):
    def refuse(*paths):
        raise PermissionError("Operation not permitted")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    old, new, names = tmp_path / "old", tmp_path / "new", ("inner/model.safetensors", "config.json")
    (old / "inner").mkdir(parents=True)
    for name in names:
        (old / name).write_text(name)
    duplicate(old, new)
    assert [(new / name).read_text() for name in names] == list(names)
    assert [(new / name).samefile(old / name) for name in names] == [has_links, False]
