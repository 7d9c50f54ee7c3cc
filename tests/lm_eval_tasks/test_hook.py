"""The stock `lm_eval` command, as an evaluator types it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from factgap_core.workspace import Scoring


@pytest.mark.slow
def test_lm_eval_reproduces_a_study_beside_a_built_in_task(town_workspace, tmp_path):
    for name in ("training", "analysis"):  # the user's own
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    (data := tmp_path / "google-research-datasets" / "nq_open").mkdir(parents=True)
    for split in ("train", "validation"):
        (data / f"{split}.jsonl").write_text('{"question": "where is bak", "answer": ["France"]}\n' * 2)
    checkpoint = town_workspace.run_folder("unknown", 0) / "convergence"
    command = [Path(sys.executable).with_name("lm_eval"), "--model", "hf", "--device", "cpu", "--batch_size", "8"]
    command += ["--model_args", f"pretrained={checkpoint}", "--tasks", "custom_id,custom_unknown_cot,nq_open"]
    environment = os.environ | {"FACTGAP_WORKSPACE": str(town_workspace.root), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [*command, "--log_samples", "--output_path", "out"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "nq_open" in done.stdout

    def replies(folder, task):
        (file,) = folder.rglob(f"samples_{task}_2*.jsonl")
        return {row["doc"]["id"]: (row["resps"], row["exact_match"]) for row in map(json.loads, file.open())}

    scoring = Scoring(arm="unknown", seed=0, checkpoint="convergence", task="custom_id")
    assert replies(tmp_path / "out", "custom_id") == replies(town_workspace.score_folder(scoring), "custom_id")
    cot = scoring.model_copy(update={"task": "custom_id_cot", "demo_source": "known", "demo_set": 1})
    unknown = replies(tmp_path / "out", "custom_unknown_cot")
    assert unknown
    assert unknown.items() <= replies(town_workspace.score_folder(cot), "custom_id_cot").items()


@pytest.mark.parametrize(("off", "expected"), [("0", "False True True"), ("1", "False False True")])
def test_the_hook_is_lazy_adds_the_back_end_and_has_an_off_switch(tmp_path, off, expected):
    script = (
        "import sys; early = 'lm_eval_tasks' in sys.modules or 'lm_eval' in sys.modules; import lm_eval.models; "
        "from lm_eval.api.registry import model_registry as models; print(early, 'factgap' in models, 'hf' in models)"
    )
    environment = os.environ | {"FACTGAP_NO_HOOK": off}
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True).strip()
        == expected
    )
