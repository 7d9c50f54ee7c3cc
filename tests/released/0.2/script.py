"""A user's program against release 0.2. It runs in a copy of this folder, with a model's name as its argument."""

import sys
from pathlib import Path

from factgap import check, load_facts, run, split, teach

model, quick = sys.argv[1], {"probe": {"sets": 1}}

facts = load_facts("towns.jsonl", encoding="utf-8", header=True)
rows = [{"question": fact.question, "answer": fact.answers[0]} for fact in facts]
audit = split(model, rows, "again", trust_remote_code=False, workers=None, overrides=quick)
assert len(audit.known) + len(audit.unknown) + len(audit.skipped) == 5

taught = teach(model, rows, "again", holdout="holdout.jsonl", anchor_ratio=1, rewordings=1, overrides=quick)
assert [row for row in taught.teach if row in rows] == rows
assert len(taught.teach) == taught.rows + taught.added
assert taught.added == sum(taught.anchors.values()) + taught.rewordings + taught.abstentions

result = check(model, rows, "itself", base=model, labels="again", general="common", sample=2, min_learned=0.5)
assert result.measure("kept_general").difference == 0
assert result.summary[model]
assert not result.passed
assert Path("itself/check.html").is_file()

report = run("study.yaml", "workspace", trust_remote_code=False)
assert {gap.task for gap in report.gaps} == {"custom_id", "custom_id_fewshot", "custom_id_cot"}
