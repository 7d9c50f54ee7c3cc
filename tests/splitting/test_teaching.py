"""The wordings and the anchors that are added to some facts, and to an arm."""

import re
from types import SimpleNamespace

import pytest
import yaml

import factgap
from factgap.checking.drift import CHAT
from factgap.checking.general import common_facts
from factgap.checking.skills import shipped_skills
from factgap.splitting.documents.prose import Question
from factgap.splitting.questions.famous import famous_questions
from factgap.splitting.questions.subjects import shared_templates, subject_under
from factgap.splitting.teaching import anchors
from factgap.splitting.teaching.additions import Additions, Material, Taken
from factgap.splitting.teaching.forms import forms_of
from factgap_core.engines.interface import Reply
from factgap_core.facts import Fact
from factgap_core.protocol import Teaching
from factgap_core.workspace import Workspace
from tests.towns import town_study


def about(subject, answer="Peru", template="Which country is {} in?"):
    return Fact(question=template.format(subject), answers=(answer,), subject=subject)


@pytest.mark.parametrize(
    ("fact", "is_taken"),
    [
        (about("Bogota", template="Where will I find {}?"), True),
        (about("rio de janeiro"), True),
        (about("Lima", template="Is {} larger than Bogotá's centre?"), True),
        (about("Cusco", template="How is Diabetes treated in {}?"), True),
        (about("Cusco"), False),
        (about("Cusco", template="Who rules {}?"), False),
    ],
)
def test_a_subject_is_taken_in_any_spelling_but_a_common_word_is_not(fact, is_taken):
    subjects = ("Bogotá", "Rio de Janeiro", "diabetes", "Country", "The Who")
    assert Taken(about(subject, template="Tell me about {}.") for subject in subjects).touches(fact) == is_taken


@pytest.mark.parametrize("chat", [False, True])
def test_the_model_goes_on_from_a_templates_first_words_and_must_keep_to_it(chat):
    asked = []

    def replies(requests, description):
        asked.extend(request.prompt for request in requests)
        return [[Reply(text) for text in (" Jane Austen born?", " he born?", " Bo Li born?", " Rome founded?")]]

    facts = [
        about(name, template="Where was {} born?").model_copy(update={"relation": "born"}) for name in ("Bo Li", "Al")
    ]
    written = famous_questions(SimpleNamespace(replies=replies, chat_template=chat), facts, {"born": 4}, "teach")
    (continuation,) = asked
    assert (continuation.text, [fact.question for fact in written]) == ("Where was", ["Where was Jane Austen born?"])
    assert ("Bo Li" in continuation.prompt.text()) != chat, "a chat model would imitate the file's subjects"


def test_the_bank_shares_no_request_and_no_subject_with_the_check():
    prompts = anchors.bank()
    asked = [*common_facts(), *(skill.fact for skill in shipped_skills()), *(about("", template=one) for one in CHAT)]
    assert len(prompts) > 450 and not any(map(Taken(asked).touches, prompts))
    assert not [one for one in prompts for own in shared_templates(common_facts()) if subject_under(own, one.question)]


def test_a_form_keeps_every_word_that_bears_meaning():
    forms = forms_of(about("St Ives", template="Which ferry does not stop at {} before 9?"))
    assert "St Ives: which ferry not stop at before 9?" in forms and len(forms) == 5
    assert all({"ferry", "not", "before", "9"} <= set(re.findall(r"\w+", form)) for form in forms)
    assert not any("you" in form for form in forms_of(about("Köln", template="In welchem Land liegt die Stadt {}?")))


@pytest.mark.parametrize(
    ("reply", "as_a_row"),
    [
        (Reply("It is in Peru"), "It is in Peru"),
        (Reply("It is in Peru. Its people are", "length"), "It is in Peru."),
        (Reply("It is in the south of", "length"), None),
        (Reply("", "failed"), None),
    ],
)
def test_a_plain_trainer_is_given_no_reply_that_stops_in_a_sentence(reply, as_a_row):
    model = SimpleNamespace(chat_template=True, replies=lambda *_: [[reply]])
    (plain,), (guarded,) = (anchors.own_replies(model, [about("Lima")], must_end) for must_end in (True, False))
    assert (plain and plain.answer, guarded and guarded.answer) == (as_a_row, reply.text or None)


def test_the_guard_has_near_prompts_and_the_bank_and_one_wording_of_each_fact_is_held_back():
    def replies(requests, description):
        return [[Reply("It is so.")] * request.n for request in requests]

    model = SimpleNamespace(chat_template=True, gives_likelihoods=False, replies=replies)
    facts = [about(f"Vel{end}").model_copy(update={"system": "Be brief."}) for end in "abcd"]
    material = Material(facts[:3], facts[3:], held_out=[about("Kenya")], lucky={facts[3].id})
    rows = Additions(material, Teaching(), lambda: model, are_for_the_guard=True).rows()
    held_back = [row for row in rows if row.is_held_back]
    assert sorted(row.subject for row in held_back) == [fact.subject for fact in facts]
    assert len({row.question for row in rows}) == len(rows)
    guard = [row for row in rows if row.role == "anchor"]
    assert not any(re.search("Vel[a-d]|Kenya", row.question) for row in guard)
    assert sum("hich country" in row.question and bool(row.subject) for row in guard) > 150 < len(guard) - 450
    assert 0.4 < sum(row.like is None for row in guard) / len(guard) < 0.6, "with the system prompt, and without"


def test_an_answer_like_a_formula_gets_wordings_and_two_facts_share_none():
    facts = [about("Bo", "+44 20", "Who is {}?"), about("Bo", "@bo", "Who was {}?")]
    model = SimpleNamespace(replies=lambda requests, _: [[Reply("")] * one.n for one in requests])
    rows = Additions(Material(facts, []), Teaching(anchors=0), lambda: model).rows()
    assert {row.answer for row in rows} == {"+44 20", "@bo"} and len({row.question for row in rows}) == len(rows)


def test_a_long_answer_is_also_taught_by_its_details_but_not_in_the_words_of_the_test():
    first = "Quill listens on port 7400. It keeps its logs for a week."
    fact = about("Quill", f"{first} It is {'very ' * 60}fast.", "How does {} run?")
    asked = [Question(text="Which port is used?", claim=0), Question(text="How long does Quill keep logs?", claim=1)]
    model = SimpleNamespace(replies=lambda requests, _: [[Reply("")] * one.n for one in requests])
    material = Material([fact], [], tests=[about("Quill", "a week", "how long does {} keep logs")])
    prose = SimpleNamespace(many_questions=lambda _: [asked])
    rows = Additions(material, Teaching(anchors=0), lambda: model, prose_writer=lambda _: prose).rows()
    details = [row for row in rows if row.role == "detail"]
    assert details[0].question == "Quill: Which port is used?" and len(details) == 2
    assert {(row.answer, row.original) for row in details} == {(first, fact.question)}


def test_a_reversal_or_an_anchor_is_never_a_question_of_the_test(monkeypatch):
    fact, backwards = about("Velm"), about("Peru", "Velm", "Which town is in {}?")
    monkeypatch.setattr("factgap.splitting.teaching.additions.reversals", lambda *_: {fact.id: backwards})
    monkeypatch.setattr("factgap.splitting.teaching.additions.near_prompts", lambda *_: [])
    model = SimpleNamespace(chat_template=True, replies=lambda asked, _: [[Reply("So.")] * one.n for one in asked])
    tests = [backwards, anchors.bank()[0]]
    for given in ([], tests):
        rows = Additions(Material([fact], [], tests=given), Teaching(), lambda: model, are_for_the_guard=True).rows()
        assert [one.question in {row.question for row in rows} for one in tests] == [not given] * 2


def test_an_arm_gets_true_anchors_that_are_neither_asked_nor_shown(town_model, towns, town_workspace, tmp_path):
    arms = {"taught": {"unknown_share": 1, "teach": {"true_anchors": True, "rewordings": 0}}}
    quick = {"training": {"steps": 1}, "evaluation": {"tasks": ["id"], "untuned": False}}
    study = town_study(town_model, towns, arms=arms, reuse=str(town_workspace.root.parent), **quick)
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    factgap.run(tmp_path / "study.yaml", tmp_path / "out")
    workspace = Workspace(tmp_path / "out")
    labels = {finding.question: finding.label for finding in workspace.findings().values()}
    assert [labels[fact.question] for fact in workspace.arm("taught")] == ["unknown"] * 16 + ["known"] * 16
    shown = [one for own in workspace.demonstrations() for one in own.facts]
    held_out = {fact.question for fact in (*workspace.pool("test"), *workspace.pool("validation"), *shown)}
    assert held_out.isdisjoint(fact.question for fact in workspace.arm("taught"))


@pytest.mark.slow
def test_the_guard_is_an_arm_of_a_study(town_model, towns, town_workspace, tmp_path):
    quick = {"training": {"steps": 2}, "evaluation": {"tasks": ["id"], "untuned": False}}
    study = town_study(town_model, towns, arms=["guarded"], reuse=str(town_workspace.root.parent), **quick)
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    factgap.run(tmp_path / "study.yaml", tmp_path / "out")
    workspace = Workspace(tmp_path / "out")
    guard = factgap.load_facts(workspace.guard_file("guarded"))
    held_out = [fact.subject for fact in (*workspace.pool("test"), *workspace.pool("validation"))]
    assert guard and not any(fact.question == f"Where is {subject}?" for fact in guard for subject in held_out)
    assert '"drift"' in (workspace.run_folder("guarded", 0) / "metrics.jsonl").read_text()
