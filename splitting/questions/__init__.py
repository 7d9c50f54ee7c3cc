"""New questions that are made from a file's own, for `factgap check` to ask and for training rows.

A *kind* of question is a fact's `relation`, which `turns/grouping.py` gives to questions of like wording.

- `subjects.py` finds what each question is about.
- `invented.py` puts subjects that do not exist in their place. It needs no model.
- `written.py` has a model write more questions of each kind, and `famous.py` has it fill their templates.
- `steady.py` keeps those that it answers steadily.
- `rewordings.py` asks the same thing in other words.

Each takes facts and gives facts. Those that draw at random take a `purpose`, which seeds them: two callers with
different purposes get different draws, so that what one trains on is not by construction what the other asks.
"""
