"""What a check advises after `factgap train`, for each measure that has become worse."""

from pathlib import Path

import pytest

from factgap.analysis.checks.records import Check
from factgap.analysis.checks.sentences import _remedies_with_train

STORED = Path(__file__).parents[1] / "released/0.3/trained/check/check.json"


@pytest.mark.parametrize(
    ("name", "change", "flag"),
    [("kept_general", -0.3, "training.guard.weight"), ("leaked", 0.3, "--abstain"), ("made_up", 0.3, "--abstain")],
)
def test_only_the_remedy_for_what_became_worse_is_named(name, change, flag):
    check = Check.model_validate_json(STORED.read_bytes())
    moved = {"difference": change, "ci_low": change - 0.1, "ci_high": change + 0.1}
    row = check.measure(name).model_copy(update=moved)
    (step,) = _remedies_with_train(check.model_copy(update={"measures": [row]}), row.model, 0.9)
    assert flag in step
