"""The rows that are added to a file or an arm, so that it teaches its new facts and spares the old ones.

`additions.py` leads. `forms.py` puts a question as people type it, `anchors.py` notes what the model is to go on
saying, and `abstentions.py` makes the questions that it should decline. `arms.py` is for studies.
"""
