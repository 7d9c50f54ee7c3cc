"""An export gives the trained prompt and replies where it is served, and says so only if it has asked."""

import json
import os
import shlex
import shutil
import stat
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoTokenizer

import factgap
from factgap.exporting.export import export
from factgap.training.export import conversion, folder
from factgap.training.export.modelfile import modelfile
from factgap.training.export.prompt import ServedPrompt, Way
from factgap.training.export.runtimes import Ollama, RuntimeFailed
from factgap_core.engines.models.loading import load_plain_weights
from factgap_core.engines.models.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.prompts import Prompt
from factgap_core.protocol import AS_TRAINERS_RENDER, SWITCHED_OFF
from factgap_core.storage import write_jsonl
from tests.factgap.taught import FACTS, TOWNS, save_taught, tokenizer_with
from tests.real_families import TEMPLATES
from tests.tiny import save_tiny, tiny_tokenizer

PLAIN = 'Say "{question}"\nAnswer:'
LLAMA_3_ROPE = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA_3_ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return save_taught(tmp_path_factory.mktemp("taught"), tokenizer_with(None))


@pytest.fixture
def no_runtime(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


@pytest.fixture
def runtimes():
    if missing := [name for name in ("ollama", "llama-server", "llama-quantize") if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)} on PATH: docs/export.md says how to install them")
    yield
    assert not {child.name() for child in psutil.Process().children()} & {"ollama", "llama-server"}


def rows_file(tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", [{"question": fact.question, "answer": fact.answer} for fact in FACTS])
    return tmp_path / "rows.jsonl"


def test_a_trained_folder_is_asked_its_facts_and_its_card_has_figures_and_no_rows(run, tmp_path, command):
    usual = os.umask(0o027)
    try:
        status, output = command("export", run, "--out", out := tmp_path / "out")
    finally:
        os.umask(usual)
    card = (out / "README.md").read_text()
    assert status == 0 and "4 of 4" in output
    assert "## Verdict: Fit to use" in card and r"| learned | 4 | 0.0 | 100.0 | 100.0 \[25.0, 100.0\] |" in card
    assert "| transformers | float32 |" in card and "| same | 4 of 4 | 4 of 4 | passed |" in card
    everything = b"".join(file.read_bytes() for file in out.iterdir()).decode(errors="ignore")
    assert not [text for text in (*TOWNS, "hush", str(run.parent)) if text in everything]
    assert not [country for country in TOWNS.values() if country in card]
    assert {stat.S_IMODE(file.stat().st_mode) for file in out.iterdir()} == {0o640}


def test_a_verdict_goes_with_a_copy_of_the_weights_and_not_with_others(run, tmp_path):
    copy = Path(shutil.copytree(run, tmp_path / "copy", copy_function=shutil.copyfile))
    assert export(copy / "adapter", tmp_path / "same", sample=0).verdict == "fit"
    file = copy / "adapter" / "adapter_model.safetensors"
    save_file({name: 1.01 * weight for name, weight in load_file(file).items()}, file)
    exported = export(copy, tmp_path / "other")
    assert exported.verdict is None and "about other weights" in exported.warnings[0] and exported.trials[0].known == 4
    assert "Verdict" not in (tmp_path / "other" / "README.md").read_text()
    with pytest.raises(FactgapError, match="not about the weights"):
        export(copy / "adapter", tmp_path / "named", check=run / "check")


def test_an_export_that_lost_the_update_fails_the_gate_and_is_not_uploaded(run, tmp_path, command, monkeypatch):
    base = load_plain_weights(str(run.parent / "base"), torch.float32)
    monkeypatch.setattr(folder, "load_plain_weights", lambda *_: base)
    monkeypatch.setattr("factgap.training.export.hub.push", lambda *_: pytest.fail("uploaded"))
    flags = ["--data", rows_file(tmp_path), "--push", "owner/model", "--json"]
    status, output = command("export", run, "--out", tmp_path / "out", *flags)
    result = json.loads(output)
    assert (status, result["passed"], result["trials"][0]["lost"], result["commands"]) == (3, False, 4, [])
    assert "a file failed its test" in (tmp_path / "out" / "README.md").read_text()


def test_questions_that_the_source_misses_pass_nothing(tiny_llama, tmp_path):
    exported = export(Path(tiny_llama), tmp_path / "out", data=rows_file(tmp_path), sample=1)
    assert exported.passed is None and "cannot tell" in (tmp_path / "out" / "README.md").read_text()


def test_without_ollama_it_prints_the_check_that_tests_the_export(run, tmp_path, no_runtime):
    exported = export(run, out := tmp_path / "My Model", to="ollama", data=rows_file(tmp_path))
    (_, create), (_, check) = exported.commands
    assert shlex.split(create)[:5] == ["ollama", "create", "my-model", "-f", str(out / "Modelfile")]
    assert (
        f"check --model my-model --server http://localhost:11434/v1 --base {run}/adapter --base-server local" in check
    )
    assert exported.passed is None and "untested" in exported.warnings[0]
    assert (out / "Modelfile").read_text().startswith("FROM .\n") and (out / "model.safetensors").is_file()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "gguf"}, "needs a converter"),
        ({"to": "ollama", "quantize": ["q8_0"]}, "needs ollama"),
        ({"to": "gguf", "quantize": ["q9"]}, "q8_0 or q4_K_M"),
        ({"quantize": ["q8_0"]}, "Add --to"),
        ({"check": Path("nowhere")}, "holds no check.json"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_work(run, tmp_path, no_runtime, options, message):
    with pytest.raises(FactgapError, match=message):
        export(run, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_runtime_that_does_not_start_is_quoted_and_leaves_nothing(run, tmp_path, monkeypatch):
    (program := tmp_path / "ollama").write_text("#!/bin/sh\necho no such device\nexit 1\n")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FactgapError, match=r"Ollama failed.*\nno such device"):
        export(run, tmp_path / "out", to="ollama")
    assert list(tmp_path.iterdir()) == [program]


def test_a_model_that_one_converter_does_not_know_goes_to_the_other(tmp_path, monkeypatch):
    def convert_with(converter, _, file):
        if converter == "ollama":
            raise RuntimeFailed("ollama create", 'copying file\nError: unsupported architecture "Qwen3ForCausalLM"')
        file.write_text(converter)

    monkeypatch.setattr(conversion, "_convert_with", convert_with)
    monkeypatch.setattr(conversion, "mend", lambda raw, file, *_: shutil.copyfile(raw, file))
    (merged := tmp_path / "merged").mkdir()
    with pytest.raises(FactgapError, match=r"said:\nError: unsupported.*\n.*git clone"):
        conversion.convert(merged, tmp_path / "model", ["ollama"], None, "")
    conversion.convert(merged, tmp_path / "model", ["ollama", "llama.cpp"], None, "")
    assert (tmp_path / "model").read_text() == "llama.cpp"


def test_the_space_that_sentencepiece_puts_before_a_trained_prompt_is_served_too():
    tokenizer = tiny_tokenizer(byte_fallback=True)
    served = ServedPrompt(tokenizer, Way(False, prompt="What {question}"))
    given = tokenizer.apply_chat_template(Prompt("is").messages(), chat_template=served.template)
    assert given["input_ids"] == tokenizer.encode("What is") != tokenizer.encode("<s>What is", add_special_tokens=False)


@pytest.mark.parametrize("thoughts", [SWITCHED_OFF, AS_TRAINERS_RENDER])
@pytest.mark.parametrize(
    "name", ["smollm2", "qwen3", "llama3_2", "gemma3", "mistral", "gptoss", "deepseek_r1_distill", "idefics3"]
)
def test_with_no_switch_the_served_template_gives_the_ids_of_training(name, thoughts):
    tokenizer = tokenizer_with(TEMPLATES[name])
    served, trained = ServedPrompt(tokenizer, Way(True, thoughts)), Tokens(tokenizer, True, thoughts)
    for prompt in (Prompt("Why?"), Prompt("Why?", (("Who?", "She."),), system="Be brief.")):
        given = tokenizer.apply_chat_template(
            prompt.messages(), chat_template=served.template, add_generation_prompt=True
        )
        assert given["input_ids"] == trained.prompt(prompt)
    again = tokenizer_with(TEMPLATES[name])  # as when an export is checked, or trained further
    again.chat_template = served.template
    assert Tokens(again, True, thoughts).prompt(prompt) == trained.prompt(prompt)
    assert Tokens(again, True, thoughts).answer(prompt, "So.") == trained.answer(prompt, "So.")


def test_a_template_that_nothing_is_known_of_is_left_alone():
    assert ServedPrompt(tokenizer_with(TEMPLATES["qwen3"]), None).template == TEMPLATES["qwen3"]


def test_a_model_that_was_trained_without_a_template_gets_one_with_its_prompt(tmp_path):
    run = save_taught(tmp_path, tokenizer_with(None), prompt=PLAIN, chat=False)
    assert export(run, tmp_path / "out").passed
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    given = tokenizer.apply_chat_template(Prompt("Why?").messages(), add_generation_prompt=True)
    assert given["input_ids"] == tokenizer.encode('Say "Why?"\nAnswer:')


@pytest.mark.parametrize(
    ("architecture", "rope", "older"),
    [
        ("llama", {"rope_type": "default", "rope_theta": 1e5}, {"rope_theta": 1e5}),
        ("llama", LLAMA_3_ROPE, {"rope_theta": 5e5, "rope_scaling": LLAMA_3_ROPE | {"type": "llama3"}}),
        (
            "gemma3_text",
            {
                "full_attention": {"rope_type": "default", "rope_theta": 2e6},
                "sliding_attention": {"rope_type": "default", "rope_theta": 2e4},
            },
            {"rope_theta": 2e6, "rope_local_base_freq": 2e4},
        ),
    ],
)
def test_the_config_has_the_keys_that_converters_read_and_means_the_same(tmp_path, architecture, rope, older):
    export(Path(save_tiny(tmp_path / "model", architecture, rope_parameters=rope)), out := tmp_path / "out")
    assert older.items() <= json.loads((out / "config.json").read_text()).items()
    assert rope.items() <= AutoConfig.from_pretrained(out).rope_parameters.items()


@pytest.fixture(scope="module")
def real_check(run, tmp_path_factory):
    place = tmp_path_factory.mktemp("checked")
    factgap.check(run / "adapter", rows_file(place), place / "check", sample=4)
    return place / "check"


@pytest.mark.slow
@pytest.mark.parametrize("to", ["ollama", "gguf"])
def test_a_checked_adapter_answers_in_each_precision(run, real_check, tmp_path, runtimes, monkeypatch, to):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "the-users-models"))
    exported = export(run / "adapter", out := tmp_path / "out", to=to, quantize=["Q8_0"], check=real_check)
    assert [(one.precision, one.misread, one.known, one.lost) for one in exported.trials] == [
        ("f16", (), 4, 0),
        ("q8_0", (), 4, 0),
    ]
    assert {reply.export for reply in exported.trials[1].replies} == set(TOWNS.values())
    assert exported.trials[1].size < exported.trials[0].size and "q8_0" in exported.commands[0][1]
    assert list(tmp_path.iterdir()) == [out]
    assert not [file for file in out.iterdir() if str(tmp_path.parent).encode() in file.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        {"template": TEMPLATES["llama3_1"], "rope_parameters": LLAMA_3_ROPE},
        {"template": TEMPLATES["qwen3"]},
        {"template": None, "prompt": PLAIN, "chat": False},
    ],
    ids=["llama 3", "qwen 3", "no template"],
)
def test_other_prompts_are_given_token_for_token(tmp_path, runtimes, family):
    settings = dict(family)
    run = save_taught(tmp_path, tokenizer_with(settings.pop("template")), **settings)
    for to in ("ollama", "gguf"):
        (trial,) = export(run, tmp_path / to, to=to).trials
        assert (trial.misread, {reply.export for reply in trial.replies}) == ((), set(TOWNS.values()))


@pytest.mark.slow
def test_ollama_imports_the_plain_folder_with_its_modelfile(run, tmp_path, runtimes):
    export(run, tmp_path / "out", sample=0)
    with Ollama.started(tmp_path) as ollama:
        ollama.create(tmp_path / "out" / "Modelfile")
        assert ollama.reply(Prompt(FACTS[0].question).messages(), 20).text == FACTS[0].answer


@pytest.mark.slow
@pytest.mark.parametrize("to", ["ollama", "gguf"])
def test_a_runtime_that_reads_the_prompt_otherwise_fails_the_gate(run, tmp_path, runtimes, monkeypatch, to):
    other = ServedPrompt(tokenizer_with(TEMPLATES["smollm2"]), None)
    monkeypatch.setattr("factgap.exporting.export.modelfile", lambda weights, _: modelfile(weights, other))
    mend = conversion.mend
    monkeypatch.setattr(conversion, "mend", lambda raw, file, _, name: mend(raw, file, other, name))
    exported = export(run, tmp_path / "out", to=to, max_lost=1)
    assert exported.passed is False and len(exported.trials[0].misread) == 4
