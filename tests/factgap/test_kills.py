"""A whole study, killed outright at random moments. FACTGAP_TEST_KILLS says how often."""

import json
import os
import random
import time

import pytest
import yaml

import factgap
from factgap_core.workspace import Workspace
from tests.forks import PATIENCE, forks
from tests.towns import town_study

KILLS = int(os.environ.get("FACTGAP_TEST_KILLS", 3))


def started(study, out):
    process = forks.Process(target=factgap.run, args=(study, out), daemon=True)
    process.start()
    deadline = time.monotonic() + PATIENCE
    while not (out / "workspace.json").exists() and process.is_alive() and time.monotonic() < deadline:
        time.sleep(0.005)
    return process


def results(out):
    workspace = Workspace(out)
    samples = [file for one in workspace.design().scorings for file in workspace.score_folder(one).glob("samples_*")]
    return {
        "labels": workspace.labels_file.read_bytes(),
        "weights": [file.read_bytes() for file in sorted(out.rglob("*.safetensors"))],
        "replies": [json.loads(line)["resps"] for file in samples for line in file.open()],
        "gaps": json.loads((out / "report.json").read_text())["gaps"],
    }


@pytest.mark.slow
def test_a_killed_study_ends_with_the_results_of_an_unbroken_one(tmp_path, town_model, towns):
    study, evaluation = (
        tmp_path / "study.yaml",
        {"tasks": ["id", "id_cot"], "checkpoints": ["convergence"], "untuned": False},
    )
    study.write_text(
        yaml.safe_dump(town_study(town_model, towns, evaluation=evaluation, resources={"save_minutes": 0}))
    )
    process, began = started(study, tmp_path / "unbroken"), time.monotonic()
    process.join(PATIENCE)
    length, expected, moments, killed = time.monotonic() - began, results(tmp_path / "unbroken"), random.Random(0), 0
    for attempt in range(10 * KILLS):
        out = tmp_path / f"run-{attempt}"
        process = started(study, out)
        time.sleep(moments.uniform(0, length))
        killed += process.is_alive()
        process.kill()
        process.join(PATIENCE)
        print("killed after", [file.stem for file in sorted(out.glob("stages/**/*.json"), key=os.path.getmtime)][-1:])
        rerun = started(study, out)
        rerun.join(PATIENCE)
        assert rerun.exitcode == 0
        assert results(out) == expected
        if killed == KILLS:
            break
    assert killed == KILLS
