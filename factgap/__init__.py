"""What does fine-tuning on facts that a model does not know do to its factuality?

These names are the public Python API. Each is imported on first use, since most of them bring torch with them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from factgap.clashes import check_packages
from factgap_core.errors import FactgapError

if TYPE_CHECKING:
    from analysis.compare import compare
    from factgap.audit.split import split
    from factgap.runner import run
    from factgap_core.data import load_facts
    from factgap_core.matching import exact_match
    from factscore_ext.scorer import FactScorer

__all__ = ["FactScorer", "FactgapError", "compare", "exact_match", "load_facts", "run", "split"]

# Each name's module, and those of our packages that it needs and that a user's own could hide.
_HOMES = {
    "FactScorer": ("factscore_ext.scorer",),
    "compare": ("analysis.compare", "analysis"),
    "exact_match": ("factgap_core.matching",),
    "load_facts": ("factgap_core.data",),
    "run": ("factgap.runner", "analysis", "splitting", "training"),
    "split": ("factgap.audit.split", "analysis", "splitting", "training"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'factgap' has no attribute {name!r}")
    module, *packages = _HOMES[name]
    check_packages(*packages)
    return getattr(import_module(module), name)
