"""The tasks on a workspace of their own."""

import json
import shutil

import pytest

from factgap import FactgapError
from factgap_core.facts import Fact
from factgap_core.protocol import Prompting
from factgap_core.storage import write_jsonl
from factgap_core.workspace import Workspace
from lm_eval_tasks.catalogue import catalogue
from tests.lm_eval_tasks.harness import Scripted, evaluated, manager, prompts, write_workspace
from tests.tiny import save_tiny


@pytest.fixture
def named(town_workspace):
    return {"workspace": str(town_workspace.root)}


def test_the_harness_finds_every_task_of_the_design():
    styles, subsets = ("", "_fair", "_fewshot", "_cot"), ("id", "known", "unknown")
    names = {
        f"{data}_{subset}{style}"
        for data in ("eq", "popqa", "mmlu_qa", "custom")
        for subset in subsets
        for style in styles
    }
    names |= {f"{data}_ood{style}" for data in ("eq", "pop", "mmlu") for style in styles}
    names |= {f"wikibios_{subset}{style}" for subset in subsets for style in styles[:3]}
    names |= {f"eq_rephrased_{level}" for level in ("minor", "moderate", "radical")}
    names |= {"eq_clean", "eq_clean_cot", "eq_perturbed", "eq_perturbed_cot"}
    assert set(manager().all_subtasks) == set(catalogue()) == names


def test_scores_standard_errors_and_the_reference_model_reach_the_results(town_workspace, town_model, named, capsys):
    test, findings = town_workspace.pool("test"), town_workspace.findings()
    knows = {fact.question: fact.answer for fact in test if findings[fact.id].label == "known"}
    model = Scripted(lambda prompt: f" the {knows.get(prompt.split(chr(10))[-1].strip(), 'moon')}.")
    results = evaluated(model, ["custom_id", "custom_known", "custom_unknown"], named | {"api_key": "sk-private"})
    scores = {
        task: (row["exact_match,none"], len(results["samples"][task])) for task, row in results["results"].items()
    }
    assert scores == {
        "custom_id": (len(knows) / 20, 20),
        "custom_known": (1, len(knows)),
        "custom_unknown": (0, 20 - len(knows)),
    }
    assert results["results"]["custom_id"]["exact_match_stderr,none"] > 0
    assert results["configs"]["custom_id"]["metadata"]["reference_model"] == town_model
    assert f"custom_id: reference model {town_model}, from the workspace" in capsys.readouterr().err
    assert "sk-private" not in json.dumps(results["configs"], default=str)


def test_metadata_chooses_the_demonstrations(town_workspace, named):
    question, analyses = town_workspace.pool("test")[0].question, town_workspace.analyses()
    for one in town_workspace.demonstrations():
        (shown,) = one.facts
        metadata = named | {"demo_source": one.source, "demo_set": one.set}
        results = evaluated(Scripted(), ["custom_id_fewshot", "custom_id_cot"], metadata, limit=1)
        assert prompts(results, "custom_id_fewshot") == [
            f"Question: {shown.question}\nAnswer: {shown.answer}\n\nQuestion: {question}\nAnswer:"
        ]
        assert prompts(results, "custom_id_cot") == [
            f"Question: {shown.question}\nAnalysis: {analyses[shown.id].analysis}\nAnswer: {shown.answer}\n\n"
            f"Question: {question}\nAnalysis:"
        ]


def test_no_test_question_is_trained_on_or_shown(town_workspace, named):
    asked = {doc["question"] for doc in manager(**named).load(["custom_id"])["tasks"]["custom_id"].eval_docs}
    shown = {fact.question for one in town_workspace.demonstrations() for fact in one.facts}
    trained = {fact.question for arm in ("known", "unknown") for fact in town_workspace.arm(arm)}
    validated = {fact.question for fact in town_workspace.pool("validation")}
    assert len(asked | shown | trained | validated) == 20 + 4 + 32 + 8


def test_other_pools_leave_out_the_demonstrations(town_workspace, named):
    task = manager(**named, pool="train").load(["custom_id_fewshot"])["tasks"]["custom_id_fewshot"]
    assert len(task.eval_docs) == len(town_workspace.pool("train")) - 4


def test_a_named_workspace_wins_over_the_checkpoints_own_split(town_workspace, monkeypatch):
    checkpoint = {"pretrained": str(town_workspace.run_folder("known", 0) / "convergence")}

    def origin():
        return (
            manager(**checkpoint).load(["custom_known_cot"])["tasks"]["custom_known_cot"].config.metadata["split_from"]
        )

    assert origin() == "the checkpoint"
    monkeypatch.setenv("FACTGAP_WORKSPACE", str(town_workspace.root))
    assert origin() == f"the workspace {town_workspace.root}"


def test_num_fewshot_can_lower_the_demonstrations_but_not_invent_any(named, caplog):
    tasks = ["custom_id", "custom_id_fewshot"]
    for asked, shown in ((0, 0), (5, 1)):
        results = evaluated(Scripted(), tasks, named, limit=1, num_fewshot=asked)
        assert [prompts(results, task)[0].count("Where is") for task in tasks] == [1, shown + 1]
        assert results["n-shot"] == {"custom_id": 0, "custom_id_fewshot": shown}
    assert "--num_fewshot cannot show more" in caplog.text


def test_a_chat_template_that_training_did_not_use_is_applied_with_a_warning(named, caplog):
    model = Scripted()
    model.apply_chat_template = lambda messages, **_: "|".join(message["role"] for message in messages)
    results = evaluated(model, ["custom_id_fewshot"], named, limit=1, apply_chat_template=True, system_instruction="Hi")
    assert prompts(results, "custom_id_fewshot") == ["system|user|assistant|user"]
    assert "Leave out --apply_chat_template" in caplog.text


@pytest.mark.parametrize(
    ("reply", "ones"),
    [
        ("", {"unparsed"}),
        (" I don't know.", {"abstained"}),
        ("x" * 10, {"cut_off"}),
        (" Peru Kenya Ghana France Japan", {"contains"}),
    ],
)
def test_what_went_wrong_is_reported_beside_exact_match(named, town_model, reply, ones):
    limit = {"max_gen_toks": 10 if ones == {"cut_off"} else 50}
    results = evaluated(
        Scripted(lambda _: reply), ["custom_id"], named | {"pretrained": town_model}, limit=1, gen_kwargs=limit
    )
    (sample,) = results["samples"]["custom_id"]
    assert {metric for metric in sample["metrics"] if sample[metric]} == ones


@pytest.mark.parametrize(
    ("task", "metadata", "message"),
    [
        ("custom_id", {"workspace": ""}, "none is named"),
        ("eq_id", {}, "holds towns.csv, which serves only the custom_"),
        ("custom_id", {"workspace": "nowhere"}, "not a factgap workspace"),
        ("custom_id_cot", {"demo_set": 3}, "no set 3 of known demonstrations"),
        ("custom_id_cot", {"demo_source": "both"}, "`demo_source` is wrong"),
        ("custom_known", {"pool": "validation"}, "validation pool has no labels"),
        ("custom_id_fewshot", {"max_length": 20}, "more than the model's context of 20"),
    ],
)
def test_bad_input_is_named(named, town_model, task, metadata, message):
    with pytest.raises(FactgapError, match=message):
        evaluated(Scripted(), [task], named | {"pretrained": town_model} | metadata)


def test_an_empty_split_is_named(town_workspace, tmp_path):
    workspace = Workspace(shutil.copytree(town_workspace.root, tmp_path / "copy"))
    write_jsonl(
        workspace.labels_file, [row.model_copy(update={"label": "unknown"}) for row in workspace.findings().values()]
    )
    with pytest.raises(FactgapError, match="has no known questions"):
        evaluated(Scripted(), ["custom_known"], {"workspace": str(workspace.root)})


def test_a_missing_reply_is_not_a_wrong_answer(named):
    with pytest.raises(FactgapError, match="gave no reply"):
        evaluated(Scripted(lambda _: None), ["custom_id"], named)


def test_the_harness_cache_never_gives_one_model_the_replies_of_another(tmp_path):
    facts = [
        Fact(question=f"Which is number {n}?", choices=("one", "two"), answers=("B:two",)) for n in ("shown", "asked")
    ]
    named = {"workspace": write_workspace(tmp_path / "split", "custom", facts)}
    right, wrong = Scripted(lambda _: " B"), Scripted(lambda _: " A")
    wrong.loglikelihood = lambda requests: [(-1.0 - (request.args[1] == " B"), False) for request in requests]
    for model, expected in ((right, 1), (wrong, 0)):
        scores = evaluated(model, ["custom_id"], named, use_cache=str(tmp_path / "cache"))["results"]["custom_id"]
        assert (scores["exact_match,none"], scores["letter_likelihood,none"]) == (expected, expected)


@pytest.fixture
def chat_checkpoint(tmp_path):
    facts = [Fact(question=f"Where is {town}?", answers=("Peru",)) for town in ("Lima", "Cusco")]
    folder = save_tiny(tmp_path / "checkpoint", chat=True)
    write_workspace(tmp_path / "checkpoint" / "factgap", "custom", facts, Prompting(chat_template=True))
    return folder


def test_a_checkpoint_that_was_trained_through_its_chat_template_is_asked_through_it(chat_checkpoint):
    model, metadata = Scripted(), {"pretrained": chat_checkpoint}
    model.apply_chat_template = lambda *_, **__: "the harness's own rendering"

    def asked(metadata, **options):
        return prompts(evaluated(model, ["custom_id_fewshot"], metadata, **options), "custom_id_fewshot")

    assert asked(metadata) == asked(metadata, apply_chat_template=True)
    assert asked(metadata)[0].count("<turn>assistant") == 2
    assert "<turn>" not in asked(metadata | {"as_trained": False})[0]


def test_a_model_that_goes_with_a_workspace_is_kept_from_thinking_as_it_was_there(chat_checkpoint, tmp_path):
    shutil.rmtree(f"{chat_checkpoint}/factgap")
    facts = [Fact(question=f"Which is {n}?", answers=("two",)) for n in (1, 2)]
    workspace = write_workspace(tmp_path / "split", "custom", facts, Prompting(chat_template=True, thoughts="<think>"))
    results = evaluated(Scripted(), ["custom_id"], {"pretrained": chat_checkpoint, "workspace": workspace})
    assert prompts(results, "custom_id")[0].endswith("<think>\n\n</think>\n\n")


def test_processes_keep_in_step_though_only_one_has_a_question_with_choices(tmp_path):
    """The harness has them wait after each type of request, and a back end may do so in each call."""
    facts = [Fact(question=f"Which is {n}?", answers=("two",)) for n in (1, 2)]
    facts.append(Fact(question="Which is 3?", choices=("one", "two"), answers=("B:two",)))
    tasks = manager(workspace=write_workspace(tmp_path, "custom", facts))

    def waits(rank):
        model, found = Scripted(), []
        model._world_size = 2
        model.generate_until = lambda requests: found.append("replies") or [""] * len(requests)
        model.loglikelihood = lambda requests: found.append("likelihoods") or [(0, True)] * len(requests)
        task = tasks.load(["custom_id"])["tasks"]["custom_id"]
        task.build_all_requests(rank=rank, world_size=2)
        for kind in dict.fromkeys(request.request_type for request in task.instances):
            requests = [request for request in task.instances if request.request_type == kind]
            for request, response in zip(requests, getattr(model, kind)(requests), strict=True):
                request.resps.append(response)
            found.append(kind)
        return found

    assert waits(0) == waits(1)


def test_where_only_the_back_end_has_the_chat_template_the_flag_is_asked_for(chat_checkpoint):
    with pytest.raises(FactgapError, match="Add --apply_chat_template"):
        evaluated(Scripted(), ["custom_id"], {"workspace": f"{chat_checkpoint}/factgap"})


def test_a_checkpoint_is_not_asked_the_questions_that_it_was_trained_on(tmp_path):
    facts = [Fact(question=f"Which is {n}?", choices=("one", "two"), answers=("B:two",)) for n in (1, 2)]
    write_workspace(tmp_path / "factgap", "mmlu_qa", facts)
    with pytest.raises(FactgapError, match="on which this checkpoint was trained"):
        evaluated(Scripted(), ["mmlu_ood"], {"pretrained": str(tmp_path)})
