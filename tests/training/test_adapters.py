"""The adapters' quick forward pass, against peft's own."""

import pytest
import torch

from factgap.training.adapters import add_adapters, quick_adapters
from factgap.training.settings import Lora
from factgap_core.engines.local.cpu import replaced
from tests.tiny import tiny_model, tiny_tokenizer


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_quick_adapters_give_pefts_logits_and_gradients(architecture, dtype, tolerance):
    torch.manual_seed(0)
    model = tiny_model(tiny_tokenizer(), architecture).to(dtype).eval()
    add_adapters(model, Lora(rank=4, alpha=12))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in trained:
        torch.nn.init.normal_(weight, std=0.1)
    ids = torch.arange(10, 22).view(2, 6)

    def results(forwards):
        with replaced(forwards), torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            output = model(ids, labels=ids)
        return output.logits.float(), torch.cat([part.flatten() for part in torch.autograd.grad(output.loss, trained)])

    assert len(quick_adapters(model)) == len(trained) / 2
    for quick, plain in zip(results(quick_adapters(model)), results({}), strict=True):
        assert (quick - plain).norm() <= tolerance * plain.norm()
