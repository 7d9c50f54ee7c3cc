import errno
from unittest.mock import Mock

import pytest
import torch
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RepositoryNotFoundError

from factgap import FactgapError
from factgap_core.engines.models.load_errors import explain_load_errors
from factgap_core.engines.models.loading import load_tokenizer, resolve_dtype


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        (GatedRepoError("403", response=Mock(headers={})), r"(?s)is gated.*hf auth login"),
        (RepositoryNotFoundError("404", response=Mock(headers={})), "Check its spelling"),
        (LocalEntryNotFoundError("no connection"), "network connection"),
        (OSError(errno.ENOSPC, "No space left on device"), "disk filled up"),
    ],
)
def test_each_way_that_a_model_is_missing_has_its_remedy(cause, message):
    with pytest.raises(FactgapError, match=message), explain_load_errors("org/model"):
        raise OSError("a long story") from cause  # as transformers wraps the Hub's errors


def test_folders_that_hold_no_model(tmp_path):
    with pytest.raises(FactgapError, match="save_pretrained"):
        load_tokenizer(str(tmp_path))
    with pytest.raises(FactgapError, match="neither a folder here nor a repository"):
        load_tokenizer(str(tmp_path / "absent"))


@pytest.mark.parametrize(("native", "fastest"), [(True, torch.bfloat16), (False, torch.float32)])
def test_only_fastest_takes_bfloat16_on_a_cpu_and_only_where_it_is_native(monkeypatch, native, fastest):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert [resolve_dtype(name, torch.device("cpu")) for name in ("auto", "fastest")] == [torch.float32, fastest]
