"""`factgap split --max-unknown`, and the flags that say which files it reads."""

import sys

import pytest

from factgap.audit.summary import tally
from factgap.cli import main
from factgap.cli.printer import GATE_FAILED
from tests.fine_tuning_files import save_lines


@pytest.fixture
def gate(command, monkeypatch, capsys):
    def gate(*arguments):
        monkeypatch.setattr(sys, "argv", ["factgap", "split", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().err

    return gate


def test_a_gate_that_checked_nothing_fails(gate, tiny_llama, tmp_path):
    rows = [{"prompt": f"q{n}", "completion": "a", "label": False} for n in range(6)]
    save_lines(tmp_path / "a.jsonl", rows[:3])
    save_lines(tmp_path / "b.jsonl", [*rows[3:], {}])
    data = ["--data", tmp_path / "a.jsonl", tmp_path / "b.jsonl", "--skip-malformed"]
    status, said = gate("--model", tiny_llama, *data, "--out", tmp_path / "out", "--max-unknown", 1)
    assert status == GATE_FAILED
    assert "No row was checked" in said
    assert "7 of 7 rows could not be checked (6 skipped, 1 malformed)" in said


@pytest.mark.parametrize(("limit", "status"), [(0.5, 0), (0.4, GATE_FAILED)])
def test_a_gate_always_says_what_it_could_not_check(gate, monkeypatch, limit, status):
    class Audit:
        summary = tally("m", "f.csv", ["known", "unknown", "skipped"], [])

    monkeypatch.setattr("factgap.api.split", lambda *_, **__: Audit)
    code, said = gate("--model", "m", "--data", "f.csv", "--out", "out", "--json", "--max-unknown", limit)
    assert (code, "1 of 3 rows could not be checked" in said) == (status, True)
