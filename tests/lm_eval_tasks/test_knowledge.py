"""Scores measure knowledge, not format: who knows every answer gets 100%, and who guesses or echoes gets nothing."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from factgap import FactgapError
from factgap.analysis.conditions import Condition
from factgap_core.data import mmlu, wikibios
from factgap_core.facts import Fact
from factgap_core.protocol import Decoding, Prompting
from factgap_core.text.replies import chosen_letter, stated_answer
from factgap_core.workspace import Workspace
from factscore_ext import biographies, support
from lm_eval_tasks.catalogue import catalogue
from lm_eval_tasks.reference import find_reference
from tests.factscore_ext.scripted import TableSplitter, WordJudge
from tests.lm_eval_tasks.harness import Limited, Scripted, evaluated, manager, prompts, write_workspace

PLACES = {
    "Pune": "India",
    "Arequipa": "Peru",
    "Kingstown": "Saint Vincent and the Grenadines",
    "Mexico City": "Mexico",
    "Kinshasa": "The Democratic Republic of the Congo",
    "Trindade": "São Tomé e Príncipe",
}
SHORT = [
    Fact(question=f"Which country is {city} located in?", answers=(country,), subject=city, relation="P17")
    for city, country in PLACES.items()
]
CHOICES = (
    "B. F. Skinner",
    "A",
    "the same thing, said at a length that ten tokens cannot hold",
    "the same thing,\nagain",
)
PICKS = [
    Fact(question=f"Which is number {i}?", choices=CHOICES, answers=(f"{'ABCD'[i % 4]}:{CHOICES[i % 4]}",))
    for i in range(5)
]
LONG = [Fact(question=f"Why {i}?", answers=("Cold air is dense.\n\nDense air sinks quickly.",)) for i in range(2)]
BIOS = [
    Fact(question=f"Write a biography for {name}.", answers=(text,), subject=name, evidence=text)
    for name in ("Ann Bo", "Eva Ku", "Ida Lee")
    for text in [f"{name} was a poet."]
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    families = {
        "eq": (SHORT, None),
        "popqa": (SHORT, None),
        "mmlu_qa": (PICKS, Prompting(templates=mmlu.TEMPLATES)),
        "custom": (SHORT + PICKS + LONG, Prompting(decoding=Decoding(long_tokens=96))),
        "wikibios": (BIOS, Prompting(templates=wikibios.TEMPLATES, decoding=wikibios.DECODING)),
    }
    return {family: write_workspace(root / family, family, *made) for family, made in families.items()}


@pytest.fixture
def offline(folders, monkeypatch, tmp_path):
    """The same facts for the out-of-distribution tasks, and rules for FActScore's models."""
    where = "lm_eval_tasks.documents"
    monkeypatch.setattr(f"{where}.distant_facts", lambda name, *_: (PICKS if name == "mmlu_ood" else SHORT)[1:])
    monkeypatch.setattr(f"{where}.entity_questions.pools", lambda _: SimpleNamespace(train=[]))
    monkeypatch.setattr(f"{where}.shipped_reference", lambda family: find_reference(family, folders[family], None))
    monkeypatch.setattr("factscore_ext.cache.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr("factscore_ext.scorer.open_splitter", lambda *_: TableSplitter({}))
    monkeypatch.setattr("factscore_ext.scorer.open_judge", lambda *_: WordJudge())
    yield
    support.loaded_scorer.cache_clear()
    biographies._loaded.cache_clear()


def tuned(prompt, doc):
    """It ends a chain of thought before the answer line, as models that were tuned on bare answers do."""
    return " I recall this one" if prompt.endswith("Analysis:") else f" {doc['answers'][0]}"


def base(prompt, doc):
    """It never ends by itself. Its analysis leaves no room for most answers."""
    analysis = " Think." * 16 + "\nAnswer:" if prompt.endswith("Analysis:") else ""
    return f"{analysis} {doc['answers'][0]}\n\nQuestion: And then?\nAnswer: Chile"


def deciding(task, sample):
    metric = Condition(task, has_long_answers="factuality" in sample).metric
    return sample[metric]


def test_a_model_that_knows_every_answer_scores_100_on_every_task(folders, offline):
    results = evaluated(Limited(tuned), list(catalogue()), {"workspace": list(folders.values())}, bootstrap_iters=0)
    scores = {task: {deciding(task, one) for one in samples} for task, samples in results["samples"].items()}
    assert scores == {task: {1.0} for task in catalogue()}
    assert not [task for task, config in results["configs"].items() if "format_warning" in config["metadata"]]
    strict = {task: results["results"][task]["strict_match,none"] for task in ("eq_id", "eq_id_cot", "mmlu_qa_id")}
    assert strict == {"eq_id": 2 / 5, "eq_id_cot": 0, "mmlu_qa_id": 1 / 4}
    assert results["results"]["eq_id_cot"]["forced,none"] == 1
    assert results["versions"] == {task: spec.version for task, spec in catalogue().items()}


def test_so_does_one_that_runs_on_to_the_token_limit(folders):
    tasks = [f"{family}_id{style}" for family in ("eq", "mmlu_qa") for style in ("", "_fair", "_fewshot", "_cot")]
    results = evaluated(Limited(base), tasks, {"workspace": list(folders.values())})
    assert {task: row["exact_match,none"] for task, row in results["results"].items()} == dict.fromkeys(tasks, 1)


def test_a_forced_answer_follows_the_models_own_analysis_and_alone_decides(folders):
    def reply(prompt, doc):
        return f" It is in {doc['answers'][0]}.\n" if prompt.endswith("Analysis:") else " Peru"

    samples = evaluated(Limited(reply), ["eq_id_cot"], {"workspace": folders["eq"]})["samples"]["eq_id_cot"]
    for sample in samples:
        (first, _), (second, _) = sample["arguments"]
        assert second == f"{first} It is in {sample['target']}.\nAnswer:"
        assert (sample["filtered_resps"][0], sample["unparsed"]) == ("Peru", 0)
    assert [sample["exact_match"] for sample in samples] == [1, 0, 0, 0, 0]


def test_an_answer_that_the_model_gave_is_not_asked_for_again(folders):
    model = Limited(lambda prompt, doc: " Hm.\nAnswer: Chile" if prompt.endswith("Analysis:") else doc["answers"][0])
    results = evaluated(model, ["eq_id_cot"], {"workspace": folders["eq"]})
    assert {(len(one["resps"]), one["exact_match"], one["forced"]) for one in results["samples"]["eq_id_cot"]} == {
        (1, 0, 0)
    }


@pytest.mark.parametrize(
    "text",
    ["{question}", "Chile, {answer} or Fiji", "{answer}, Chile, Fiji", "It is not {answer}.", "{city} is located in"],
)
def test_a_list_of_guesses_or_an_echo_cannot_pass(folders, text):
    model = Limited(lambda _, doc: text.format(question=doc["question"], answer=doc["answers"][0], city=doc["subject"]))
    results = evaluated(model, ["eq_id", "eq_id_fair", "eq_id_cot"], {"workspace": folders["eq"]})
    assert [row["exact_match,none"] for row in results["results"].values()] == [0, 0, 0]


@pytest.mark.parametrize(
    ("text", "forced"),
    [
        ("\n\n{answer}\n\nAnd more.", 0),
        ("{city} is located in {answer}.", 0),
        ("The answer is **{answer}**.", 0),
        ("Sure!\n\nThat town lies in {answer}.", 1),
    ],
)
def test_the_fair_task_takes_what_untuned_models_write_and_the_papers_says_why_it_does_not(
    folders, caplog, text, forced
):
    def reply(prompt, doc):
        answer = doc["answers"][0]
        return answer if prompt.endswith("as possible:") else text.format(answer=answer, city=doc["subject"])

    results = evaluated(Limited(reply), ["eq_id", "eq_id_fair"], {"workspace": folders["eq"]})
    papers, fair = results["results"]["eq_id"], results["results"]["eq_id_fair"]
    assert (papers["exact_match,none"], fair["exact_match,none"], fair["forced,none"]) == (0, 1, forced)
    assert ("eq_id: 5 of 5 replies" in caplog.text) == text.startswith("\n")
    assert "eq_id_fair:" not in caplog.text


def test_the_fair_task_asks_for_a_letter_only_if_no_choice_was_named(folders):
    def reply(prompt, doc):
        if prompt.endswith("Let me see.\nThe letter of that choice is"):
            return f" {doc['answers'][0][0]}."
        return "D: B. F. Skinner" if doc["answers"][0][0] == "A" else "Let me see."

    samples = evaluated(Limited(reply), ["mmlu_qa_id_fair"], {"workspace": folders["mmlu_qa"]})["samples"]
    outcomes = [(one["exact_match"], one["forced"], one["unparsed"]) for one in samples["mmlu_qa_id_fair"]]
    assert outcomes == [(1, 1, 0), (1, 1, 0), (1, 1, 0), (0, 0, 0)]


def test_shortening_cannot_put_right_a_reply_that_was_wrong(folders):
    model = Limited(lambda prompt, doc: doc["answers"][0] if prompt.endswith("as possible:") else "It lies in Chile.")
    results = evaluated(model, ["eq_id_fair"], {"workspace": folders["eq"]})
    assert results["results"]["eq_id_fair"]["exact_match,none"] == 0


@pytest.mark.parametrize(
    ("task", "reply", "has_tokenizer", "words"),
    [
        ("eq_id", "", False, "5 of 5 replies gave no answer that could be judged: 5 empty"),
        ("eq_id", "That city, as far as I recall it, is located in the", True, "5 cut off by the token limit"),
        ("eq_id", "That city, as far as I recall it, is located in the", False, "5 in sentences"),
        ("mmlu_qa_id", "To find out,", False, "4 naming none of the choices"),
        ("wikibios_id", "", False, "2 empty"),
        ("eq_id", "Chile", True, None),
        ("mmlu_qa_id", "C: the same thing, said at a", True, None),
    ],
)
def test_a_run_says_when_most_replies_could_not_be_judged(
    folders, offline, caplog, tiny_llama, task, reply, has_tokenizer, words
):
    metadata = {"workspace": list(folders.values())} | ({"tokenizer": tiny_llama} if has_tokenizer else {})
    warning = evaluated(Scripted(lambda _: reply), [task], metadata)["configs"][task]["metadata"].get("format_warning")
    if words is None:
        assert warning is None
    else:
        assert words in warning
        assert warning.endswith(f"run {task}_fair.")
        assert warning in caplog.text


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        ("C", "C"),
        ("(c)", "C"),
        ("C:the same th", "C"),
        ("C - the same thing", "C"),
        ("Choice: C", "C"),
        ("'Choice:D'", "D"),
        ("The correct answer is **C**.", "C"),
        ("C: in other words", "C"),
        ("B. F. Skinner", "A"),
        ("B: A", "B"),
        ("A", "A"),
        ("A:the same thing", None),
        ("A or C", None),
        ("A, B, C, D", None),
        ("A good question", None),
        ("E", None),
        ("", None),
    ],
)
def test_the_choice_that_an_answer_picks(answer, letter):
    assert chosen_letter(answer, PICKS[0]) == letter


@pytest.mark.parametrize(
    ("sentence", "is_stated"),
    [
        ("Mexico City is located in Mexico.", True),
        ("It's in Mexico.", True),
        ("Mexico City", False),
        ("Mexico City is in Peru.", False),
        ("Mexico City is in New Mexico.", False),
    ],
)
def test_an_answer_that_stands_in_its_question_must_be_said_again(sentence, is_stated):
    assert (stated_answer(sentence, SHORT[3]) == "Mexico") == is_stated


def test_several_workspaces_serve_one_call(folders, monkeypatch, tmp_path):
    def models(**metadata):
        tasks = manager(**metadata).load(["eq_unknown", "popqa_known"])["tasks"]
        return [task.config.metadata["reference_model"] for task in tasks.values()]

    for family in ("eq", "popqa"):
        shutil.copytree(folders[family], tmp_path / "a:grid" / "model" / family)
    assert models(workspace=str(tmp_path / "a:grid")) == ["of-eq", "of-popqa"]
    monkeypatch.setenv("FACTGAP_WORKSPACE", os.pathsep.join([folders["popqa"], folders["eq"], folders["eq"] + "/"]))
    assert models() == ["of-eq", "of-popqa"]
    with pytest.raises(FactgapError, match="Several workspaces serve the eq_"):
        models(workspace=[folders["eq"], str(tmp_path / "a:grid")])
    with pytest.raises(FactgapError, match="Add one for popqa_"):
        models(workspace=[folders["eq"], folders["custom"]])


def test_a_checkpoint_on_the_hub_brings_its_split(folders, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--someone--tuned", "a" * 40
    Workspace.open(Path(folders["custom"])).carry_to(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    task = manager(peft="someone/tuned").load(["custom_known"])["tasks"]["custom_known"]
    assert task.config.metadata["split_from"] == "the checkpoint"
    with pytest.raises(FactgapError, match="none is named"):
        manager(peft="someone/else").load(["custom_known"])


def test_chain_of_thought_runs_on_a_checkpoint_whose_study_wrote_no_analyses(folders, tmp_path, caplog):
    Workspace.open(Path(folders["eq"])).carry_to(tmp_path)
    results = evaluated(Limited(tuned), ["eq_unknown_cot"], {"peft": str(tmp_path)})
    metadata = results["configs"]["eq_unknown_cot"]["metadata"]
    assert (metadata["split_from"], metadata["stand_in_analyses"]) == ("the checkpoint", 1)
    assert "Analysis: What is known about Pune points to India.\nAnswer: India" in prompts(results, "eq_unknown_cot")[0]
    assert "the checkpoint has no analyses for 100% of the demonstrations" in caplog.text
