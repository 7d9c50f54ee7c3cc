"""Taking a sentence apart by rule, so that each of its claims can earn credit alone.

Each rule knows one way in which English joins claims, and returns shorter sentences, to which the rules are applied
again. The rules here part clauses, and those of `phrases.py` part a clause's lists and dates. They only rearrange the
sentence's own words, and a sentence that none of them fits stays whole.
"""

import re
from collections.abc import Callable, Sequence

from factgap_core.text.sentences import QUOTATION
from factscore_ext import phrases
from factscore_ext.phrases import DATE, GLUED_COMMA, GLUED_SPACE, NAME, Clause, clause_of
from factscore_ext.verbs import ADVERBS, PASSIVE, VERB, past_of

_MOST_WORDS = 120
"""A longer text is no sentence, and the rules' time grows faster than its length."""
_SHORT_WORDS = 12
"""Chosen on the development part of `benchmarks/factscore_splitter.py`."""
_UNBREAKABLE = re.compile(
    rf"""{QUOTATION.pattern} | \ \([^()]*\) | (?<=\d),(?=\ \d{{4}}\b)
    | ,\ (?=[JS]r\.|Inc\.|Ltd\.|\d+(?:st|nd|rd|th)\ (?:Earl|Duke|Baron|Viscount|Marquess|Count|Lord))"""
)
_GLUE = str.maketrans({" ": GLUED_SPACE, ",": GLUED_COMMA})
_UNGLUE = str.maketrans({GLUED_SPACE: " ", GLUED_COMMA: ","})
_PRONOUN = "(?:he|she|it|they)"
_OWN_SUBJECT = rf"(?:{_PRONOUN}|(?:his|her|its|their)(?: [a-z-]+){{1,2}}?)"
_OPENING = re.compile(
    r"""(?x)(?:In|On|At|By|From|Since|After|Before|During|Throughout|Following|Upon|As|Apart|Aside|Besides|Despite|While
    |Although|When|With|Over|Between|Today|Later|Currently|Outside|Off|Prior|Due|Along
    |Additionally|Born|Raised|Educated|Known|An?|Originally)\b"""
)
_GERUND = r"(?!during|including|\w*thing|spring|king|morning|evening)[a-z]{2,}ing"
_NO_OBJECT = re.compile(r"\b(?:was|is|lived?|lives|worked|works|studied|taught|died)\b")
_DEEDS = "winning|scoring|playing|serving|earning|becoming|appearing|starring|receiving|working|graduating|finishing"


def parts(sentence: str) -> list[str]:
    """The sentence's claims, each as a sentence. If no rule fits, that is the sentence itself."""
    if len(sentence.split()) > _MOST_WORDS:
        return [sentence]
    text = re.sub(r"([,.])([\"”])(?= |$)", r"\2\1", sentence).removesuffix(".")
    found = _parts(_UNBREAKABLE.sub(lambda span: span[0].translate(_GLUE), text))
    if len(found) == 1:
        return [sentence]
    plain = [part.translate(_UNGLUE).rstrip(",. ") for part in found]
    return list(dict.fromkeys(f"{part[0].upper()}{part[1:]}." for part in plain if part))


def looks_atomic(found: Sequence[str], sentence: str) -> bool:
    """Whether a sentence's parts are all short, and at least as many as its names and years after the subject."""
    details = re.findall(rf"(?<=[a-z,] )(?:{NAME}|\d{{4}})", re.sub(rf"^{NAME}|{DATE}", "1000", sentence))
    return len(found) >= len(details) and all(len(part.split()) <= _SHORT_WORDS for part in found)


def _parts(text: str) -> list[str]:
    text = text.strip(", ")
    for whole_sentence_rule in (_life_dates, _two_sentences, _apposition):
        pieces = whole_sentence_rule(text)
        if pieces:
            return [part for piece in pieces for part in _parts(piece)]
    opened = _opening_phrase(text)
    if opened:
        return opened
    clause = clause_of(text)
    if not clause:
        return [text]
    for rule in _CLAUSE_RULES:
        pieces = rule(clause)
        if pieces and all(len(piece) < len(text) for piece in pieces):
            return [part for piece in pieces for part in _parts(piece)]
    shorter = phrases.without_last_detail(clause)
    return [*_parts(shorter), text] if shorter else [text]


def _life_dates(text: str) -> list[str]:
    """Ada (1815–1852) was a writer. Ada (born 1815 in London) is a writer."""
    found = re.fullmatch(rf"({NAME}){GLUED_SPACE}\(([^()]*)\)(,? .*)", text)
    if not found:
        return []
    subject, inside, rest = found[1], found[2].translate(_UNGLUE), found[3]
    span = re.fullmatch(rf"({DATE}) ?[-–—] ?({DATE})", inside)
    birth = re.fullmatch(rf"(?:born|b\.) (?:on |in )?({DATE})(,? in .*)?", inside)
    if span and re.match(r",? (?:was|is) (?![^,]*\b(?:film|series|war|album|show|novel)\b(?! [a-z]+(?:or|er)))", rest):
        return [f"{subject} was born {_at(span[1])}", f"{subject} died {_at(span[2])}", subject + rest]
    if birth:
        return [f"{subject} was born {_at(birth[1])}{birth[2] or ''}", subject + rest]
    return []


def _at(date: str) -> str:
    return ("on " if re.search(r"\b\d{1,2}(?:st|nd|rd|th)?\b", date) else "in ") + date.replace(",", GLUED_COMMA)


def _two_sentences(text: str) -> list[str]:
    """Ada wrote; Bo read. Ada wrote, and she read. Ada moved to Rome, where she died."""
    joints = rf"; (?:and )?|,? (?:and|but) (?={_OWN_SUBJECT} {ADVERBS}{VERB})|, (?:and|but|while) (?={NAME} {VERB})"
    for joint in re.finditer(rf"{joints}|, and (?=in \d{{4}},? {_PRONOUN} )", text):
        first, second = text[: joint.start()], text[joint.end() :]
        if re.search(rf" {VERB}", first) and re.search(rf" {VERB}", second) and not _is_dependent(first):
            return [first, second[0].upper() + second[1:]]
    return []


def _is_dependent(text: str) -> bool:
    """Whether what is joined to it may be only said, supposed or denied."""
    return bool(re.search(r"(?i)\b(?:that|if|whether|unless|because|claimed|said|believed|denied)\b", text))


def _apposition(text: str) -> list[str]:
    """Ada, a writer, died young. Ada, who wrote, died young. Ada, born in London, died young."""
    found = re.fullmatch(
        rf"({NAME}(?:, {NAME})?), ((?:an?|the|who|which|also known|{PASSIVE}) .*?), ({ADVERBS}{VERB}.*)",
        text,
    )
    if not found or _OPENING.match(text):
        return []
    subject, aside, rest = found.groups()
    if aside.startswith(("who ", "which ")):
        return [f"{subject} {aside.partition(' ')[2]}", f"{subject} {rest}"]
    return [f"{subject} {_be(aside, rest)} {aside}", f"{subject} {rest}"]


def _be(complement: str, predicate: str) -> str:
    is_present = re.match(rf"{ADVERBS}(?!was)\w+s\b", predicate)
    return "is" if is_present and not complement.startswith(("born", "raised", "educated")) else "was"


def _opening_phrase(text: str) -> list[str]:
    """Born in London, Ada wrote. After leaving London, Ada wrote. In 1843, Ada wrote and read."""
    if not _OPENING.match(text):
        return []
    for comma in re.finditer(rf", |(?<=^(?:In|By) \d{{4}}) (?={_PRONOUN} |[A-Z])", text):
        opening, main = text[0].lower() + text[1 : comma.start()], text[comma.end() :]
        clause = clause_of(main)
        if clause and not re.match(rf"and |{VERB}", main):
            break
    else:
        return []
    deed = re.fullmatch(rf"(?:after|before|upon|besides|in addition to) ({_GERUND})( .*)", opening)
    if deed:
        return _parts(f"{clause.subject} {past_of(deed[1])}{deed[2]}") + _parts(main)
    if re.match(rf"{PASSIVE}|an? (?!year|few|decade|month|week|day)|as an? |originally from", opening):
        complement = opening.removeprefix("as ")
        return _parts(f"{clause.subject} {_be(complement, clause.predicate)} {complement}") + _parts(main)
    first, *others = _parts(main)
    if re.fullmatch(phrases.WHEN, opening):
        return [*_parts(f"{first} {opening}"), *others]
    return [f"{opening}, {first}", *others]


def _relative_clause(clause: Clause) -> list[str]:
    """Ada was a writer who died young. Ada went to Rome, where she died. Ada wrote Notes, which sold well."""
    subject, predicate = clause.subject, clause.predicate
    described = re.fullmatch(
        rf"((?:is|was) {ADVERBS}an? (?:(?! of | to | by | with ).)*?),? (?:who|that|which) (.*)", predicate
    )
    if described and re.match(rf"{ADVERBS}{VERB}", described[2]):
        return [f"{subject} {described[1]}", f"{subject} {described[2]}"]
    place = re.fullmatch(rf"(.*?),? where ({_PRONOUN} .*)", predicate)
    if place:
        return _where(f"{subject} {place[1]}", place[2])
    named = re.fullmatch(
        rf"(.*? ((?:the )?{NAME})), (?:(?:which|who) ({ADVERBS}{VERB}.*)|((?:an?|one of) [^,]*))", predicate
    )
    if named and not re.search(rf"{DATE}$|(?:,|[A-Z]\S* (?:for|and|on)) {re.escape(named[2])}$", named[1]):
        return [f"{subject} {named[1]}", f"{named[2]} {named[3] or f'{_be(named[4], predicate)} {named[4]}'}"]
    return []


def _where(main: str, there: str) -> list[str]:
    """What happened there keeps its place: "she died" alone would be true of any."""
    place = re.search(rf"(\S+) ((?:the )?{NAME}(?:, {NAME})?)(?: {phrases.WHEN})?$", main)
    if not place:
        return []
    at = f"{'in' if place[1] in ('in', 'to') else 'at'} {place[2]}"
    dated = [re.fullmatch(rf"(.*?)((?: {phrases.WHEN})?)", part) for part in _parts(there)]
    placed = [main]
    for found in filter(None, dated):
        goes_elsewhere = len(placed) > 1 and re.search(" [A-Z]", found[1])
        placed.append(found[0] if goes_elsewhere else f"{found[1]} {at}{found[2]}")
    return placed


def _participle(clause: Clause) -> list[str]:
    """Ada was a writer best known for Notes. Ada studied before moving to Rome. Ada raced, winning twice."""
    subject, predicate = clause.subject, clause.predicate
    passive = re.fullmatch(
        rf"((?:is|was) an? (?:(?! of | and$).)*?[a-z])(?<! and)(?<! best)(?<! well)(?<!ly),? ({ADVERBS}{PASSIVE} "
        r"(?:for|as|in|on|at|by|to|and|\d|[A-Z]).*)",
        predicate,
    )
    if passive and not re.search(rf" {VERB}", passive[1]):
        return [f"{subject} {passive[1]}", f"{subject} {_be(passive[2], predicate)} {passive[2]}"]
    deed = re.fullmatch(rf"(\S+ .*?)(?:,? (?:before|after) {ADVERBS}({_GERUND})|, ({_DEEDS}))( .*)", predicate)
    if deed:
        return [f"{subject} {deed[1]}", f"{subject} {past_of(deed[2] or deed[3])}{deed[4]}"]
    return []


def _joined_verbs(clause: Clause) -> list[str]:
    """Ada was born in London, studied at home and died young. Ada wrote and published Notes."""
    subject, predicate = clause.subject, clause.predicate
    joints = rf"(?:,? (?:and|but)|,) (?:({phrases.WHEN}),? )?(?={ADVERBS}(?:{VERB}|{PASSIVE}) ?)"
    for joint in re.finditer(joints, predicate):
        first, second = predicate[: joint.start()], predicate[joint.end() :]
        if _is_dependent(first) or re.search(r"\b(?:who|which|when|not)\b|\b(?:an?|the|most) (?:\S+ly )?\S+ed$", first):
            break
        auxiliary = re.match(rf"{ADVERBS}(?:is|was|are|were|(?:has|have|had) been) ", first)
        if re.match(rf"{ADVERBS}{PASSIVE}", second):
            if not auxiliary or joint[0] == ", ":
                continue
            second = auxiliary[0] + second
        if re.fullmatch(rf"(?:(?:was|is|has) )?{ADVERBS}(?:{VERB}|born|written)", first):  # the verbs share an object
            shared = re.search(rf"^.*?(?:{VERB}|born|written)( (?!and |{VERB}|{PASSIVE}).*)", second)
            if shared and re.match(r" (?:in|as|on|at|for|with|to) ", shared[1]) and not _NO_OBJECT.search(first):
                break  # "produced and starred in it"
            first += shared[1] if shared else ""
        if joint[1]:
            return [f"{subject} {first}", f"{joint[1].capitalize()[0]}{joint[1][1:]}, {subject} {second}"]
        return [f"{subject} {first}", f"{subject} {second}"]
    return []


_CLAUSE_RULES: tuple[Callable[[Clause], list[str]], ...] = (
    _relative_clause,
    _joined_verbs,
    _participle,
    phrases.examples,
    phrases.description,
    phrases.time_and_place,
    phrases.closing_list,
    phrases.two_details,
)
