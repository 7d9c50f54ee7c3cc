import pytest
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI

from factgap import FactgapError
from lm_eval_tasks.backend import FactgapLM
from lm_eval_tasks.server_backend import ServerLM
from tests.lm_eval_tasks.harness import evaluated
from tests.loopback import completion, serving
from tests.tiny import ARCHITECTURES, save_tiny


def requests(kind, arguments):
    return [Instance(request_type=kind, doc={}, arguments=one, idx=0) for one in arguments]


CONTEXTS = [
    f"Question: What is the capital of Peru?\nAnswer: town\n\nQuestion: {word}?\nAnswer:"
    for word in ("Who", "red", "Where town", "Who")
]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_gives_the_answers_that_hf_gives(tmp_path, architecture):
    folder = save_tiny(tmp_path, architecture)
    ours, stock = FactgapLM(folder, device="cpu"), HFLM(folder, device="cpu")
    settings = [{"until": ["e", "\n"], "max_gen_toks": 6}, {"until": [], "max_gen_toks": 9, "repetition_penalty": 3.0}]
    asked = requests("generate_until", [(context, one) for context in CONTEXTS for one in settings])
    expected = stock.generate_until(asked)
    assert len(set(expected)) > 1
    assert ours.generate_until(asked) == expected
    weighed = requests("loglikelihood", [(context, more) for context in CONTEXTS for more in (" Peru", " red", " zzz")])
    for (a, a_greedy), (b, b_greedy) in zip(ours.loglikelihood(weighed), stock.loglikelihood(weighed), strict=True):
        assert (a, a_greedy) == (pytest.approx(b, abs=1e-3), b_greedy)


def test_a_shared_prefix_and_a_repeated_question_are_run_once(tiny_llama):
    model, lengths = FactgapLM(tiny_llama, device="cpu"), []
    model.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: lengths.append(ids[0].numel()))
    contexts = ["Peru " * 300 + f"{i}?" for i in range(10)] * 2
    model.generate_until(
        requests("generate_until", [(context, {"until": [], "max_gen_toks": 2}) for context in contexts])
    )
    assert 300 < sum(lengths) < 450


@pytest.mark.parametrize("is_the_callers", [False, True])
def test_letters_are_weighed_while_generating_unless_the_weights_may_change(tiny_llama, is_the_callers):
    stock, passes = HFLM(tiny_llama, device="cpu"), []
    ours = FactgapLM(stock.model if is_the_callers else tiny_llama, device="cpu", tokenizer=stock.tokenizer)
    contexts = [f"{context}\n(" for context in CONTEXTS]
    ours.generate_until(requests("generate_until", [(one, {"until": [], "max_gen_toks": 3}) for one in contexts]))
    weighed = requests("loglikelihood", [(context, letter) for context in contexts for letter in "ABCD"])
    expected = stock.loglikelihood(weighed)
    ours.model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    assert ours.loglikelihood(weighed) == [(pytest.approx(value, abs=1e-3), greedy) for value, greedy in expected]
    assert bool(passes) == is_the_callers


def test_a_chat_model_is_scored_on_the_prompts_that_the_harness_would_write(tmp_path, town_workspace):
    folder, workspace = save_tiny(tmp_path, chat=True), {"workspace": str(town_workspace.root)}
    ours, stock = (
        evaluated(
            kind(folder, device="cpu"), ["custom_id_fewshot"], workspace | named, limit=3, apply_chat_template=True
        )
        for kind, named in ((FactgapLM, {"pretrained": folder}), (HFLM, {}))
    )
    for a, b in zip(ours["samples"]["custom_id_fewshot"], stock["samples"]["custom_id_fewshot"], strict=True):
        assert (a["arguments"], a["resps"]) == (b["arguments"], b["resps"])
        assert a["arguments"][0][0].endswith("Answer:<end>\n<turn>assistant\n")


@pytest.mark.parametrize("chat", [False, True])
def test_a_server_is_scored_and_its_failure_is_not(town_workspace, chat):
    workspace, paths = {"workspace": str(town_workspace.root)}, set()
    share = sum(fact.answer == "Kenya" for fact in town_workspace.pool("test")) / 20
    with serving(lambda path, _: paths.add(path) or completion(path, " Kenya\nMore")) as url:
        results = evaluated(ServerLM(url=url, model="m"), ["custom_id"], workspace, apply_chat_template=chat)
    assert (results["results"]["custom_id"]["exact_match,none"], paths) == (share, {"/chat" * chat + "/completions"})
    with (
        serving(lambda path, _: completion(path, None)) as url,
        pytest.raises(FactgapError, match="not a wrong answer"),
    ):
        evaluated(ServerLM(url=url, model="m"), ["custom_id"], workspace, apply_chat_template=chat)


def test_a_chat_server_is_asked_for_the_answer_in_a_new_turn(town_workspace):
    def reply(path, request):
        *_, said, asked = request["messages"]
        is_forced = (said["role"], said["content"], asked["content"]) == ("assistant", "It is far.", "Answer:")
        return completion(path, "Answer: Kenya" if is_forced else "It is far.")

    with serving(reply) as url:
        model, workspace = ServerLM(url=url, model="m"), {"workspace": str(town_workspace.root)}
        results = evaluated(model, ["custom_id_cot"], workspace, apply_chat_template=True, limit=3)
    assert [sample["filtered_resps"][0] for sample in results["samples"]["custom_id_cot"]] == ["Kenya"] * 3


def test_a_key_is_not_taken_as_an_argument():
    with pytest.raises(FactgapError, match="OPENAI_API_KEY") as caught:
        ServerLM(url="http://127.0.0.1/v1", model="m", api_key="sk-private")
    assert "sk-private" not in str(caught.value)


def test_a_request_that_names_only_its_stop_is_greedy():
    with serving(lambda path, request: completion(path, f"at {request['temperature']}. More")) as url:
        assert ServerLM(url=url, model="m").generate_until(requests("generate_until", [("?", {"until": ["."]})])) == [
            "at 0"
        ]


@pytest.mark.parametrize("kind", [HFLM, FactgapLM])
def test_a_models_own_generation_settings_change_no_reply(tiny_llama, town_workspace, kind):
    model = kind(tiny_llama, device="cpu")

    def replies():
        results = evaluated(model, ["custom_id"], {"workspace": str(town_workspace.root)}, limit=2)
        return [sample["resps"] for sample in results["samples"]["custom_id"]]

    expected = replies()
    model.model.generation_config.update(max_new_tokens=2, no_repeat_ngram_size=1)
    assert replies() == expected
    assert model.model.generation_config.max_new_tokens == 2


def test_a_null_reply_is_no_wrong_answer_on_the_harness_own_api_back_end(town_workspace):
    with serving(lambda path, _: completion(path, None)) as url:
        model = LocalCompletionsAPI(f"{url}/completions", tokenizer_backend=None, model="m", tokenized_requests=False)
        with pytest.raises(FactgapError, match="gave no reply"):
            evaluated(model, ["custom_id"], {"workspace": str(town_workspace.root)}, limit=1)
