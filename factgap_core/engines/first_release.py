"""Whether results that release 0.1 stored were made with a chat template that it misread.

That release took a bare generation prompt for all that precedes a reply. For Mistral, gpt-oss, GLM and models that
always think, its labels and checkpoints therefore rest on other tokens than the template's own. Such results are kept,
with a warning. transformers is imported only when there is an old result to judge.
"""

from functools import lru_cache

from factgap_core.errors import FactgapError
from factgap_core.storage import model_identity


def misread_template(model: str) -> bool:
    """False also for a model that has no template, or that is not at hand."""
    return _misread(model, model_identity(model))


@lru_cache(maxsize=16)
def _misread(model: str, identity: str) -> bool:
    from factgap_core.engines.loading import load_tokenizer
    from factgap_core.engines.tokens import Tokens

    try:
        return not Tokens(load_tokenizer(model), chat_template=True).reads_as_first_release
    except FactgapError:
        return False
