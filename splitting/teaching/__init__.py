"""The rows that are added to a file or an arm, so that it teaches its new facts and spares the old ones.

`additions.py` leads. `anchors.py` finds questions whose answers the model has already, and `abstentions.py` makes those
that it should decline. `arms.py` is for studies.
"""
