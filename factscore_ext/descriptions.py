"""Taking "is a German painter and printmaker" apart by rule.

Most biographies open so, and a small model tends to copy the phrase whole, which makes one wrong word cost all of it.
"""

import re

_NATIONALITY = (
    r"(?:(?:(?:North|Northern|South|East|West|Puerto|Costa|Sri) )?[A-Z][a-z]+(?:-[A-Z][a-z]+)?"
    r"(?:an|ish|ese|[nt]ch|lsh|iss|eek|[lnq]i)|Argentine|Czech|Thai|Filipino|Soviet|Slovak|Icelandic|New Zealand)"
    r"(?:-born)?"
)
_NOT_OF_THE_PERSON = r"football\b|rules\b|language\b|literature\b|teacher\b|professor\b"
_DESCRIPTION = re.compile(
    rf"(?P<opening>(?:[A-Z]\S* )(?:\S+ ){{0,5}}?(?:is|was)) an? "
    rf"(?:(?P<nationality>{_NATIONALITY}) (?!{_NOT_OF_THE_PERSON}|and\b|or\b))?(?P<rest>[a-z].*?)\.?"
)
_OCCUPATION = re.compile(
    r"(?:(?!(?:of|in|at|for|from|with|to|by|as|or|who|the|a|an)\b)[a-z-]+ ){0,2}"
    r"(?:[a-z-]+(?:er|or|ist|ian|ess|man|ant)|poet|model|judge|coach|critic|architect|diplomat|playwright|entrepreneur"
    r"|athlete|priest|monk|nun|chef|surgeon|pilot|scholar|executive|advocate|academic|bishop|general|spy)"
)


def unpack(fact: str) -> list[str]:
    """A nationality and each of a list of occupations as facts of their own. Any other fact stays as it is."""
    found = _DESCRIPTION.fullmatch(fact)
    if not found:
        return [fact]
    opening, nationality, rest = found.groups()
    items = re.split(r",? and |, ", rest)
    # "film and television director" is no list of occupations.
    if not all(map(_OCCUPATION.fullmatch, items)):
        items = [rest]
    if not nationality and len(items) == 1:
        return [fact]
    if nationality == "New Zealand":
        nationality = "from New Zealand"
    parts = list(map(with_article, items))
    return [f"{opening} {part}." for part in ([nationality] if nationality else []) + parts]


def with_article(noun: str) -> str:
    return f"{'an' if re.match('[aeio]|u(?!ni)', noun) else 'a'} {noun}"
