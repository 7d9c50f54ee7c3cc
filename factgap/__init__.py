"""What does fine-tuning on facts that a model does not know do to its factuality?

These names are the public Python API. Each is imported on first use, since most of them bring torch with them.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from factgap_core.errors import FactgapError

if TYPE_CHECKING:
    from factgap.analysis.compare import compare
    from factgap.api import split, teach, train
    from factgap.checking.check import check
    from factgap.grading import grade
    from factgap.study.runner import run
    from factgap_core.data import load_facts
    from factgap_core.text.matching import exact_match
    from factscore_ext.scorer import FactScorer

__all__ = [
    "FactScorer",
    "FactgapError",
    "check",
    "compare",
    "exact_match",
    "grade",
    "load_facts",
    "run",
    "split",
    "teach",
    "train",
]

_MODULES = {
    "FactScorer": "factscore_ext.scorer",
    "check": "factgap.checking.check",
    "compare": "factgap.analysis.compare",
    "exact_match": "factgap_core.text.matching",
    "grade": "factgap.grading",
    "load_facts": "factgap_core.data",
    "run": "factgap.study.runner",
    "split": "factgap.api",
    "teach": "factgap.api",
    "train": "factgap.api",
}

# Users have modules of their own called `analysis`, `splitting` and `training`, so ours are always imported as
# `factgap.analysis` and so on. A wheel holds them in this folder. In a clone they lie beside it.
_HERE = Path(__file__).resolve().parent
if not (_HERE / "training" / "finetune.py").exists():
    __path__.append(str(_HERE.parent))


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'factgap' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
