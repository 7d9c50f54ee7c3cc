"""An error that needs no model is given before the libraries that take seconds to import."""

import json
import subprocess
import sys

from factgap_core.workspace import Workspace

SLOW = (
    "torch",
    "transformers",
    "lm_eval",
    "datasets",
    "peft",
    "openai",
    "matplotlib",
    "scipy.special",
    "huggingface_hub.hf_api",
)
RUN_EACH = f"""
import json, sys
from factgap.cli import main

for command in sys.argv[1:]:
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as stop:
        print(json.dumps([str(stop.code), [name for name in {SLOW} if name in sys.modules]]))
"""
CHECK = "check --model tuned --base base --data"
ERRORS = {
    "split --model m --data rows.jsonl --out locked": "Another factgap is working",
    "split --model m --data missing.jsonl --out out": "missing.jsonl is neither",
    "split --model m --data broken.jsonl --out out": "broken.jsonl",
    "split --model m --data rows.jsonl --out out --set probe.sets=0": "probe.sets",
    "run study.yaml --out locked": "Another factgap is working",
    "run missing.yaml": "missing.yaml",
    "run study.yaml --out out --set data=missing.jsonl": "missing.jsonl is neither",
    "run study.yaml --out out --set data=broken.jsonl": "broken.jsonl",
    "run study.yaml --out out --set training.epochs=0": "training.epochs",
    f"{CHECK} rows.jsonl --out locked": "Another factgap is working",
    f"{CHECK} missing.jsonl --out out": "missing.jsonl",
    f"{CHECK} rows.jsonl --out out --set probe.sets=0": "probe.sets",
    "check --model adapter --data missing.jsonl --out out": "missing.jsonl",
    "teach --model m --data missing.jsonl --out out": "missing.jsonl",
}


def test_no_slow_library_is_imported_for_them(tmp_path):
    rows = "".join(json.dumps({"question": f"Where is town {n}?", "answer": "Peru"}) + "\n" for n in range(8))
    (tmp_path / "rows.jsonl").write_text(rows)
    (tmp_path / "broken.jsonl").write_text(rows + '{"question"\n')
    (tmp_path / "study.yaml").write_text("model: m\ndata: rows.jsonl\n")
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter" / "adapter_config.json").write_text('{"base_model_name_or_path": "base"}')
    with Workspace.create(tmp_path / "locked").locked():
        script = [sys.executable, "-c", RUN_EACH, *ERRORS]
        lines = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    for (command, expected), (message, imported) in zip(ERRORS.items(), map(json.loads, lines), strict=True):
        assert expected in message, command
        assert not imported, command
