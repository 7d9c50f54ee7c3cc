"""The only code, besides training, that runs a language model.

A caller describes a model with a spec (`specs.py`), opens it (`opening.py`), and gets an `Engine`
(`interface.py`): a local one, vLLM or a server. An engine knows nothing of studies, labels or FActScore.
"""
