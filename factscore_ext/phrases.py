"""Rules that part one clause: its examples, its list, its description of a person, its time and its place.

`clauses.py` applies them. Each returns shorter sentences, or none if it does not fit. In the text that they see, the
spaces and commas of a quotation, a bracket or a date are glued, so that no rule cuts there.

Most biographies open with a description such as "is a German painter and printmaker". A small model tends to copy that
whole, which makes one wrong word cost all of it.
"""

import re
from dataclasses import dataclass

from factscore_ext.verbs import ADVERBS, VERB

GLUED_SPACE, GLUED_COMMA = "\ue000", "\ue001"
_MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
DATE = rf"(?:(?:{_DAY} )?{_MONTH} (?:{_DAY}[,{GLUED_COMMA}]? )?)?\d{{3,4}}"
WHEN = (
    rf"(?:(?:in|on|since|until) {DATE}|from {DATE} (?:to|until) {DATE}"
    rf"|between {DATE} and {DATE}|in the (?:early |mid-|late )?\d{{4}}s)"
)
_CAPITALISED = r"[\"“]?[A-ZÀ-ÞĀ-Ž][^ ,]*"
NAME = rf"{_CAPITALISED}(?: (?:(?:of|the|of the|de|la|van|von|der|da|di|del|al|bin) )?{_CAPITALISED})*"
_PREPOSITION = "(?:in|on|at|for|with|from|to|by|as|about|of|into|during|under|against|through|throughout)"
_SCOPE = re.compile(
    r"\b(?:not|never|no|neither|only|first|last|between|most|than|if|(?:young|old|great|larg|high|small|long)est)\b"
)
"""With one of these words, a clause that is true may have a part that is not: "the first to win it in 1990"."""
_ONE_NAME = re.compile(r"Trinidad and|Bosnia and|Antigua and|Kitts and|Jammu and|Newfoundland and|Serbia and Mont")
_DETERMINER = "(?:an?|the|his|her|its|their)"
_NO_ITEM = re.compile(
    rf"(?:^| )(?:who|which|where|when|while|that|{VERB}) |^(?:{_PREPOSITION}|[a-z]+ly|[a-z]{{3,}}ing|often|off) "
    rf"| {_PREPOSITION}$"
)
_LONGEST_DEED = 10
"""In words. More than that is seldom one claim, and should not count twice."""
_JOINS_DETAIL = "(?:in|on|at|for|with|from|by|as|under|during|against)"
_DETAIL = rf"(?:(?!{_JOINS_DETAIL} )[a-z\d-]+ ){{0,4}}{NAME}(?: (?!{_PREPOSITION}\b)[a-z\d]+){{0,2}}(?:, {NAME})?"
_SOME = r"(?:several|many|numerous|various|multiple|a (?:number|variety|range) of|two|three|four|five)"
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


@dataclass(frozen=True)
class Clause:
    subject: str
    predicate: str
    """From its verb, or the adverbs before that, to its end."""

    @property
    def text(self) -> str:
        return f"{self.subject} {self.predicate}"


def clause_of(text: str) -> Clause | None:
    """None unless a few words without a comma are followed by a verb."""
    found = re.fullmatch(rf"((?:[^ ,]+ ){{1,9}}?)({ADVERBS}{VERB}.*)", text)
    if not found or re.search(r"(?i)\b(?:who|which|that|if|when|where|an?|the|his|her) $|^(?:if|when) ", found[1]):
        return None
    return Clause(found[1].strip(), found[2])


def examples(clause: Clause) -> list[str]:
    """Ada wrote several books, including Notes and Sketches."""
    found = re.fullmatch(r"(.*?),? (including|such as) (.*)", clause.text)
    if not found or _SCOPE.search(found[1]):
        return []
    general, joint, listed = found.groups()
    items = _items(listed) or [listed]
    counted = re.fullmatch(rf"(.*) {_SOME}(?: (?!{_PREPOSITION}\b)[a-z-]+){{1,4}}", general)
    if counted and not _NO_ITEM.search(listed):
        return [general, *(f"{counted[1]} {item}" for item in items)]
    return [general, *(f"{general} {joint} {item}" for item in items)] if len(items) > 1 else []


def description(clause: Clause) -> list[str]:
    """Ada was an English writer and mathematician. Ada was a writer from London."""
    origin = re.fullmatch(rf"(is|was) (an? (?:\S+ ){{0,5}}?[a-z]+)(?<!ed) (from {NAME}(?:, {NAME})?)", clause.predicate)
    if origin:
        return [f"{clause.subject} {origin[1]} {part}" for part in (origin[2], origin[3])]
    found = unpack(f"Someone {clause.predicate}")
    return [clause.subject + part.removeprefix("Someone").removesuffix(".") for part in found] if len(found) > 1 else []


def time_and_place(clause: Clause) -> list[str]:
    """Ada was born in 1815 in London. These happen once, so that each detail can stand without the others."""
    found = re.fullmatch(rf"({ADVERBS}(?:was born|died|was founded|retired|graduated)) (.*)", clause.predicate)
    if not found:
        return []
    details = re.split(
        rf",? (?=(?:{WHEN}|at the age of \d+)\b)|(?:(?<=\d{{4}})|(?<=0s)),? (?=(?:in|at|to|from) [^\d])", found[2]
    )
    return [f"{clause.subject} {found[1]} {detail}" for detail in details] if len(details) > 1 else []


def two_details(clause: Clause) -> list[str]:
    """Ada worked with Babbage at Cambridge. Not "for the Games in Rome", where the second describes the first."""
    found = re.fullmatch(rf"(.*)( {_JOINS_DETAIL} {_DETAIL})( (?:as|for|with|at|by|under) {_DETAIL})", clause.predicate)
    if (
        not found
        or not _is_simple(clause.predicate)
        or re.fullmatch(rf"{ADVERBS}(?:is|was|are|were|has been)", found[1])
    ):
        return []
    return [f"{clause.subject} {found[1]}{detail}" for detail in (found[2], found[3])]


def without_last_detail(clause: Clause) -> str:
    """Ada married William in 1835: a wrong year should not cost the marriage. Empty if no such detail can go."""
    found = re.fullmatch(rf"(.*?),? {WHEN}", clause.predicate)
    found = found or re.fullmatch(rf"(.* [\"“]?[A-Z].*) {_JOINS_DETAIL} {_DETAIL}", clause.predicate)
    if not found or not _is_simple(found[1]) or len(found[1].split()) > _LONGEST_DEED:
        return ""
    if re.fullmatch(rf"(?:(?:was|were|is|has) )?{ADVERBS}\S+", found[1]):  # "Ada was born" claims nothing
        return ""
    return f"{clause.subject} {found[1]}"


def _is_simple(predicate: str) -> bool:
    return not _SCOPE.search(predicate) and not re.search(r", [a-z]| (?:and|who|which|that|when|s?he|such) ", predicate)


def closing_list(clause: Clause) -> list[str]:
    """Ada was known for wit, charm and rigour. Ada played for Leeds and Hull."""
    predicate = re.sub(r",? as well as ", " and ", clause.predicate.replace(" both ", " "))
    joint = re.search(r",? and |, ", predicate)
    if not joint or " and " not in predicate:
        return []
    start = _start_of_list(predicate[: joint.start()], predicate[joint.end() :])
    if not start or _SCOPE.search(predicate[:start]) or "between " in predicate:
        return []
    items = _items(predicate[start:])
    if re.fullmatch(rf"(?:is|was|became) {ADVERBS}", predicate[:start]) and re.match("an? ", predicate[start:]):
        items = [item if re.match(rf"{_DETERMINER} |[^a-z]", item) else with_article(item) for item in items]
    return [f"{clause.subject} {predicate[:start]}{item}" for item in items]


def _start_of_list(before: str, after: str) -> int | None:
    """Where the first item begins in the text before a list's first joint. It should look like the second item."""
    if re.match(rf"{_DETERMINER} ", after):
        complement = re.match(rf"(?:is|was|became) {ADVERBS}(?=an? |the )", before)
        if complement and re.search(rf" of {NAME}$", before) and not before.startswith(("is a", "was a")):
            return None  # "is the heir of Byron, the poet and peer"
        if complement and not re.match(rf"the {NAME}", after):
            return complement.end()
        starts = [found.start() for found in re.finditer(rf"(?<= )(?<!of ){_DETERMINER} ", before)]
        return starts[-1] if starts else None
    if re.match(rf"{_CAPITALISED}|\d{{4}}\b", after):
        first = rf"(?:the )?{_CAPITALISED}(?: {_CAPITALISED})*(?: {WHEN})?|\d{{4}}"
        found = re.search(rf"(?:\b{_PREPOSITION}|{VERB}|\b[a-z]{{3,}}s) ({first})$", before)
    else:
        found = re.search(
            rf"(?:\b{_PREPOSITION}|{VERB}) {ADVERBS}((?:(?!{_PREPOSITION} |{VERB} )[^ ]+ ){{0,3}}[a-z-]+)$", before
        )
    return found.start(1) if found else None


def _items(text: str) -> list[str]:
    """The items of "A, B and C", or none if it may be anything else."""
    serial = ", and " in text and text.count(", ") > 1
    items = re.split(r", and |, " if serial else r",? and |, ", text)
    if " and " not in text or _ONE_NAME.search(text) or (not serial and text.count(" and ") > 1):
        return []
    if ", " in text.rpartition(" and ")[2] or any(map(_NO_ITEM.search, items)):
        return []
    if len(items) == 2 and re.fullmatch(rf"the {NAME} and {NAME}", text) and not re.search('["“]', text):
        return []  # "the Research and Development Fund"
    *others, last = items
    shared = re.fullmatch(rf"{_CAPITALISED}( (?!{_PREPOSITION} )[a-z]+)", last)
    if shared and all(re.fullmatch(_CAPITALISED, item) for item in others):  # "Hindi and Tamil films"
        return [*(item + shared[1] for item in others), last]
    return [] if _may_be_modifiers(items, serial) else items


def _may_be_modifiers(items: list[str], serial: bool) -> bool:
    """In "film and television roles" or "bold, plain walls and roofs", the first words are no items."""
    first, second = items[0], items[1]
    if not first.split()[-1].islower() or re.match(rf"{_DETERMINER} ", second):
        return False
    if serial:
        return " and " in first
    return not re.search(r"[^su]s$", first) and bool(re.match(rf"[a-z]\S* (?!{_PREPOSITION} )", second))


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
