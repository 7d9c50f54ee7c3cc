"""A user's program against release 0.1. It runs in a copy of this folder, with a model's name as its argument."""

import sys
from pathlib import Path

from factgap import FactgapError, FactScorer, compare, exact_match, load_facts, run, split

assert exact_match("the Beatles.", ["Beatles", "Fab Four"])
assert not exact_match(prediction="", answers=["The The"])

facts = load_facts("audit/as_is.jsonl", columns={"answer": "answer"}, skip_malformed=True)
assert (facts[0].question, facts[0].answers, facts[0].relation) == ("What is the capital of Peru?", ("Lima",), None)
assert facts[0].id in Path("audit/labels.jsonl").read_text(encoding="utf-8")

rows = [{"question": fact.question, "answer": fact.answers[0]} for fact in facts]
audit = split(sys.argv[1], rows, "again", abstain=True, cap_unknown=0, lenient=False, overrides={"probe": {"sets": 1}})
assert [finding.id for finding in audit] == [fact.id for fact in facts]
assert {finding.label for finding in audit} <= {"known", "unknown"}
assert len(audit.known) + len(audit.unknown) + len(audit.skipped) == len(audit.better) == audit.summary.rows == 5
assert split(sys.argv[1], "audit/as_is.jsonl", out="part", sample=2, overrides={"probe": {"sets": 1}}).summary.sampled

report = run("study.yaml", "workspace", overrides={"seeds": [0]}, cell=None)
gap = next(gap for gap in report.gaps if (gap.task, gap.metric) == ("custom_id", "exact_match"))
assert (gap.arm_a, gap.arm_b, gap.n, gap.gap) == ("known", "unknown", 8, gap.a - gap.b)
assert report.summary
assert report.page.is_file()

logs = [f"workspace/scores/{arm}/seed-0/convergence/custom_id" for arm in ("known", "unknown")]
row = next(row for row in compare(*logs) if row.metric == "exact_match")
assert (row.task, row.n, row.a, row.b, row.difference) == (gap.task, gap.n, gap.a, gap.b, gap.gap)
assert row.ci_low <= row.difference <= row.ci_high

page = "Lima is the capital of Peru."
scorer = FactScorer(splitter="sentences", cache="cache", passages=1)
result = scorer.score([("Lima", "Lima is the capital of Peru. Lima is the capital of Ghana.", page)])
assert (result.score, result.response_ratio, result.facts_per_response) == (0.5, 1, 2)
assert [fact.supported for fact in result.responses[0].facts] == [True, False]
assert scorer.verify([(page, page)])[0].supported
assert list(scorer.missing(["Quito"])) == ["Quito"]

try:
    load_facts("absent.csv")
except FactgapError as error:
    print(error)
else:
    raise AssertionError("a missing file was read")
