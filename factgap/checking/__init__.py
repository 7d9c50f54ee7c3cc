"""`factgap check`: ask a base model and its fine-tunes the same questions. `check.py` leads."""
