"""A saved peft adapter, put on its base model by peft, tried, and added into its weights where that is wanted.

peft only warns of weights that fit no layer, and the base model would then answer alone.
"""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from factgap_core.engines.models.load_errors import explain_load_errors
from factgap_core.engines.models.weights import GATHER_THE_SHARDS, trial_tokens
from factgap_core.errors import FactgapError
from factgap_core.model_names import WRAPPERS

_SERVE_IT = "Train a plain LoRA adapter. Or serve this one, and give its address as --server."
_SECOND_COPIES = r"\.modules_to_save\.|\.trainable_tokens_delta$"
"""peft saves some weights twice, after a resize or for tied layers. It raises if the copy that it reads is missing."""


def changes_no_logit(name: str, remedy: str) -> FactgapError:
    return FactgapError(f"The adapter {name} changes no logit, so its base model would answer in its place.", remedy)


class Adapter:
    def __init__(self, name: str, folder: Path) -> None:
        """Refuses what can be told from the adapter's own files."""
        from peft import PeftConfig, load_peft_weights  # slow to import

        self.name = name
        with explain_load_errors(name):
            try:
                self.config = PeftConfig.from_pretrained(str(folder))
            except (KeyError, TypeError) as error:
                raise FactgapError(
                    f"The adapter_config.json of {name} is not one that this release of peft can read: {error}",
                    "Upgrade peft, or merge the adapter with the tool that trained it.",
                ) from error
            saved = load_peft_weights(str(folder), device="cpu")
        self.weights: dict[str, Tensor] = {re.sub(WRAPPERS, "", key): weight for key, weight in saved.items()}
        self.config.inference_mode, self.config.base_model_name_or_path, self.config.revision = True, None, None

        if self.config.is_prompt_learning:
            raise FactgapError(f"{name} is a learned prompt, and not an adapter of weights.", _SERVE_IT)
        if getattr(self.config, "alora_invocation_tokens", None):
            raise FactgapError(f"{name} is an aLoRA, which acts only after certain tokens of a prompt.", _SERVE_IT)
        if not self.weights or any(weight.numel() == 0 for weight in self.weights.values()):
            raise FactgapError(f"The adapter {name} was saved with empty weights.", GATHER_THE_SHARDS)

    @property
    def was_tuned_with_towers(self) -> bool:
        """Its layers then have the names that they bear beside a vision tower."""
        return any(".language_model." in key for key in self.weights)

    @property
    def is_plain_lora(self) -> bool:
        """Whether it only adds `B @ A`, at one scale, to its base's linear layers as they are stored."""
        settings = self.config.to_dict()
        # PiSSA, OLoRA, CorDA and LoftQ take their starting values out of the base's weights.
        leaves_the_base = settings.get("init_lora_weights") in (True, False, "gaussian", "eva", "orthogonal")
        is_uniform = not any(settings.get(key) for key in ("rank_pattern", "alpha_pattern", "layer_replication"))
        is_low_rank = all(key.endswith((".lora_A.weight", ".lora_B.weight")) for key in self.weights)
        return leaves_the_base and is_uniform and is_low_rank

    def to_answer_on(self, model: PreTrainedModel) -> PreTrainedModel:
        """Merged weights are faster, but any type narrower than float32 would round much of the adapter away."""
        if model.dtype == torch.float32 and not getattr(model, "is_quantized", False):
            return self.merged_into(model)
        adapted, _ = self._tried_on(model)
        _untie_if_adapted(model)
        return adapted.get_base_model()

    def merged_into(self, model: PreTrainedModel) -> PreTrainedModel:
        """The model with the adapter added into its weights."""
        adapted, trained = self._tried_on(model)
        _untie_if_adapted(model)
        try:
            merged = merge_adapters(adapted)
        except (ValueError, NotImplementedError, AttributeError) as error:
            raise FactgapError(f"peft cannot merge the adapter {self.name}: {error}", _SERVE_IT) from error
        rounding = 1e-3 if merged.dtype == torch.float32 else 0.2
        if not (self._logits(merged) - trained).norm() <= rounding * trained.norm():
            raise FactgapError(f"Merging the adapter {self.name} gives another model than was trained.", _SERVE_IT)
        return merged.eval()

    def _tried_on(self, model: PreTrainedModel) -> tuple[Any, Tensor]:
        """peft's wrapper, and its logits for a trial text."""
        untuned = None if self._resize(model) else self._logits(model)
        adapted = self._wrapped(model)
        trained = self._logits(model)
        if not trained.isfinite().all():
            if untuned is None:
                cause = f"{self.name} was trained with added tokens, and saved without their embeddings."
                raise FactgapError(cause, "Save it again, with `save_pretrained(folder, save_embedding_layers=True)`.")
            cause = f"With the adapter {self.name}, the model's logits are not numbers."
            raise FactgapError(cause, "Its training has diverged. Name an earlier checkpoint.")
        if untuned is not None and torch.equal(trained, untuned) and not _acts_on_other_tokens(model):
            raise changes_no_logit(self.name, "It was saved before it had learned anything. Name a later checkpoint.")
        return adapted, trained

    def _wrapped(self, model: PreTrainedModel) -> Any:
        from peft import get_peft_model, set_peft_model_state_dict

        try:
            with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
                warnings.filterwarnings("ignore", module=r"peft\.")  # advice for training, and of merging tied layers
                adapted = get_peft_model(model, self.config)
            report = set_peft_model_state_dict(adapted, self.weights)
            own = {name for name, _ in adapted.named_parameters() if "default" in name.split(".")}
            faults = [key for key in report.unexpected_keys if not re.search(_SECOND_COPIES, key)]
            faults += sorted(own.intersection(report.missing_keys))
        except (ValueError, RuntimeError, KeyError) as error:  # no layer has the names, or the shapes differ
            faults = [" ".join(str(error).split())[:200]]
        if faults:
            raise FactgapError(
                f"The adapter {self.name} does not fit its base model: {faults[0]}",
                "Check `base_model_name_or_path` in its adapter_config.json, or merge it with its own trainer.",
            )
        return adapted.eval()

    def _resize(self, model: PreTrainedModel) -> bool:
        """Give the model as many tokens as it was trained with. Says whether that changed anything.

        New rows are not numbers until the adapter fills them, so the trial finds any that it does not.
        """
        layers = [model.get_input_embeddings(), model.get_output_embeddings()]
        names = {name.rpartition(".")[2] for name, layer in model.named_modules() if layer in layers}
        usual = layers[0].num_embeddings
        saved = [
            len(weight)
            for key, weight in self.weights.items()
            if names.intersection(key.split(".")) and key.endswith(".weight") and "lora_" not in key
        ]
        size = saved[0] if saved else max(usual, max(self._trained_tokens(), default=0) + 1)
        if size == usual:
            return False
        model.resize_token_embeddings(size, mean_resizing=False)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            layer.weight.data[usual:] = torch.nan
        return True

    def _trained_tokens(self) -> list[int]:
        """Those whose embeddings alone were trained."""
        named = getattr(self.config, "trainable_token_indices", None) or getattr(self.config, "token_indices", [])
        return [token for tokens in named.values() for token in tokens] if isinstance(named, dict) else list(named)

    @torch.no_grad()
    def _logits(self, model: PreTrainedModel) -> Tensor:
        last = model.config.get_text_config().vocab_size - 1
        ids = [*trial_tokens(model, *range(6)), *self._trained_tokens()[:8], last]
        return model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits.float()


def _acts_on_other_tokens(model: PreTrainedModel) -> bool:
    """LoRA on an embedding leaves alone each token that it was not trained on, as may be all those of the trial."""
    layers = [model.get_input_embeddings(), model.get_output_embeddings()]
    return any(hasattr(layer, "lora_A") and layer.get_delta_weight("default").any() for layer in layers)


def _untie_if_adapted(model: PreTrainedModel) -> None:
    """Give the head weights of its own, if either it or the embedding has an adapter.

    A merge into weights that they share would change both, and transformers ties them again when it can.
    """
    layers = [model.get_input_embeddings(), model.get_output_embeddings()]
    if all(isinstance(layer, nn.Embedding | nn.Linear) for layer in layers):
        return
    shared = {id(weight) for weight in layers[0].parameters()}
    for part in layers[1].modules():
        if isinstance(part, nn.Linear) and id(part.weight) in shared:
            part.weight = nn.Parameter(part.weight.detach().clone())
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False


def merge_adapters(adapted: Any) -> PreTrainedModel:
    """The plain model inside peft's wrapper, in the precision that it had.

    Many of an adapter's changes are under half of a bfloat16 weight's step, so rounding to the nearest value would give
    the old weight back.
    """
    from peft.tuners.tuners_utils import BaseTunerLayer  # slow to import

    chance = torch.Generator().manual_seed(0)
    for layer in adapted.modules():  # one at a time, so that a large model is never whole in float32
        if isinstance(layer, BaseTunerLayer):
            weights = [(weight, weight.dtype) for weight in layer.get_base_layer().parameters()]
            for weight, _ in weights:  # a twin shares its tensors
                weight.data = weight.data.clone()
            if any(dtype != torch.float32 for _, dtype in weights):
                layer.float().merge()
                for weight, dtype in weights:
                    weight.data = _rounded_fairly(weight.data, dtype, chance)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All adapters are already merged")
        return adapted.merge_and_unload()


def _rounded_fairly(values: Tensor, dtype: torch.dtype, chance: torch.Generator) -> Tensor:
    """Stochastic rounding: each value goes to one of its two neighbours in `dtype`, so that it is right on average."""
    if values.dtype == dtype:
        return values
    nearest = values.to(dtype)
    rest = values - nearest
    other = nearest.nextafter(torch.where(rest > 0, torch.inf, -torch.inf).to(dtype))
    share = rest / (other.float() - nearest)
    return torch.where(torch.rand(values.shape, generator=chance) < share, other, nearest)
