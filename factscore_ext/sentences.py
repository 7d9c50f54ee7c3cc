"""From a response to the sentences that make its claims, each able to stand alone. No model is involved.

Thoughts, headings, refusals and chatter go. A list's items stay, since they can be false: a label or a lead-in becomes
part of the item's sentence. The topic's pronoun becomes its name, and a last sentence that was cut off is trimmed.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

from factgap_core.prompts import without_reasoning
from factgap_core.text.abstention import abstains, statements
from factgap_core.text.sentences import CLOSED, QUOTATION, Line, lines_of, sentences_of
from factscore_ext.verbs import PASSIVE, VERB, has_verb
from factscore_ext.words import LINKS, content, subject_pronoun, with_name

_SECTION_WORDS = content(
    """about achievements accomplishments accolades activism awards background bio biography brief career childhood
    conclusion contributions death details discography early education facts family filmography final highlights history
    honors honours impact influence information introduction key later legacy life major milestones notable overview
    personal professional profile publications quick recognition research selected short some summary timeline works
    years youth academic political scientific military acting musical literary beginnings other main points"""
)
_SOURCES = re.compile(r"(?i)(?:sources?|references?|citations?|further reading|see also|external links)\W*")
_LABELLED = re.compile(r"(?P<label>(?:[^\s:.\"“]+ ){0,4}[^\s:.\"“]+): (?P<value>.+)")
_DATED = re.compile(r"(?P<label>\d{4}(?: ?[-–] ?(?:\d{2,4}|present))?)(?::| [-–—]) (?P<value>.+)")
_LEADS_ON = re.compile(r"(?: the following(?: \w+)?|(?<=\w) as follows)$")
_PHRASES = {
    "born": "was born", "birth": "was born", "date of birth": "was born", "place of birth": "was born",
    "birthplace": "was born", "birth date": "was born", "died": "died", "death": "died", "date of death": "died",
    "place of death": "died", "known for": "is known for", "best known for": "is known for", "nationality": "is",
    "education": "was educated at", "alma mater": "was educated at",
}  # fmt: skip
_ATTRIBUTES = {
    "name", "full name", "occupation", "occupations", "profession", "field", "fields", "employer", "spouse", "children",
    "parents", "father", "mother", "genre", "genres", "residence", "citizenship", "position", "party", "team",
}  # fmt: skip
_HEADING_WORDS = 8
_SAYS_IS = re.compile(r"(?<!Who)(?<!What) (?:is|was|are|were|has|had) ")


def sentences(text: str, name: str) -> list[str]:
    """The sentences of a response about `name` that claim something, each with the name in place of its pronoun."""
    if abstains(text):
        return []
    lines = list(_body(_unwrapped(lines_of(text)), name))
    found = list(map(_without_stray_quotes, _standing_alone(lines, name)))
    if found:
        found[-1] = _without_loose_end(found[-1], name)
    pronoun = subject_pronoun(without_reasoning(text))
    return [with_name(sentence, name, pronoun) for sentence in found if content(sentence, name)]


def _unwrapped(lines: list[Line]) -> list[Line]:
    """A line break ends a sentence, unless the line stops short of its full stop and the sentence plainly goes on."""
    joined: list[Line] = []
    for line in lines:
        last = joined[-1].text if joined and joined[-1].kind != "heading" else "."
        goes_on = line.text[0].islower() or last[-1] == "," or last.split()[-1] in LINKS
        if goes_on and line.kind != "item" and not CLOSED.search(last) and not _has_ended(joined[-1], line):
            joined[-1] = replace(joined[-1], text=f"{last} {line.text}")
        else:
            joined.append(line)
    return joined


def _has_ended(last: Line, line: Line) -> bool:
    return last.text.endswith(":") or line.kind == "heading"


def _statements_by_line(lines: list[Line]) -> list[list[str]]:
    """What each line states. All lines are read together, since a refusal bears on those after it."""
    by_line = [sentences_of(line.text) for line in lines]
    stated = iter(statements([sentence for found in by_line for sentence in found]))
    return [list(filter(None, islice(stated, len(found)))) for found in by_line]


def _body(lines: list[Line], name: str) -> Iterator[Line]:
    """Without headings, and without a list of sources."""
    in_sources = False
    for line, following in pairwise([*lines, Line("", "text")]):
        if _is_heading(line, following, name):
            in_sources = bool(_SOURCES.fullmatch(line.text))
            yield Line("", "heading")  # it still ends the list before it
        elif line.kind != "item" or not in_sources:
            in_sources = False
            yield line


def _standing_alone(lines: list[Line], name: str) -> Iterator[str]:
    """The lines' statements, with labels and list items made into sentences."""
    lead_in = ""
    for line, found in zip(lines, _statements_by_line(lines), strict=True):
        if line.kind != "item":
            lead_in = ""
        if not found:
            continue
        found[0] = _as_sentence(found[0], name, lead_in, listed=line.kind == "item")
        if found[-1].endswith(":"):
            lead_in = _LEADS_ON.sub("", found.pop().rstrip(": "))
            found.append(_claim_in_lead_in(lead_in, name))
        yield from filter(None, found)


def _is_heading(line: Line, following: Line, name: str) -> bool:
    """A sentence is a claim even in bold. A plain line is a heading only if it says nothing, or has a title's form."""
    text = line.text
    if _SOURCES.fullmatch(text):
        return True
    if line.kind == "heading":
        is_sentence = has_verb(text) and (CLOSED.search(text) or _SAYS_IS.search(text) or text.endswith(":"))
        is_labelled = _LABELLED.fullmatch(text) and text.partition(":")[0].lower() in _PHRASES
        return not (is_sentence or is_labelled)
    if CLOSED.search(text) or has_verb(text) or len(text.split()) > _HEADING_WORDS:
        return False
    if text.endswith(":"):
        return text.rstrip(":").split()[-1] not in LINKS and len(sentences_of(text)) == 1
    if content(text, name) <= _SECTION_WORDS:
        return True
    is_title = all(word[0].isupper() or word in LINKS or word == "&" for word in text.split())
    opens_a_paragraph = CLOSED.search(following.text) is not None and has_verb(following.text)
    return line.kind == "text" and is_title and opens_a_paragraph and (":" not in text or text.startswith(f"{name}:"))


def _as_sentence(text: str, name: str, lead_in: str, listed: bool) -> str:
    """For lines like "Born: 1815", "1843: Published Notes", "Wrote Notes", and "Notes" under "Her works include:"."""
    dated = _DATED.fullmatch(text)
    if dated:
        when = f"in {dated['label']}" if dated["label"].isdigit() else f"({dated['label']})"
        return f"{_as_sentence(dated['value'], name, lead_in, listed=True).rstrip('.')} {when}."
    labelled = _LABELLED.fullmatch(text)
    if labelled and not has_verb(labelled["label"]):
        return _from_label(labelled["label"], labelled["value"], name, listed) or text
    if not listed or text.endswith(":"):
        return text
    lowered = text[0].lower() + text[1:]
    if name and re.match(rf"{PASSIVE} (?!.*, .* {VERB})", lowered):
        return f"{name} was {lowered.rstrip('.')}."
    if name and re.match(rf"{VERB} ", lowered) and not (lead_in and text.istitle()):
        return f"{name} {lowered.rstrip('.')}."
    if lead_in and not has_verb(text):
        joint = " " if _wants_more(lead_in) else ", including "
        return f"{lead_in}{joint}{text.rstrip('.,;')}."
    return text


def _from_label(label: str, value: str, name: str, listed: bool) -> str:
    """Empty if the words before the colon may be more than a label, as a title's first half is."""
    key = label.lower()
    is_plain = key in _PHRASES or key in _ATTRIBUTES or content(label, name) <= _SECTION_WORDS
    stated = _as_sentence(value, name, "", listed=True)
    if has_verb(stated):
        is_about_topic = re.match(r"(?:\w+ \d{4}, )?(?i:s?he|his|her)\b", stated) or (name and stated.startswith(name))
        needs_label = re.search(r"\b(?i:it|this|there|here)\b", stated)
        return stated if is_plain or (is_about_topic and not needs_label) else ""
    if not name or not (is_plain or (listed and label[1:].islower() and " " in label)):
        return ""
    value = value.rstrip(".")
    if not content(label, name) or not content(value, name):
        return value
    if key in _PHRASES:
        phrase = _PHRASES[key]
        if phrase in ("was born", "died") and not re.match("(?:in|on) ", value):
            phrase += " on" if re.search(r"\b\d{1,2}(?:st|nd|rd|th)?\b", value) else " in"
        return f"{name} {phrase} {value}."
    if (key.endswith("s") or key in ("occupation", "profession")) and ", " in value and " and " not in value:
        value = " and ".join(value.rsplit(", ", 1))
    return f"{name}'s {key} {'include' if key.endswith('s') else 'is'} {value}."


def _wants_more(lead_in: str) -> bool:
    return lead_in.split()[-1] in LINKS or bool(re.search(rf" {VERB} $", f"{lead_in} "))


def _claim_in_lead_in(lead_in: str, name: str) -> str:
    """The lead-in "She was a pilot who won these awards" claims something. "Her awards include" does not."""
    if not _wants_more(lead_in):
        return f"{lead_in}." if has_verb(lead_in) else ""
    claim = re.match(r".*\w(?=,| who | and (?!.*, ))", lead_in)
    return f"{claim[0]}." if claim and has_verb(claim[0]) and content(claim[0], name) else ""


def _without_stray_quotes(sentence: str) -> str:
    """A mark around a whole reply leaves one in its first sentence, and one in its last."""
    if sum(map(sentence.count, '"“”')) % 2:
        return sentence.strip('"“”')
    return sentence if QUOTATION.search(sentence) else re.sub(r"^['‘](?=[A-Z])|(?<=[.!?])['’]$", "", sentence)


def _without_loose_end(sentence: str, name: str) -> str:
    """A sample that ran out of tokens ends in "... and was a member of the". A stub like "He was born in" goes."""
    if CLOSED.search(sentence):
        return sentence
    kept = sentence.split()
    while kept and kept[-1].strip(',;:("“-–').lower() in {*LINKS, "", "he", "she"} and kept[-1] != "A":
        kept.pop()
    trimmed = " ".join(kept)
    if trimmed != sentence and len(content(trimmed, name)) < 2:
        return ""
    return trimmed.rstrip(",;:")
