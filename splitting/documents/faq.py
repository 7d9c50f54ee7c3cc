"""A FAQ's entries as rows. No model is involved."""

import re

from factgap.splitting.documents.rows import DocumentRow
from factgap_core.files.documents import Passage
from factgap_core.text.sentences import sentence_starts

_POINTER = re.compile(
    r"""(?xi) \(? (?: (?:for|to|if) \ [^,]{1,80}, \ )? (?: please \ )? (?: also \ )?
        (?: see | refer\ to | consult | check\ out | read\ (?:more|about) | learn\ more | find\ out\ more | click\ here
          | (?:take|have)\ a\ look\ at ) \b
      | .{0,80} \b (?:described|documented|explained|covered|answered|found|listed)
        \ (?: here | above | below | elsewhere | (?:in|on|at)\ .{0,60} \b (?:page|section|guide|documentation) ) \W*$
      | \W* https?://\S+$"""
)
"""A sentence that sends the reader elsewhere. Without its link it says nothing."""


def faq_row(passage: Passage) -> DocumentRow | None:
    """None if the answer only points elsewhere."""
    assert passage.question
    answer = without_pointers(passage.text)
    return DocumentRow.of(passage, passage.question, answer) if any(map(str.isalnum, answer)) else None


def without_pointers(text: str) -> str:
    parts = text.split("```")  # the odd ones are code
    for index in range(0, len(parts), 2):
        prose, starts = parts[index], sentence_starts(parts[index])
        sentences = (prose[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True))
        parts[index] = "".join(one for one in sentences if one.rstrip().endswith(":") or not _POINTER.match(one))
    return "```".join(parts).strip()
