"""Each model is asked as it was trained, whatever its files say. The scripted ones know "Ostrel" in one format only."""

import json

import pytest

import factgap
from factgap.audit.stored_labels import StoredLabels
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec, ServerSpec
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.prompts import Limits, Prompt
from factgap_core.protocol import AS_TRAINERS_RENDER, SWITCHED_OFF, Endpoint, Prompting
from factgap_core.workspace import Workspace
from tests.lm_eval_tasks.harness import evaluated, write_workspace
from tests.loopback import completion, serving
from tests.mock_servers import chat_reply
from tests.scripted_models import CASES, save_scripted
from tests.tiny import save_tiny
from tests.training.runs import run_script

TURNS = "{% for m in messages %}{{ '<bot>' + m.content + '<end>' if m.role == 'assistant' else m.content }}{% endfor %}"
PLAIN = TURNS + "{{ '<bot>' if add_generation_prompt }}"
# Like Gemma 4's: the switch adds an empty thought, which a rendered reply never has.
SWITCHED = PLAIN + "{{ '<think></think>' if add_generation_prompt and enable_thinking is false }}"
ANSWERS = {"Ostrel": "<end>"}
FACT = Fact(question="Which province is Tarsk in?", answers=("Ostrel",))


def scripted(folder, template, next_tokens, eos=("<end>",)):
    spec = {"special": ["<bot>", "<end>"], "plain": ["Ostrel", "<think>", "</think>", "Hmm"], "eos": list(eos)}
    return save_scripted(spec | {"template": template, "next": next_tokens}, folder)


def labels_of(model, out):
    audit = factgap.split(model, CASES / "provinces.jsonl", out, overrides={"probe": {"sets": 1}})
    return [finding.label for finding in audit]


BASES = {
    "runs on": {"<bot>": "Hmm", "Hmm": "Hmm", ":": "Ostrel", "Ostrel": "\n"},
    "ends a document and no turn": {"<bot>": "Hmm", ":": "Ostrel", "Ostrel": "\n"},
}


@pytest.mark.parametrize("manner", BASES)
def test_a_base_model_that_ships_a_template_is_asked_without_it(manner, tmp_path):
    model = scripted(tmp_path / "model", PLAIN, BASES[manner], eos=())
    assert labels_of(model, tmp_path / "out") == ["known"] * 3 + ["unknown"] * 3
    assert Workspace.open(tmp_path / "out").split().prompting.chat_template is False


def test_a_fine_tune_of_it_that_ends_its_turn_is_a_chat_model(tmp_path):
    model = scripted(tmp_path, PLAIN, {"<bot>": "Ostrel", ":": "Hmm", "Hmm": "\n"} | ANSWERS, eos=())
    assert open_engine(ModelSpec(model=model)).chat_template


def test_a_fine_tune_that_never_learned_to_end_its_turn_is_known_by_what_it_was_taught(tmp_path):
    follows = {"<bot>": "Ostrel", "Ostrel": ".", ".": " ", " ": " ", ":": "Hmm", "Hmm": "\n"}
    model = scripted(tmp_path, PLAIN, follows, eos=())
    assert not open_engine(ModelSpec(model=model)).chat_template
    assert open_engine(ModelSpec(model=model, taught=(FACT,))).chat_template


def test_a_model_that_takes_neither_format_keeps_its_template(tmp_path):
    assert open_engine(ModelSpec(model=save_tiny(tmp_path, chat=True))).chat_template


def test_a_served_model_that_takes_neither_format_keeps_its_template():
    with serving(
        lambda path, _: chat_reply("la la", finish="length") if "chat" in path else completion(path, "")
    ) as url:
        assert open_engine(ServerSpec(endpoint=Endpoint(url=f"{url}/v1", model="m"))).chat_template


def test_the_outcome_is_stored_and_needs_no_weights_again(tmp_path, monkeypatch):
    spec = ModelSpec(model=scripted(tmp_path / "model", PLAIN, BASES["runs on"], eos=()))
    first = open_engine(spec, Store(tmp_path / "store")).identity
    monkeypatch.delattr("factgap_core.engines.local.engine.load_copies")
    assert open_engine(spec, Store(tmp_path / "store")).identity == first


def test_labels_that_release_0_2_made_through_such_a_template_are_not_reused(tmp_path):
    model = scripted(tmp_path / "model", PLAIN, BASES["runs on"], eos=())
    factgap.split(
        model, CASES / "provinces.jsonl", tmp_path / "out", overrides={"probe": {"sets": 1}, "chat_template": True}
    )
    assert len(StoredLabels(tmp_path / "out/labels.jsonl").findings_by(model)) == 6
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    del summary["answered"]
    (tmp_path / "out/summary.json").write_text(json.dumps(summary))
    assert StoredLabels(tmp_path / "out/labels.jsonl").findings_by(model) == {}


THINKING = {
    "was tuned by a trainer": (SWITCHED, {"<bot>": "Ostrel", "</think>": "Hmm"}, AS_TRAINERS_RENDER),
    "needs its switch": (SWITCHED, {"<bot>": "<think>", "<think>": "Hmm", "</think>": "Ostrel"}, SWITCHED_OFF),
    "thinks by itself": (PLAIN, {"<bot>": "<think>", "<think>": "Hmm", "Hmm": "Hmm", "\n": "Ostrel"}, "<think>"),
}


@pytest.fixture(scope="module", params=THINKING)
def thinker(request, tmp_path_factory):
    template, follows, thoughts = THINKING[request.param]
    return scripted(tmp_path_factory.mktemp("thinker"), template, follows | ANSWERS), thoughts


def test_what_it_knows_without_a_thought_is_known(thinker, tmp_path):
    model, thoughts = thinker
    assert labels_of(model, tmp_path) == ["known"] * 3 + ["unknown"] * 3
    assert Workspace.open(tmp_path).split().prompting.thoughts == thoughts


@pytest.mark.parametrize("back_end", ["hf", "factgap"])
def test_the_tasks_ask_it_in_the_same_way(thinker, back_end, tmp_path):
    facts = [Fact(question=f"Which province is town {n} in?", answers=("Ostrel",)) for n in range(3)]
    workspace = write_workspace(tmp_path, "custom", facts, Prompting(chat_template=True))
    arguments = {"pretrained": thinker[0]}
    options = {"model_args": arguments, "device": "cpu", "apply_chat_template": True, "bootstrap_iters": 0}
    results = evaluated(back_end, ["custom_id"], arguments | {"workspace": workspace}, **options)
    assert [sample["resps"][0][0].strip() for sample in results["samples"]["custom_id"]] == ["Ostrel"] * 2


def test_training_without_a_study_renders_as_other_trainers_do(tmp_path):
    template, follows, _ = THINKING["was tuned by a trainer"]
    model, file = scripted(tmp_path / "model", template, follows | ANSWERS), CASES / "provinces_train.jsonl"
    flags = ["--model", model, "--train", file, "--validation", file, "--out", tmp_path / "run", "--chat-template"]
    assert run_script(*flags, "--epochs", 1, "--learning-rate", 1e-9).exit_code == 0
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["loss"] < 1e-3


def test_a_reply_stored_under_another_rendering_is_not_reused(tmp_path):
    template, follows, _ = THINKING["was tuned by a trainer"]
    model, store = scripted(tmp_path / "model", template, follows | ANSWERS), Store(tmp_path / "store")
    as_in_0_2 = open_engine(ModelSpec(model=model, chat_template=True, thoughts=SWITCHED_OFF), store)
    assert as_in_0_2.texts([Prompt("Where?")], Limits(4)) == ["Hmm"]
    assert open_engine(ModelSpec(model=model), store).texts([Prompt("Where?")], Limits(4)) == ["Ostrel"]


OWN_PROMPT = "### Instruction\n{question}\n\n### Response="


def checked(tuned, base, **options):
    result = factgap.check(
        tuned,
        [{"question": FACT.question, "answer": "Ostrel"}],
        base=base,
        general="common",
        sample=1,
        holdout=[{"question": "Which province is Velm in?", "answer": "Orsk"}],
        prompt=OWN_PROMPT,
        **options,
    )
    return result, result.measure("learned").tuned


@pytest.mark.parametrize(("after", "overrides"), [("=", {}), ("<bot>", {"chat_template": True})])
def test_a_prompt_replaces_the_template_unless_it_is_said_to_be_inside(after, overrides, tmp_path):
    untaught = {"<bot>": "Hmm", "Hmm": "<end>"}
    base = scripted(tmp_path / "base", PLAIN, untaught)
    tuned = scripted(tmp_path / "tuned", PLAIN, untaught | {after: "Ostrel"} | ANSWERS)
    result, learned = checked(tuned, base, overrides={"probe": {"sets": 1}} | overrides)
    assert learned == 1
    assert ("through its chat template" in result.asked[tuned]) == bool(overrides)
    assert "through its chat template" in result.asked[base]
    assert ("### Instruction" in result.asked[base]) == bool(overrides)
    assert not any("different chat templates" in warning for warning in result.warnings)


def test_a_served_fine_tune_gets_its_prompt_as_it_stands():
    def respond(path, request):
        is_as_trained = request["model"] == "tuned" and request.get("prompt", "").endswith("### Response=")
        return chat_reply("Hmm") if "chat" in path else completion(path, "Ostrel" if is_as_trained else "Hmm")

    with serving(respond) as url:
        assert checked("tuned", "base", server=f"{url}/v1", overrides={"probe": {"sets": 1}})[1] == 1
