"""The rows that are added to a file or an arm, so that it teaches its new facts and spares the old ones.

`additions.py` leads. `anchors.py` finds questions whose answers the model has already, and `sensible.py` weeds them.
`abstentions.py` makes those that it should decline, and `taken.py` says what neither may ask. `arms.py` is for studies.
"""
