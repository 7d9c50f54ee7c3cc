"""Finds the subject of a question: the words that differ between the questions of its kind, or else its longest name.

A file seldom has a column for the subject. With one, a question is a *template* that other subjects can be put into.
"""

import re
from collections import Counter
from collections.abc import Sequence

from factgap_core.facts import Fact, by_relation

GAP = "\0"
"""Stands for the subject in a template. Unlike braces, it is in no question."""
SHARED_BY = 3
"""A template is a kind's own if it fits so many different subjects."""

_WORD = re.compile(r"['’]s\b|\w+(?:[-.&]\w+|['’](?!s\b)\w+)*")
_WITHIN_NAMES = {"of", "the", "and", "de", "la", "del", "da", "van", "von", "al", "el"}
_QUOTED = re.compile(r"[\"“]([^\"“”]{2,80})[\"”]")


def with_subjects(facts: Sequence[Fact]) -> list[Fact]:
    """In the same order. A fact keeps a subject that its question holds, and has none if none can be found."""
    found: dict[tuple[str | None, str], str | None] = {}
    for relation, kind in by_relation(facts).items():
        questions = list(dict.fromkeys(fact.question for fact in kind))
        varying = _varying_parts(questions)
        found |= {(relation, question): varying.get(question) or longest_name(question) for question in questions}
    return [
        fact if template_of(fact) else fact.model_copy(update={"subject": found[fact.relation, fact.question]})
        for fact in facts
    ]


def template_of(fact: Fact) -> str | None:
    """The question with `GAP` wherever its subject stands as whole words, if it does."""
    if not fact.subject:
        return None
    template = re.sub(rf"(?<!\w){re.escape(fact.subject)}(?!\w)", GAP, fact.question)
    return template if GAP in template else None


def shared_templates(facts: Sequence[Fact]) -> list[str]:
    """The templates that several of these questions have, the commonest first."""
    counts = Counter(template for template, _ in {(template_of(fact), fact.subject) for fact in facts} if template)
    return sorted((one for one in counts if counts[one] >= SHARED_BY), key=lambda one: (-counts[one], one))


def subject_under(template: str, question: str) -> str | None:
    """What stands in the template's gap, if the question follows it."""
    match = re.fullmatch("(.+)".join(map(re.escape, template.split(GAP))), question)
    return match[1] if match else None


def longest_name(question: str) -> str | None:
    """A quotation, or the longest run of capitalised words. The word that opens a sentence is not taken for one."""
    quoted = _QUOTED.search(question)
    if quoted:
        return quoted[1]
    runs: list[tuple[int, int]] = []
    reaches = None  # where the last run ends, with any small words that may lead on to more of it
    for word in _WORD.finditer(question):
        follows_on = reaches is not None and question[reaches : word.start()] == " "
        before = question[: word.start()].rstrip(" ¿")
        opens_a_sentence = not before or before.endswith((".", "?", "!", ":", "\n"))
        is_capitalised = word[0][0].isupper() and word[0] != "I" and not opens_a_sentence
        if follows_on and (is_capitalised or word[0][0].isdigit()):
            runs[-1] = (runs[-1][0], word.end())
        elif is_capitalised:
            runs.append(word.span())
        elif not (follows_on and word[0] in _WITHIN_NAMES):
            reaches = None
            continue
        reaches = word.end()
    return max((question[start:end] for start, end in reversed(runs)), key=len, default=None)


def _varying_parts(questions: list[str]) -> dict[str, str]:
    """Each question's part from its first rare word to its last, if other questions are the same around theirs."""
    words = {question: list(_WORD.finditer(question)) for question in questions}
    uses = Counter(text for own in words.values() for text in {word[0].lower() for word in own})
    parts, templates = {}, {}
    for question, own in words.items():
        rare = [word for word in own if 2 * uses[word[0].lower()] <= len(questions)]
        if rare and len(own) - (own.index(rare[-1]) - own.index(rare[0]) + 1) >= 2:
            start, end = rare[0].start(), rare[-1].end()
            end += question[end : end + 1] in (")", "]")  # Frankfurt (Oder)
            parts[question], templates[question] = question[start:end], question[:start] + GAP + question[end:]
    counts = Counter(templates.values())
    # "Who was the first Roman emperor?" shares "Who was …?" with many, but only a name or a term is a subject.
    return {
        question: part
        for question, part in parts.items()
        if counts[templates[question]] >= SHARED_BY and (not part[0].islower() or len(part.split()) <= 2)
    }
