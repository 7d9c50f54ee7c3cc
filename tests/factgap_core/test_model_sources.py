"""What `--model` accepts besides a plain folder: an adapter, a quantised checkpoint, a revision, a model's own code."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from factgap.training.estimate import shape_of
from factgap.training.launch import train
from factgap.training.settings import Lora
from factgap_core.engines.models.commits import commits_of
from factgap_core.engines.models.loading import check_model, load_model, load_plain_weights, load_tokenizer
from factgap_core.engines.models.model_source import adapter_base, on_base
from factgap_core.engines.models.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.model_names import TRUST_VARIABLE, trusting_remote_code, with_revision
from factgap_core.storage import model_identity
from tests.checkpoints import edit_json
from tests.tiny import save_tiny
from tests.training.runs import small_job

CPU = torch.device("cpu")


def logits(model):
    with torch.no_grad():
        return model(torch.arange(5, 25)[None]).logits.float()


def distance(model, reference):
    return float((logits(model) - logits(reference)).norm() / logits(reference).norm())


def save_adapter(base, folder):
    torch.manual_seed(0)
    config = LoraConfig(r=2, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).eval()
    adapted.save_pretrained(folder)
    return adapted


def save_quantised(base, folder, **settings):
    config = BitsAndBytesConfig(**settings)
    model = AutoModelForCausalLM.from_pretrained(base, quantization_config=config, device_map={"": "cpu"})
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return model


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Puts a folder into an offline cache of the Hub, as a revision of a repository."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def publish(folder, repository, revision):
        root, commit = tmp_path / "hub" / f"models--{repository.replace('/', '--')}", revision.encode().hex().zfill(40)
        shutil.copytree(folder, root / "snapshots" / commit)
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs" / revision).write_text(commit)

    return publish


def test_an_adapter_answers_as_it_does_under_peft(tiny_llama, tmp_path):
    adapted, name = save_adapter(tiny_llama, tmp_path), str(tmp_path)
    shutil.copy(Path(tiny_llama, "config.json"), tmp_path)  # as some trainers do
    assert distance(load_model(tiny_llama), adapted) > 0.3
    assert distance(load_model(name, "float32", CPU), adapted) < 1e-5
    assert distance(load_plain_weights(name, torch.float32), adapted) < 1e-5
    assert distance(load_model(name, "bfloat16", CPU), adapted) < 0.1
    assert (adapter_base(name), adapter_base(tiny_llama)) == (tiny_llama, None)
    assert shape_of(name) == shape_of(tiny_llama) is not None


def test_an_adapters_identity_follows_its_base_and_its_own_tokenizer_is_used(tmp_path):
    base, adapter = save_tiny(tmp_path / "base"), tmp_path / "adapter"
    save_adapter(base, adapter)
    assert not load_tokenizer(str(adapter)).chat_template
    tokenizer = load_tokenizer(base)
    tokenizer.chat_template = "its own"
    tokenizer.save_pretrained(adapter)
    assert load_tokenizer(str(adapter)).chat_template == "its own"
    before = model_identity(str(adapter))
    os.utime(Path(base, "model.safetensors"), (0, 0))
    assert model_identity(str(adapter)) != before
    shutil.rmtree(base)
    with pytest.raises(FactgapError, match=r"(?s)whose base model cannot be loaded.*base_model_name_or_path"):
        load_tokenizer(str(adapter))


@pytest.mark.parametrize("family", ["granite", "phi3"])
def test_an_adapters_tokenizer_gives_its_bases_ids(family, tmp_path):
    """These families name a class of tokenizer that transformers overrules, if it knows the model's type."""
    base, adapter = save_tiny(tmp_path / "base"), tmp_path / "adapter"
    save_adapter(base, adapter)
    edit_json(Path(base, "config.json"), model_type=family)
    edit_json(Path(base, "tokenizer_config.json"), tokenizer_class="GPT2Tokenizer")
    edit_json(Path(base, "tokenizer.json"), normalizer={"type": "Lowercase"})  # which that class would drop
    for file in Path(base).glob("tokenizer*"):
        shutil.copy(file, adapter)
    text = "Who is the colour of Peru?\n Question: 1234"
    assert AutoTokenizer.from_pretrained(adapter).encode(text) != load_tokenizer(base).encode(text)
    assert load_tokenizer(str(adapter)).encode(text) == load_tokenizer(base).encode(text)


def test_a_revision_decides_weights_tokenizer_and_ends_and_an_adapter_has_its_own(hub, tiny_llama, tmp_path):
    later = save_tiny(tmp_path / "later", chat=True, seed=1, eos_token_id=[1, 2])
    adapted = save_adapter(later, tmp_path / "adapter")
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path="org/model", revision="v2")
    hub(tiny_llama, "org/model", "main")
    hub(later, "org/model", "v2")
    hub(tmp_path / "adapter", "org/adapter", "step-9")
    for name, folder, ends in (("org/model", tiny_llama, {1}), (with_revision("org/model", "v2"), later, {1, 2})):
        assert distance(load_model(name), load_model(folder)) == 0
        assert Tokens(load_tokenizer(name), chat_template=False).ends == ends
    assert model_identity("org/model") != model_identity("org/model@v2")
    assert adapter_base("org/adapter@step-9") == "org/model@v2"
    assert distance(load_model("org/adapter@step-9", "float32", CPU), adapted) < 1e-5


@pytest.mark.parametrize("has_a_proxy", [False, True])
def test_without_a_network_only_a_cached_file_is_asked_for(has_a_proxy, hub, tiny_llama, monkeypatch):
    """The Hub's library would try any other again, with pauses of 23 seconds in all."""
    name, asked, download = f"someone/cached-{has_a_proxy}", [], huggingface_hub.hf_hub_download
    hub(tiny_llama, name, "main")

    def without_a_network(repository, file, **options):
        asked.append(file)
        if has_a_proxy:
            raise huggingface_hub.errors.HTTPError("403 Forbidden")
        return download(repository, file, **options)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", without_a_network)
    assert commits_of(name) == [f"{name}@{b'main'.hex().zfill(40)}"]
    assert asked == ["config.json"]


def test_an_adapter_that_was_pushed_into_its_bases_repository_goes_on_those_weights(
    hub, tiny_llama, tmp_path, monkeypatch
):
    adapted, name = save_adapter(tiny_llama, tmp_path / "adapter"), "someone/both"
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path=name)
    hub(tmp_path / "adapter", name, "main")
    with pytest.raises(FactgapError, match="is itself an adapter"):  # while the repository has nothing else
        load_model(name)

    snapshot = Path(huggingface_hub.snapshot_download(name))

    def download(repository, revision, allow_patterns):
        for file in (file for pattern in allow_patterns for file in Path(tiny_llama).glob(pattern)):
            shutil.copy(file, snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert distance(load_model(name, "float32", CPU), adapted) < 1e-5


def test_several_at_once_can_put_an_adapter_on_another_base(tiny_llama, tmp_path, monkeypatch):
    save_adapter(tiny_llama, tmp_path)
    link = Path.symlink_to
    monkeypatch.setattr(Path, "symlink_to", lambda path, target: (link(path, target), time.sleep(0.02)))
    with ThreadPoolExecutor(4) as threads:
        identities = set(threads.map(lambda _: model_identity(on_base(str(tmp_path), tiny_llama)), range(4)))
    assert identities == {model_identity(on_base(str(tmp_path), tiny_llama))}


def test_a_folder_has_no_revisions_though_its_name_may_look_so(tiny_llama, tmp_path):
    for refused in (lambda: with_revision(tiny_llama, "v2"), lambda: load_tokenizer(f"{tiny_llama}@v2")):
        with pytest.raises(FactgapError, match="a folder, which has no revisions"):
            refused()
    with pytest.raises(FactgapError, match="names another"):
        with_revision("org/model@v1", "v2")
    assert distance(load_model(str(shutil.copytree(tiny_llama, tmp_path / "me@work"))), load_model(tiny_llama)) == 0


@pytest.mark.parametrize("lora", [None, Lora(rank=2)])
def test_a_quantised_model_answers_as_it_is_and_trains_unpacked(lora, tmp_path):
    base, name = save_tiny(tmp_path / "base", hidden_size=64), str(tmp_path / "quantised")
    quantised = save_quantised(base, name, load_in_4bit=True, bnb_4bit_quant_type="nf4")
    assert distance(load_model(base), quantised) > 0.1
    assert load_model(name, device=CPU).is_quantized
    assert distance(load_model(name, device=CPU), quantised) < 0.03
    job = small_job(tmp_path, name, epochs=1, learning_rate=1e-9, lora=lora, early_stop="loss")
    train(job)
    trained = AutoModelForCausalLM.from_pretrained(job.out / "convergence")
    assert not hasattr(trained.config, "quantization_config")
    assert distance(trained, quantised) < 0.03


def test_a_missing_library_is_named_and_so_is_a_method_that_cannot_be_trained(tmp_path, monkeypatch):
    name = save_tiny(tmp_path)
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    monkeypatch.setattr("transformers.quantizers.quantizer_bnb_4bit.is_bitsandbytes_available", lambda *_: False)
    for use in (check_model, load_model):
        with pytest.raises(FactgapError, match=r"not installed.*bitsandbytes"):
            use(name)
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": "awq", "bits": 4})
    with pytest.raises(FactgapError, match="quantised by awq"):
        check_model(name, for_training=True)


def save_with_code(folder, monkeypatch):
    """A model whose code, when it is run, leaves a file named `ran` beside the folder."""
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder.parent / "modules"))
    save_tiny(folder)
    (folder / "own.py").write_text(
        "import pathlib\nfrom transformers import LlamaConfig, LlamaForCausalLM\n"
        f"pathlib.Path({str(folder.parent / 'ran')!r}).touch()\n"
        "class OwnConfig(LlamaConfig):\n    model_type = 'own'\n"
        "class OwnModel(LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    code = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    edit_json(folder / "config.json", model_type="own", auto_map=code)
    return str(folder)


def test_a_models_own_code_runs_only_when_trusted_and_its_checkpoints_keep_it(tmp_path, monkeypatch):
    name = save_with_code(tmp_path / "model", monkeypatch)
    job = small_job(tmp_path, name, epochs=1, early_stop="loss")
    for refused in (lambda: load_model(name), lambda: load_tokenizer(name), lambda: train(job)):
        with pytest.raises(FactgapError, match="--trust-remote-code"):
            refused()
    assert not (tmp_path / "ran").exists()
    with trusting_remote_code(True):
        train(job)
        assert type(load_model(str(job.out / "convergence"))).__name__ == "OwnModel"
    assert (tmp_path / "ran").exists()
    assert TRUST_VARIABLE not in os.environ
