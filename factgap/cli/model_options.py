"""The flags that name a model, for every command that takes one.

A command joins `--model` and `--revision` by `with_revision`, and does its work within `trusting_remote_code`.
"""

from factgap_core.model_flags import MODEL_HELP, Model, Revision, TrustRemoteCode
from factgap_core.model_names import trusting_remote_code, with_revision

__all__ = ["MODEL_HELP", "Model", "Revision", "TrustRemoteCode", "trusting_remote_code", "with_revision"]
