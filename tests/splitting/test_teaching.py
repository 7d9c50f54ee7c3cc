"""Which written questions may become anchors, and the rows that are added to an arm."""

from types import SimpleNamespace

import pytest
import yaml

import factgap
from factgap.splitting.questions.famous import famous_questions
from factgap.splitting.teaching import anchors
from factgap.splitting.teaching.additions import Additions, Material, Taken
from factgap.splitting.teaching.anchors import SubjectsLike, with_familiar_subjects
from factgap.splitting.turns.luck import is_lucky
from factgap_core.engines.interface import Reply, ScoredToken
from factgap_core.facts import Fact, Finding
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


def test_a_subject_must_be_like_its_kinds():
    kind = SubjectsLike([about("Cusco"), about("Tema", "Ghana"), about("Nara", "Japan")])
    offered = [about("Lima"), about("the Andes"), about("Lima,"), about("Ghana", "Togo"), about("Zambian", "Zambia")]
    assert [fact.subject for fact in offered if kind.admit(fact)] == ["Lima"]


def test_a_name_whose_end_the_model_only_guesses_is_garbled():
    def tokens(continuation):
        end = -0.1 if "Cusco" in continuation.text else -3
        pieces = [("Which country is", -1), (continuation.text[16:-6], -5), ("co", end), (" in?", -1)]
        return [ScoredToken(text, logprob, 0) for text, logprob in pieces]

    engine = SimpleNamespace(gives_likelihoods=True, likelihoods=lambda asked: list(map(tokens, asked)))
    assert with_familiar_subjects(engine, [about("Vardaco"), about("Cusco")]) == [about("Cusco")]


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


def test_one_lucky_anchor_does_not_keep_the_model_from_famous_subjects(monkeypatch):
    lucky, famous = [about("Lima")], [about("Tokyo", "Japan")]
    monkeypatch.setattr(anchors, "written_questions", lambda *_, **__: [lucky.pop()] if lucky else [])
    monkeypatch.setattr(anchors, "famous_questions", lambda _, facts, *__: [famous.pop()] if facts and famous else [])
    monkeypatch.setattr(anchors, "can_be_filled", lambda *_: True)
    monkeypatch.setattr(anchors, "steadily_answered", lambda _, written, *__: written)
    found = anchors.written_anchors(None, [about("Velmora", "Chad")], [], {None: 48}, lambda _: True)
    assert [fact.subject for fact in found] == ["Lima", "Tokyo"]


def test_a_row_that_is_known_by_a_lucky_sample_is_no_anchor_and_no_example(monkeypatch):
    def finding(fact, **fields):
        return Finding(id=fact.id, question=fact.question, label="known", **fields)

    def written(model, facts, known, wanted, is_allowed, grader):
        shown.extend(known)
        return []

    guessed, answered, shown = about("Lelkuger"), about("Lima"), []
    assert is_lucky(finding(guessed, p_correct=0.007, samples_correct=1))
    assert not is_lucky(finding(answered, p_correct=0.3, greedy_correct=1))
    assert not is_lucky(finding(guessed, p_correct=0.0, corrected_from="unknown"))
    monkeypatch.setattr("factgap.splitting.teaching.additions.written_anchors", written)
    material = Material([about(f"Vel{end}") for end in "abcd"], [guessed, answered], lucky={guessed.id})
    rows = Additions(material, Teaching(rewordings=0), lambda: None).rows()
    assert ([row.question for row in rows], shown) == ([answered.question] * 3, [answered])


@pytest.mark.parametrize(("unknown", "anchors_wanted"), [(2, 4), (0, 0)])
def test_rows_known_by_luck_are_taught_like_the_unknown_ones_of_their_kind(unknown, anchors_wanted, monkeypatch):
    def reworded(writer, facts, *_, **__):
        asked.update(fact.subject for fact in facts)
        return {fact.id: [] for fact in facts}

    asked, guessed = set(), [about(f"Lel{end}") for end in "abc"]
    monkeypatch.setattr("factgap.splitting.teaching.additions.rewordings", reworded)
    monkeypatch.setattr("factgap.splitting.teaching.additions.written_anchors", lambda *_: [])
    new = [about(f"Vel{number}") for number in range(unknown)]
    material = Material(new, [*guessed, about("Lima")], lucky={fact.id for fact in guessed})
    additions = Additions(material, Teaching(), lambda: None)
    additions.rows()
    assert (additions.at_risk, additions.anchor_rows_wanted(None, 0)) == ([None] * bool(unknown), anchors_wanted)
    assert ("Lela" in asked) == bool(unknown)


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
