"""Keeps `python -m training.finetune` working. It is the only file that an install puts in a top-level `training`.

That folder has no `__init__.py`, so a user's own `training.py` or `training/` always comes before it.
"""

from factgap.training.finetune import app, main

__all__ = ["app"]

if __name__ == "__main__":
    main()
