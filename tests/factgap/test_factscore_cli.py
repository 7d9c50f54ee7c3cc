import json

import pytest
import typer
from typer.testing import CliRunner

from factgap.cli import factscore
from factgap_core.errors import FactgapError
from tests.factscore_ext.scripted import by_words, chat
from tests.loopback import recording

ROWS = [
    {"topic": "Ada [I]", "output": "Ada [I] was a poet and a spy.", "cat": ["rare"]},
    {"topic": "Ada [I]", "output": None},
    {"topic": "Bo", "output": "He ran.", "evidence": ["He sat.", "He ran."]},
]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def model(message):
    if "Facts:" in message:
        return "- Ada [I] was a poet.\n- Ada [I] was a spy." if "Ada" in message else "- Bo ran."
    return "Hmm" if "Claim: ???" in message else by_words(message)


@pytest.fixture
def run(tmp_path):
    app = typer.Typer()
    app.add_typer(factscore.app, name="factscore")
    with recording(chat(model)) as (url, _):

        def run(*args):
            options = ["--judge", "j", "--judge-url", url, "--key-variable", "NO_KEY", "--cache", tmp_path / "cache"]
            if args[0] != "verify":
                options += ["--splitter", "s", "--splitter-url", url]
            return CliRunner().invoke(app, ["factscore", *map(str, [*args, *options])], catch_exceptions=False)

        yield run


@pytest.fixture
def inputs(tmp_path):
    pages = write(tmp_path / "pages.jsonl", [{"title": "Ada [I]", "text": "She was a poet."}])
    return write(tmp_path / "rows.jsonl", ROWS), "--knowledge", pages


def test_json_has_the_score_and_every_fact(run, inputs, tmp_path):
    result = json.loads(run(*inputs, "--json", "--out", tmp_path / "new/out.json").stdout)
    assert result == json.loads((tmp_path / "new/out.json").read_text())
    assert (result["score"], result["abstained"], result["facts_per_response"]) == (0.75, 1, 1.5)
    facts = [(fact["text"], fact["supported"]) for response in result["responses"] for fact in response["facts"]]
    assert facts == [("Ada [I] was a poet.", True), ("Ada [I] was a spy.", False), ("Bo ran.", True)]


def test_the_summary_names_its_method_and_options_may_come_first(run, inputs):
    summary = " ".join(run(*inputs[1:], inputs[0]).stdout.split())
    for part in ("FActScore 0.750", "response ratio 0.667", "splitter s at", "retriever bm25", "judge j at"):
        assert part in summary


def test_missing_topics_stop_it_unless_skipped(run, inputs):
    with pytest.raises(FactgapError, match=r"'Ada \[I\]': no evidence"):
        run(inputs[0])
    result = json.loads(run(inputs[0], "--skip-missing", "--json").stdout)
    assert (result["score"], result["skipped"]) == (1, 2)


def test_verify_returns_each_row_with_its_verdict(run, tmp_path):
    rows = [{"id": n, "claim": claim, "evidence": "Bo ran."} for n, claim in enumerate(["Bo ran.", "Bo flew.", "???"])]
    result = run("verify", write(tmp_path / "claims.jsonl", rows))
    judged = [json.loads(line) for line in result.stdout.splitlines()]
    assert [{key: row[key] for key in rows[0]} for row in judged] == rows
    assert [row["supported"] for row in judged] == [True, False, None]
    assert "Hmm" in judged[2]["error"]
    assert (result.exit_code, run("verify", write(tmp_path / "claims.jsonl", rows[2:])).exit_code) == (0, 1)


@pytest.mark.parametrize("index", [0, 2])
def test_an_input_is_never_overwritten(run, inputs, index):
    before = inputs[index].read_bytes()
    with pytest.raises(FactgapError, match="would overwrite an input"):
        run(*inputs, "--out", inputs[index])
    assert inputs[index].read_bytes() == before


@pytest.mark.parametrize("command", ["score", "verify"])
def test_out_replaces_only_what_the_command_wrote(run, inputs, tmp_path, command):
    claims = write(tmp_path / "claims.jsonl", [{"judge": "me", "claim": "Bo ran.", "evidence": "Bo ran."}])
    arguments, out = inputs if command == "score" else ("verify", claims), tmp_path / "out.json"
    for _ in range(2):
        assert run(*arguments, "--out", out).exit_code == 0
    annotated = json.dumps(json.loads(out.read_text()) | {"my note": "wrong"}).encode()
    for own in (annotated, b"notes", b'{"score": 1}', b"[1]", b"\xff\xfe"):
        out.write_bytes(own)
        with pytest.raises(FactgapError, match="not the output of an earlier run"):
            run(*arguments, "--out", out)
        assert out.read_bytes() == own


def test_scores_that_name_no_method_version_are_ours_too(run, inputs, tmp_path):
    result = json.loads(run(*inputs, "--json").stdout)
    assert result["method"].pop("version") == 2
    out = write(tmp_path / "out.json", [result])
    run(*inputs, "--out", out)
    assert json.loads(out.read_text())["method"]["version"] == 2


def test_the_named_encoding_reads_the_rows_and_the_pages(run, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"topic": "Łódź", "output": "Bo ran."}', encoding="cp1250")
    (tmp_path / "pages.jsonl").write_text('{"title": "Łódź", "text": "Bo ran to Kęty."}', encoding="cp1250")
    result = run(tmp_path / "rows.jsonl", "--knowledge", tmp_path / "pages.jsonl", "--encoding", "cp1250", "--json")
    (response,) = json.loads(result.stdout)["responses"]
    assert (response["topic"], response["facts"][0]["evidence"]) == ("Łódź", ["Bo ran to Kęty."])


@pytest.mark.parametrize(("option", "value"), [("--gamma", -1), ("--threshold", 50), ("--passages", 0)])
def test_a_bad_setting_is_named(run, inputs, option, value):
    with pytest.raises(FactgapError, match=f"`{option[2:]}` cannot be {value}"):
        run(*inputs, option, value)
