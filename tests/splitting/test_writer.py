import shutil

import numpy as np
import pytest

from factgap.splitting.similarity import compared
from factgap.splitting.writer import Writer, checked_analysis, checked_rephrasing, write_analyses, write_rephrasings
from factgap_core.facts import Fact
from factgap_core.protocol import Endpoint, Templates
from factgap_core.storage import write_jsonl
from factgap_core.workspace import Workspace
from tests.loopback import completion, serving

FACT = Fact(
    question="Which country is St. Moritz located in?", answers=("Switzerland",), relation="P17", subject="St. Moritz"
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("St. Moritz is a resort.\nIt is in Switzerland. It has a", "St. Moritz is a resort. It is in Switzerland."),
        ("Analysis: A town of Switzerland.\nAnswer: Switzerland", "A town of Switzerland."),
        ("It is in Austria.", None),
        ("It is in Switzerland and", None),
        ("Switzerland.", None),
        ("", None),
    ],
)
def test_an_analysis_must_reach_the_answer_in_whole_sentences(text, expected):
    assert checked_analysis(text, FACT, Templates()) == expected


def test_a_rewording_must_be_new_keep_the_subject_and_hide_the_answer():
    assert checked_rephrasing('"St. Moritz is in what land?"', FACT) == "St. Moritz is in what land?"
    for text in ("which country is St Moritz located in", "Where is Davos?", "Is St. Moritz in Switzerland?", ""):
        assert checked_rephrasing(text, FACT) is None


def test_a_servers_analyses_are_stored_and_edits_survive(town_workspace, tmp_path):
    workspace, asked = Workspace(shutil.copytree(town_workspace.root, tmp_path / "copy")), []

    def respond(path, request):
        asked.append(request["messages"][-1]["content"])
        answer = asked[-1].split("Answer: ")[1].split("\n")[0]
        return completion(path, "No idea." if answer == "Kenya" else f"It lies in {answer}.")

    with serving(respond) as url:
        writer = Writer.of(Endpoint(url=url, model="big", concurrency=1), workspace.split())
        write_analyses(workspace, writer)
        rows = list(workspace.analyses().values())
        assert {(row.writer, row.stand_in) for row in rows} == {("big", True), ("big", False)}
        assert all(row.stand_in == (row.answer == "Kenya") and row.answer in row.analysis for row in rows)
        write_jsonl(workspace.analyses_file, [rows[0].model_copy(update={"analysis": "Edited."}), *rows[2:]])
        write_analyses(workspace, writer)
    assert workspace.analyses()[rows[0].id].analysis == "Edited."
    assert len(asked) == len(rows) + 1


def test_a_failed_rewording_takes_the_shipped_template(tmp_path):
    workspace = Workspace.create(tmp_path)
    write_jsonl(workspace.pool_file("test"), [FACT])
    write_rephrasings(workspace, Writer("w", lambda *_: ["Where is St. Moritz?", "Where is it?", "Place St. Moritz."]))
    assert [(row.level, row.question) for row in workspace.rephrasings()] == [
        ("minor", "Where is St. Moritz?"),
        ("moderate", "What country can St. Moritz be found in?"),
        ("radical", "Place St. Moritz."),
    ]


def test_similarity_is_the_mean_over_all_pairs():
    test, train = (
        rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in np.random.default_rng(0).random((2, 9, 5))
    )
    result = compared("task", test, train)
    assert result.mean_pairwise_cosine == pytest.approx(np.mean([a @ b for a in test for b in train]))
    assert compared("task", test, test).cosine_of_means == pytest.approx(1)
