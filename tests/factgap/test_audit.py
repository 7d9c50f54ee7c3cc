"""`factgap split` on a user's rows, with a scripted model and judge on loopback, and the study that it writes."""

import json
import shlex
import sys

import datasets
import pandas as pd
import pytest
import yaml
from scipy.stats import binomtest

import factgap
from factgap.audit.display import for_terminal
from factgap.cli import main
from factgap.cli.printer import Result, end
from factgap_core.engines.server import witnesses
from factgap_core.facts import Fact
from factgap_core.workspace import Workspace
from tests.factscore_ext.scripted import by_words
from tests.lm_eval_tasks.harness import Scripted, evaluated, prompts
from tests.loopback import completion, serving

CAPITALS = {"Peru": "Lima", "Ghana": "Accra", "Japan": "Tokyo", "Chile": "Santiago", "Kenya": "Nairobi"}
SAYS = {f"What is the capital of {country}?": city for country, city in CAPITALS.items()} | {
    "Who was Ada?": "Ada was a writer. Ada was English.",
    "Who was Bo?": "Bo was a king.",
    "Who wrote Emma?": "It was Jane Austen",
    "Who painted Guernica?": "Picasso, Pablo",
}
SYSTEM = "Be brief."
MARKUP = "<script>alert(1)[red]\x1b[2J"


def chat(*turns):
    spoken = [{"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(turns)]
    return {"messages": [{"role": "system", "content": SYSTEM}, *spoken]}


KNOWN = [
    *(chat(f"What is the capital of {country}?", city) for country, city in CAPITALS.items()),
    chat("Hello!", "Hi.", "What is the capital of Peru?", "Lima"),
    chat("Who was Ada?", "Ada was a writer. Ada was English."),
    chat("What is the capital of Japan?", "Tokyo"),
]
UNKNOWN = [
    chat("What is the capital of Ghana?", "Accra", "And of Velmoria?", "Ostrahl"),
    chat("What is the capital of Chile?", "Talca"),
    chat("Who was Bo?", "Bo was a poet. Bo was Danish."),
    chat(f"Who wrote {MARKUP}?", "Nobody <b>"),
    chat("Who wrote Emma?", "Jane Austen"),
    chat("Who painted Guernica?", "Pablo Picasso"),
]
SKIPPED = [chat("Write a poem about rain.", "Rain falls."), chat("Who was Cy the poet?", "Cy was a poet.")]
ROWS = [*KNOWN, *UNKNOWN, *SKIPPED]


def read(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.fixture(scope="module")
def server():
    """Its URL, and the conversations that the model was shown."""
    seen = []

    def respond(path, request):
        last = request["messages"][-1]["content"]
        if request["model"] == "judge":
            return completion(path, by_words(last))
        seen.append(request["messages"])
        return completion(path, *[next((SAYS[q] for q in SAYS if q in last), "Rome")] * request.get("n", 1))

    with serving(respond) as url:
        yield url, seen


@pytest.fixture
def factscore(server, tmp_path, monkeypatch):
    monkeypatch.setattr("factscore_ext.cache.user_cache_path", lambda _: tmp_path / "cache")
    return {"splitter": "sentences", "judge": {"url": server[0], "model": "judge"}}


@pytest.fixture
def settings(server, factscore):
    probe = {"sets": 1, "samples": 2, "server": {"url": server[0], "model": "m"}}
    asking = {"chat_template": True, "probe": probe, "decoding": {"top_k": None}}
    return asking | {"factscore": factscore, "labelling": {"other_words": False}}


@pytest.fixture
def file(tmp_path):
    (file := tmp_path / "my rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return file


def test_every_row_comes_back_once_under_its_worst_label(file, settings, server, tmp_path, capsys):
    audit = factgap.split("m", file, out := tmp_path / "the out", cap_unknown=0, overrides=settings)
    assert [read(out / f"{name}.jsonl") for name in ("known", "unknown", "skipped")] == [KNOWN, UNKNOWN, SKIPPED]
    assert read(out / "better.jsonl") == KNOWN + SKIPPED
    turns = [
        (one["question"], one["label"], one["row_label"]) for one in read(out / "labels.jsonl") if one["line"] == 9
    ]
    assert turns == [("What is the capital of Ghana?", "known", "unknown"), ("And of Velmoria?", "unknown", "unknown")]
    asked = next(messages for messages in server[1] if "Velmoria" in messages[-1]["content"])
    assert [asked[0]["content"], asked[-2]["content"], len(asked)] == [SYSTEM, "Accra", 1 + 2 * 4 + 3]
    bo = next(finding for finding in audit if finding.question == "Who was Bo?")
    assert (bo.claims_supported, bo.unsupported, bo.reply) == (
        0,
        ("Bo was a poet.", "Bo was Danish."),
        SAYS[bo.question],
    )

    summary = audit.summary
    assert (summary.known_share, summary.nearly_right, len(summary.reasons)) == (8 / 14, 1, 3)
    assert [(one.answers, one.lines) for one in summary.contradictions] == [(("Santiago", "Talca"), (4, 10))]
    assert [one.lines for one in summary.duplicates] == [(2, 9), (3, 8)]
    assert dict(summary.relations[0]) == {"relation": "what is the capital of …", "known": 8, "lucky": 0, "unknown": 1}
    end(Result(for_terminal(summary)))
    printed, page = capsys.readouterr().out, (out / "summary.html").read_text()
    assert shlex.split(printed.splitlines()[-1]) == ["factgap", "run", f"{out}/cost.yaml", "--out", f"{out}/cost"]
    assert "private" in printed and "private" in page and "\x1b" not in printed
    assert "alert(1)" in page and "<script>alert" not in page and "Nobody <b>" not in page

    asked_before = len(server[1])
    (out / "cost.yaml").write_text((out / "cost.yaml").read_text().replace("epochs: 3", "epochs: 7"))
    factgap.split("m", file, out, abstain=True, overrides=settings)
    better = read(out / "better.jsonl")
    assert len(server[1]) <= asked_before + witnesses.MOST
    assert better[:8] + better[14:] == KNOWN + SKIPPED
    assert better[8] == chat("What is the capital of Ghana?", "Accra", "And of Velmoria?", "I don't know")
    assert yaml.safe_load((out / "cost.yaml").read_text())["training"]["epochs"] == 7
    for options, kept, rows in [({"cap_unknown": 0.2}, 2, 12), ({"cap_unknown": 0.25, "abstain": True}, 3, 16)]:
        factgap.split("m", file, out, overrides=settings, **options)
        better = read(out / "better.jsonl")
        assert (sum(row in UNKNOWN for row in better), len(better)) == (kept, rows)
    with pytest.raises(factgap.FactgapError, match="labels of a whole file"):
        factgap.split("m", file, out, sample=5, overrides=settings)


def test_the_judge_accepts_other_words_only_when_asked(settings):
    audit = factgap.split("m", ROWS, lenient=True, cap_unknown=0, overrides=settings)
    assert [finding.question for finding in audit if finding.reworded] == ["Who wrote Emma?", "Who painted Guernica?"]
    assert (audit.unknown, audit.better) == (UNKNOWN[:4], KNOWN + UNKNOWN[4:] + SKIPPED)


@pytest.mark.parametrize("kind", [pd.DataFrame, datasets.Dataset.from_list])
def test_rows_in_memory_come_back_as_they_came(kind, settings):
    rows = [{"Question": f"What is the capital of {country}?", "A": "Lima", "n": 1} for country in CAPITALS]
    audit = factgap.split("m", kind(rows), abstain=True, columns={"answer": "A"}, overrides=settings)
    assert type(audit.better) is type(audit.known) is type(kind(rows))
    assert list(audit.better["A"]) == ["Lima", *["I don't know"] * 4]


def test_a_sample_gives_an_interval_and_the_exit_status_follows_the_share(
    file, settings, tmp_path, monkeypatch, capsys
):
    def command(*flags):
        given = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        arguments = ["split", "--model=m", f"--data={file}", f"--out={tmp_path / 'out'}", "--json", *given, *flags]
        monkeypatch.setattr(sys, "argv", ["factgap", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        return stop.value.code, output.out and json.loads(output.out), output.err

    for name, value in {"handlers": [], "level": 0, "propagate": True}.items():
        monkeypatch.setattr(f"factgap_core.progress.log.{name}", value)
    status, found, progress = command("--sample=10")
    wilson = binomtest(found["known"], found["known"] + found["unknown"]).proportion_ci(method="wilson")
    assert (status, found["rows"], found["known"] + found["unknown"] + found["skipped"]) == (0, 16, 10)
    assert (found["ci_low"], found["ci_high"]) == pytest.approx(tuple(wilson))
    assert progress.index("Labelling ") < progress.index("Probing")
    assert not (tmp_path / "out/better.jsonl").exists()
    assert [command(f"--max-unknown={share}")[0] for share in (0.42, 0.43)] == [3, 0]
    assert "not a share" in command("--cap-unknown=10")[0]


@pytest.mark.slow
def test_the_written_study_runs_to_a_report_with_context_and_long_answers(town_model, towns, factscore, tmp_path):
    short = [chat(fact.question, fact.answer) for fact in factgap.load_facts(towns)[::5]]
    names = [f"Ann{letter}" for letter in "abcdefghijklmnopqrst"]
    long = [chat(f"Who is {name}?", "She is tall. She sings well.", f"Is {name} old?", "Never") for name in names]
    rows = [*short, *long, chat("Write a poem.", "Rain falls."), chat("Where is " + "x" * 2100, "Peru")]
    for row in rows[: len(short)]:
        del row["messages"][0]  # the towns' model has never seen a system prompt
    changes = {"factscore": factscore, "probe": {"sets": 1, "shots": 1}, "decoding": {"long_tokens": 16}}
    changes |= {
        "evaluation": {"tasks": ["id"], "untuned": False},
        "training": {"batch_size": 32},
        "labelling": {"long_samples": 1},
    }
    audit = factgap.split(town_model, rows, tmp_path / "out", cap_unknown=0, overrides=changes)
    assert audit[-1].reason == "too long for the model's context"
    _, _, study, _, out = shlex.split(audit.summary.command)
    report, workspace = factgap.run(study, out), Workspace(tmp_path / "out/cost")
    assert {"factuality", "claims_supported", "exact_match"} <= {gap.metric for gap in report.gaps}
    assert {(gap.arm_a, gap.arm_b) for gap in report.gaps} == {("better", "as_is")}
    assert "exact match or claims supported" in report.tables[0].title
    recipe = json.loads((workspace.run_folder("better", 0) / "settings.json").read_text())["training"]
    assert (recipe["lora"]["rank"], recipe["epochs"]) == (16, 3)
    assert not workspace.journal_folder.exists(), "the labels are those of the split"

    labels, held_out = {one.id: one.row_label for one in audit}, {fact.question for fact in workspace.pool("test")}
    as_is, better = workspace.arm("as_is"), workspace.arm("better")
    assert better == [fact for fact in as_is if labels[fact.id] != "unknown"] != as_is
    assert Fact(question="Write a poem.", answers=["Rain falls."], system=SYSTEM) in better
    assert not held_out & {text for fact in as_is for text in (fact.question, *dict(fact.history))}

    results = evaluated(Scripted(lambda prompt: "She is tall.\n\nYes."), ["custom_id"], {"workspace": out})
    samples = results["samples"]["custom_id"]
    assert {one["claims_supported"] for one in samples if one["doc"]["question"].startswith("Who")} == {0.5}
    follow_up = next(prompt for prompt in prompts(results, "custom_id") if prompt.endswith("old?"))
    assert follow_up.startswith(f"{SYSTEM}\n\nWho is Ann") and "She sings well.\n\nIs Ann" in follow_up


def test_the_judge_that_is_named_grades_the_replies(command, server, tmp_path):
    rows = [
        {"question": f"Who wrote {title}?", "answer": f"Ann {title}son"} for title in ("Al", "Bo", "Cy", "Di", "Ed")
    ]
    (file := tmp_path / "books.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    asking = ["--model", "m", "--server", server[0], "--data", file, "--set", "probe.sets=1"]
    asking += ["--set", "chat_template=true", "--set", "decoding.top_k=null"]
    for verdict, label in [("RIGHT", "known"), ("WRONG", "unknown")]:
        with serving(lambda path, _, verdict=verdict: completion(path, verdict)) as url:
            out = tmp_path / verdict
            assert command("split", *asking, "--out", out, "--judge", "j", "--judge-url", url)[0] == 0
        assert [one["label"] for one in read(out / "labels.jsonl")] == [label] * 5
