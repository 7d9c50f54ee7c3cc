"""However a checkpoint was saved, it is loaded as the model that was trained, or it is refused."""

import re
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from factgap.exporting.export import export
from factgap_core.engines.models.loading import load_model
from factgap_core.errors import FactgapError
from factgap_core.storage import model_identity
from lm_eval_tasks.backend import FactgapLM
from tests.checkpoints import LOADED, REFUSED

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's advice to whoever trains


def logits(model):
    """The text ends in the last two tokens, which are the added ones if there are any."""
    size = model.config.get_text_config().vocab_size
    with torch.no_grad():
        return model(input_ids=torch.tensor([[*range(40, 56), size - 2, size - 1]])).logits.float()


def distance(ours, theirs):
    common = min(ours.shape[-1], theirs.shape[-1])
    return float((ours[..., :common] - theirs[..., :common]).norm() / theirs.norm())


@pytest.mark.parametrize("way", LOADED)
def test_it_gives_the_logits_of_the_model_that_was_trained(way, tmp_path):
    trained, tuned = logits(LOADED[way](tmp_path)), str(tmp_path / "tuned")
    untuned = logits(load_model(str(tmp_path / "base"), "float32", CPU))
    assert distance(untuned[:, :-2], trained[:, :-2]) > 0.2, "this case could not fail"
    for precision, rounding in (("float32", 1e-4), ("bfloat16", 0.08)):
        for model in (load_model(tuned, precision, CPU), FactgapLM(tuned, "cpu", dtype=precision).model):
            assert (model.dtype, logits(model).shape) == (getattr(torch, precision), trained.shape)
            assert distance(logits(model), trained) < rounding

    export(Path(tuned), tmp_path / "exported")
    sees = "vision_config" in (tmp_path / "exported" / "config.json").read_text()
    by_others = (AutoModelForImageTextToText if sees else AutoModelForCausalLM).from_pretrained(tmp_path / "exported")
    assert distance(logits(by_others), trained) < 1e-4


@pytest.mark.parametrize("way", REFUSED)
def test_it_is_refused_with_a_remedy(way, tmp_path):
    save, remedy = REFUSED[way]
    save(tmp_path)
    for precision in ("float32", "bfloat16"):
        with pytest.raises(FactgapError, match=remedy):
            load_model(str(tmp_path / "tuned"), precision, CPU)
    with pytest.raises(FactgapError, match=remedy):
        export(tmp_path / "tuned", tmp_path / "exported")
    if "T5" not in way:  # which the harness runs itself
        with pytest.raises(FactgapError, match=remedy):
            FactgapLM(str(tmp_path / "tuned"), "cpu")


@pytest.mark.parametrize(
    ("way", "is_mended"),
    [
        ("a whole model, in shards", False),
        ("DoRA", False),
        ("a whole model whose keys start with `module.`", True),
        ("LoRA on a tied `lm_head`", True),
        ("merged weights beside an adapter that names no base", True),
    ],
)
def test_replies_of_a_checkpoint_that_was_read_as_it_stands_are_not_its_own(way, is_mended, tmp_path, monkeypatch):
    LOADED[way](tmp_path)
    identity = model_identity(str(tmp_path / "tuned"))
    monkeypatch.setattr("factgap_core.storage.is_mended_on_loading", lambda folder: False)
    assert (model_identity(str(tmp_path / "tuned")) != identity) == is_mended


def test_the_manual_has_a_row_for_each_way():
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
    section = page.partition("## How a checkpoint was saved")[2].partition("\n## ")[0]
    rows = dict(re.findall(r"^\| (.+?) \| (loaded|refused)", section, re.MULTILINE))
    listed = {way: result for ways, result in rows.items() for way in ways.split("; ")}
    assert listed == dict.fromkeys(LOADED, "loaded") | dict.fromkeys(REFUSED, "refused")
