import logging
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tiny models gain nothing from threads, and rounding then stays put
os.environ["FACTGAP_NO_REPLY_CACHE"] = "1"  # here, so that commands in other processes have it too

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_workspace_from_the_shell(monkeypatch):
    monkeypatch.delenv("FACTGAP_WORKSPACE", raising=False)


@pytest.fixture(autouse=True, scope="session")
def no_links_in_the_users_cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("factgap_core.engines.models.model_source.user_cache_path", lambda _: cache)
        yield


@pytest.fixture(autouse=True, scope="session")
def every_request_is_a_fact():
    """A stand-in for the model that sorts requests, so that only the rules skip rows. Gives the real function."""
    from factgap.splitting.turns import request_kinds

    real = request_kinds.chances_of
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(request_kinds, "chances_of", lambda requests: [{"fact": 1.0} for _ in requests])
        yield real


@pytest.fixture(autouse=True, scope="session")
def scripted_judge():
    """A stand-in for the grader's entailment models. Gives the function that opens the real ones."""
    from factgap_core.grader import local_judge
    from tests.scripted_judge import WordsEntail

    real = local_judge.open_model
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local_judge, "open_model", WordsEntail)
        yield real


@pytest.fixture(autouse=True, scope="session")
def every_rewording_asks_the_same():
    """The stand-in knows no synonyms. Gives the real method."""
    from factgap_core.grader.local_judge import LocalJudge

    real = LocalJudge.say_the_same
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalJudge, "say_the_same", lambda _, pairs: [True] * len(pairs))
        yield real


@pytest.fixture
def real_judge(scripted_judge, every_rewording_asks_the_same, monkeypatch):
    monkeypatch.setattr("factgap_core.grader.local_judge.LocalJudge.say_the_same", every_rewording_asks_the_same)
    monkeypatch.setattr("factgap_core.grader.local_judge.open_model", scripted_judge)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `factgap ...` in this process, and returns its exit message (0 for success) and standard output."""
    from factgap.cli import main

    log = logging.getLogger("factgap")
    for name in ("handlers", "level", "propagate"):
        monkeypatch.setattr(log, name, [] if name == "handlers" else getattr(log, name))

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["factgap", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return command


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FACTGAP_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the real data sets: set FACTGAP_DATA to their folder")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """The folder of a tiny random model."""
    from tests.tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def town_model(tmp_path_factory):
    from tests.towns import save_town_model

    return save_town_model(tmp_path_factory.mktemp("town-model"))


@pytest.fixture(scope="session")
def towns(tmp_path_factory):
    from tests.towns import write_towns

    return write_towns(tmp_path_factory.mktemp("towns") / "towns.csv")


@pytest.fixture(scope="session")
def town_workspace(tmp_path_factory, town_model, towns):
    """A finished study. Copy it before changing it."""
    import yaml

    import factgap
    from factgap_core.workspace import Workspace
    from tests.towns import town_study

    folder = tmp_path_factory.mktemp("town-study")
    (folder / "study.yaml").write_text(yaml.safe_dump(town_study(town_model, towns)))
    factgap.run(folder / "study.yaml", folder / "out")
    return Workspace.open(folder / "out")


@pytest.fixture
def warned(monkeypatch):
    """The warnings that factgap gives, as a list that grows."""
    said = []
    monkeypatch.setattr("factgap_core.progress.log.warning", lambda text, *values: said.append(text % values))
    return said
