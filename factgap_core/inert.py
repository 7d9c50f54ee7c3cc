"""Text that a terminal and a spreadsheet show, and do not obey. A model may write anything."""

import re
import unicodedata

CONTROLS = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""All but the tab and a line's end, and those that turn the direction of what follows them."""
# A spreadsheet that expects another separator than the file's starts a cell after that one.
_FORMULA = re.compile(r"""(?:^|[,;\t\n])[\s"]*[=+\-@]""")
_NUMBER = re.compile(r"[+-]?\d[\d.,]*%?")


def printable(text: str) -> str:
    return CONTROLS.sub(" ", text)


def is_inert(text: str) -> bool:
    """Whether it can stand in a user's file as it is. An apostrophe before a formula would be trained on."""
    is_a_formula = _FORMULA.search(unicodedata.normalize("NFKC", text)) and not _NUMBER.fullmatch(text)
    return not (is_a_formula or CONTROLS.search(text))
