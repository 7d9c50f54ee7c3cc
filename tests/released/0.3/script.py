"""A user's program against release 0.3. It runs in a copy of this folder, with a model's name as its argument."""

import sys
from pathlib import Path

from factgap import grade, run, split, train

model = sys.argv[1]

audit = split(model, "pages", "again", overrides={"probe": {"sets": 1}})
assert audit.summary.rows == 6
assert Path("again/rows.jsonl").is_file()

trained = train(model, "towns.jsonl", "mine", holdout="holdout.jsonl", sample=2, overrides={"training": {"steps": 2}})
assert (trained.adapter / "adapter_config.json").is_file()
assert trained.verdict != "fit"
assert trained.check.measure("learned").n == 2

replies = [{"question": "Which country is Pune in?", "answers": ["India"], "reply": text} for text in ("India", "")]
right, empty = grade(replies)
assert (right.verdict, right.step, empty.step) == ("right", "exact", "empty")

report = run("study.yaml", "workspace")
assert {gap.task for gap in report.gaps} == {"custom_id", "custom_id_fewshot", "custom_id_cot"}
