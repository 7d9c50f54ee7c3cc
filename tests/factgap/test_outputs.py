"""What `split` and `teach` write and say by default. The files in `own_files` are invented and model-written."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import factgap
from factgap.audit.display import for_terminal
from factgap.cli.printer import GATE_FAILED, Result, end
from factgap.splitting.labelling import reference_engine
from factgap.splitting.questions.rewordings import Rewording
from factgap.splitting.turns.luck import asked_once
from factgap.study.grid import read_grid
from factgap_core.facts import Fact, Finding
from factgap_core.grader import Grader
from factgap_core.inert import is_inert
from factgap_core.progress import log
from factgap_core.workspace import Workspace
from tests.factgap.capitals import as_flags, lines_of
from tests.loopback import completion, serving
from tests.mock_servers import last_turn

FILES = Path(__file__).parent / "own_files"
PRIVATE = FILES / "private_facts.csv"
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
ESCAPES = "Rome\x1b[2J\x9b2J\u202e"
# What the model says when it is asked plainly, after examples, and in a sample after examples.
SAYS = {
    "Microsoft": ("It was founded by Bill Gates.", "Bill Gates", "Bill Gates"),
    "Meerut": ("Meerut is in India.", "India", "India"),
    "Ningbo": (f"Ningbo is in {ESCAPES}.", "Nigeria", "China"),
    "Chuncheon": ("Chuncheon is in Nepal.", "Korea", "Korea"),
    "Denver": ("Denver is in the United States.", "Colorado", "Colorado"),
    "Ejura": ("", "Ghana", "Ghana"),
    "Saqqez": (ESCAPES,) * 3,
}
LANDS = {"Meerut": "India", "Ningbo": "China", "Chuncheon": "Korea", "Denver": "United States"}
LANDS |= {"Ejura": "Ghana", "Saqqez": "Iran"}
TOWNS = [{"question": f"Which land holds {town}?", "answer": land, "set": town[0]} for town, land in LANDS.items()]


@pytest.fixture(scope="module")
def settings():
    def respond(path, request):
        plainly, greedy, sampled = next((SAYS[name] for name in SAYS if name in last_turn(request)), ("Rome",) * 3)
        reply = plainly if len(request["messages"]) == 1 else sampled if request["temperature"] else greedy
        return completion(path, *[reply] * request.get("n", 1))

    with serving(respond) as url:
        probe = {"sets": 1, "samples": 1, "server": {"url": url, "model": "m"}}
        yield {"chat_template": True, "probe": probe, "decoding": {"top_k": None}, "labelling": {"skip_by": "rules"}}


@pytest.fixture
def towns_file(tmp_path):
    (file := tmp_path / "towns.jsonl").write_text("".join(json.dumps(row) + "\n" for row in TOWNS))
    return file


def test_a_plain_split_drops_nothing_and_leads_to_teach(settings, command, tmp_path):
    status, printed = command("split", "--model=m", "--data", PRIVATE, "--out", tmp_path, *as_flags(settings))
    assert status == 0
    assert not [*tmp_path.glob("better*"), *tmp_path.glob("cost*")]
    assert "better" not in printed and "better" not in (tmp_path / "summary.html").read_text().partition("<header>")[2]
    assert shlex.split(printed.splitlines()[-1])[:2] == ["factgap", "teach"]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["better"], summary["command"], summary["unknown"]) == (None, None, 5)
    assert factgap.split("m", TOWNS, overrides=settings).better is None

    factgap.split("m", PRIVATE, tmp_path, cap_unknown=0, overrides=settings)
    assert (tmp_path / "better.csv").read_text().splitlines() == [
        "question,answer",
        "Who founded Microsoft?,Bill Gates",
    ]


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.slow
def test_an_earlier_better_file_and_its_study_are_set_aside_whole(settings, towns_file, tmp_path, caplog, in_memory):
    out = tmp_path / "out"
    factgap.split("m", TOWNS if in_memory else towns_file, out, cap_unknown=0, overrides=settings)
    (out / "cost.yaml").write_text((out / "cost.yaml").read_text().replace("epochs: 3", "epochs: 7"))
    before = {
        path.name: path.read_bytes() for name in ("better", "cost", "labels", "as_is") for path in out.glob(f"{name}.*")
    }
    for _ in range(2):
        factgap.split("m", TOWNS[1:] if in_memory else PRIVATE, out, overrides=settings)
    assert [path.name for name in ("better", "cost", "earlier") for path in out.glob(f"{name}*")] == ["earlier-1"]
    assert {name: (out / "earlier-1" / name).read_bytes() for name in before} == before
    assert f"better.jsonl and cost.yaml to {out / 'earlier-1'}" in caplog.text
    (study,) = read_grid(out / "earlier-1" / "cost.yaml").cells.values()
    assert [len(factgap.load_facts(arm.file)) for arm in study.arms.values()] == [5, 6]

    factgap.split("m", towns_file, out, abstain=True, overrides=settings)
    assert yaml.safe_load((out / "cost.yaml").read_text())["training"]["epochs"] == 7
    (out / "better.jsonl").write_text("edited")
    factgap.split("m", towns_file, out, overrides=settings)
    assert (out / "better.jsonl").read_text() == "edited" and "is not from this run" in caplog.text
    assert (out / "earlier-2" / "cost.yaml").is_file()


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_released_folder_loses_nothing_to_a_plain_split(settings, tmp_path, release):
    stored = Path(__file__).parents[1] / "released" / release / "audit"
    factgap.split("m", PRIVATE, out := shutil.copytree(stored, tmp_path / "out"), overrides=settings)
    for name in ("better.jsonl", "cost.yaml"):
        assert not (out / name).exists()
        assert (out / "earlier-1" / name).read_bytes() == (stored / name).read_bytes()


def test_every_summary_counts_what_the_model_answers_when_it_is_asked(settings, towns_file, tmp_path, capsys):
    audit = factgap.split("m", towns_file, tmp_path / "out", group_by="set", overrides=settings)
    assert [(one.label, one.lucky) for one in audit] == [
        ("known", False),
        ("known", True),  # by a sample
        ("known", True),  # only after examples
        ("known", False),  # only without them
        ("known", False),  # an empty reply is no evidence, so the probe's first decides
        ("unknown", None),
    ]
    summary = audit.summary
    assert (summary.answered, summary.lucky, summary.known, summary.answered_share) == (3, 2, 5, 0.5)
    assert (summary.relations[0].lucky, {one.value for one in summary.groups if one.lucky}) == (2, {"N", "C"})
    end(Result(for_terminal(summary)))
    printed, page = capsys.readouterr().out, summary.page.read_text()
    assert printed.startswith("Asked once, m answers 3 of the 6 labelled rows of towns.jsonl (50.0%).\nAnswered 3, ")
    assert re.search(r"which land holds … +6 +3 +2 +50%", printed)
    assert "3 Answered" in page and "2 Known by luck" in page

    taught = factgap.teach("m", towns_file, tmp_path / "out", anchor_ratio=0, overrides=settings)
    assert (taught.known, taught.lucky, taught.kinds[0].lucky) == (5, 2, 2)
    sample = factgap.split("m", TOWNS, sample=5, overrides=settings).summary
    assert sample.answered_ci_low < sample.answered_share < sample.answered_ci_high < sample.ci_high


def test_a_known_long_answer_is_asked_once_too(settings, tmp_path):
    factgap.split("m", TOWNS, tmp_path, overrides=settings)
    split = Workspace(tmp_path).split()
    sentences = ["Meerut is in India.", "Ningbo is in China.", "Ningbo is a port of Zhejiang, in the east of China."]
    facts = [Fact(question=f"Where is {text.split()[0]}?", answers=(text,)) for text in sentences]
    found = [Finding(id=fact.id, question=fact.question, label="known") for fact in facts]
    asked = asked_once(reference_engine(split), split, facts, found, Grader())
    assert [one.lucky for one in asked] == [False, True, True]


def test_the_gate_counts_lucky_rows_as_not_known_unless_the_user_vouches(settings, towns_file, command, tmp_path):
    def status(*flags):
        return command(
            "split", "--model=m", "--data", towns_file, "--out", tmp_path / "out", *as_flags(settings), *flags
        )[0]

    assert [status("--max-unknown=0.49"), status("--max-unknown=0.5")] == [GATE_FAILED, 0]
    assert status("--max-unknown=0.34", "--keep-where=set=N") == 0
    (tmp_path / "out" / "corrections.jsonl").write_text(
        json.dumps({"question": TOWNS[1]["question"], "label": "known"})
    )
    assert status("--max-unknown=0.34") == 0


def test_an_abstaining_row_has_no_reasoning_that_gives_the_answer(settings, tmp_path):
    rows = [*lines_of(FILES / "reasoning_column.jsonl"), {"question": "Which country is Meerut located in?"}]
    rows[-1] |= {"reasoning": "It is near Delhi.", "answer": "India"}
    better = factgap.split("m", rows, abstain=True, overrides=settings).better
    assert better == [*(row | {"reasoning": "", "answer": "I don't know"} for row in rows[:4]), rows[4]]


def test_added_rows_have_the_files_tags_and_no_other_rows_thoughts(settings, tmp_path):
    taught = factgap.teach("m", FILES / "tagged_answers.jsonl", tmp_path, abstain=True, overrides=settings)
    own, written = lines_of(FILES / "tagged_answers.jsonl"), lines_of(taught.path)
    assert all(re.fullmatch("<think>.*</think><answer>.+</answer>", row["completion"]) for row in written)
    assert [row for row in written if row in own] == own
    declined = [row for row in taught.added_rows if row.role == "abstention"]
    assert declined
    for row in declined:
        assert {"prompt": row.question, "completion": f"<think></think><answer>{row.answer}</answer>"} in written


def test_a_models_formulas_and_escapes_stay_out_of_the_teaching_file(settings, tmp_path, monkeypatch):
    bad = ['=HYPERLINK("x")', "+A1", "-1+1", "@SUM(A1)", " ＝1", "Bo;=1+1", ESCAPES, "Bo\x07"]

    def own_replies(model, prompts, must_end):
        pairs = [(f"Who founded Firm{n}?", text) for n, text in enumerate([*bad, "Al Bo"])]
        pairs += [(f"{text} Who founded Mill{n}?", "Cy") for n, text in enumerate(bad)]
        return [*(Fact(question=q, answers=(a,)) for q, a in pairs), *[None] * len(prompts)][: len(prompts)]

    def rewordings(writer, facts, *_, **__):
        def worded(fact, text):
            return Rewording(fact.model_copy(update={"question": f"{text} {fact.question}"}), "writer")

        return {fact.id: [worded(fact, text) for text in bad] for fact in facts}

    monkeypatch.setattr("factgap.splitting.teaching.additions.own_replies", own_replies)
    monkeypatch.setattr("factgap.splitting.teaching.additions.forms_of", lambda _: [])
    monkeypatch.setattr("factgap.splitting.teaching.additions.rewordings", rewordings)
    (file := tmp_path / "own.csv").write_text(PRIVATE.read_text() + "Who founded Oddco?,=A1\x1b\n")
    taught = factgap.teach("m", file, tmp_path / "out", anchor_ratio=3, overrides=settings)
    own, written = (list(csv.reader(path.read_text().split("\n"))) for path in (file, taught.path))
    assert {tuple(row) for row in written} == {*map(tuple, own), ("Who founded Firm8?", "Al Bo")}
    assert all(map(is_inert, ["-40", "+3.5%", "Jean-Luc", "E = mc²", "bo@example.org"]))


def test_no_output_has_a_models_control_characters(settings, towns_file, command, tmp_path, capsys):
    flags = ["split", "--model=m", "--data", towns_file, "--out", tmp_path / "out", *as_flags(settings)]
    printed = [command(*flags, *more)[1] for more in ([], ["--json"])]
    log.warning("The server says %s", ESCAPES)
    printed += [capsys.readouterr().err, str(factgap.FactgapError(ESCAPES, ""))]
    files = [(tmp_path / "out" / name).read_text() for name in ("labels.jsonl", "summary.json", "summary.html")]
    assert all("Rome" in text and not CONTROL.search(text) for text in (*printed, *files))
