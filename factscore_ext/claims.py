"""From responses to their distinct atomic facts. A splitter is not trusted: what it writes is checked.

A proposed fact is kept if its names and numbers are the sentence's, and the judge finds that the sentence implies it.
What those facts leave out is supplied by the rules of `clauses.py`, which only rearrange the sentence's words. If
anything is still left out, the whole sentence is judged too, as one more fact.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from factgap_core.prompts import without_reasoning
from factgap_core.text.words import plain_words
from factscore_ext.clauses import parts
from factscore_ext.sentences import sentences
from factscore_ext.splitters import Splitter
from factscore_ext.verbs import past_of
from factscore_ext.verify import Claim, Judge, Verdict
from factscore_ext.words import content, name_of, subject_pronoun, with_name, wording

_QUALIFIERS = content("not never no neither nor cannot without only allegedly reportedly former formerly first last")
_LIFE_EVENTS = content("born died")
"""A small model takes any two years for a life's, and the judge lets that pass."""
_GLUE = content(
    "addition apart besides later then eventually ultimately subsequently currently since particularly especially "
    "notably several various numerous multiple many other some like known best become became went made held hold "
    "before after upon"
)
"""Words that join a sentence's claims without being one. Facts may do without them."""
_SURE = 0.5
"""A judge's own threshold allows for evidence in other words. A fact has its sentence's, so more can be asked."""


@dataclass(frozen=True)
class AtomicFact:
    text: str
    sentence: str
    """The sentence that it comes from."""
    fallback: bool = False
    """This is the sentence itself, since its other facts, if any, leave out part of it."""


@dataclass(frozen=True)
class _Sentence:
    text: str
    name: str
    pronoun: str
    """The name of its response's topic, and the pronoun that the response uses for it."""


def atomic_facts(responses: Sequence[tuple[str, str]], splitter: Splitter, judge: Judge) -> list[list[AtomicFact]]:
    """For each topic and text, the facts that the text states, each once. An abstention has none."""
    parsed = []
    for topic, text in responses:
        name, pronoun = name_of(topic), subject_pronoun(without_reasoning(text))
        parsed.append([_Sentence(sentence, name, pronoun) for sentence in sentences(text, name)])
    distinct = list(dict.fromkeys(sentence for found in parsed for sentence in found))
    texts = list(dict.fromkeys(sentence.text for sentence in distinct))
    proposed = dict(zip(texts, splitter.split(texts), strict=True))

    by_rule = {sentence: _named(parts(sentence.text), sentence) for sentence in distinct}
    faithful = {sentence: _faithful(proposed[sentence.text], sentence, by_rule[sentence]) for sentence in distinct}
    checks = [
        Claim(fact, (sentence.text,))
        for sentence in distinct
        for fact in faithful[sentence]
        if fact != sentence.text and fact not in by_rule[sentence]
    ]
    checks = list(dict.fromkeys(checks))
    doubted = {check for check, verdict in zip(checks, judge.judge(checks), strict=True) if not _is_sure(verdict)}

    facts = {}
    for sentence in distinct:
        believed = [fact for fact in faithful[sentence] if Claim(fact, (sentence.text,)) not in doubted]
        facts[sentence] = _completed(believed, by_rule[sentence], sentence)
    return [
        _each_once([fact for sentence in found for fact in facts[sentence]], name_of(topic))
        for (topic, _), found in zip(responses, parsed, strict=True)
    ]


def _named(facts: Sequence[str], sentence: _Sentence) -> list[str]:
    """Those that say something, with the topic's name for its pronoun."""
    named = [fact if fact == sentence.text else with_name(fact, sentence.name, sentence.pronoun) for fact in facts]
    return [fact for fact in named if content(fact, sentence.name)]


def _faithful(proposed: Sequence[str], sentence: _Sentence, by_rule: Sequence[str]) -> list[str]:
    named = _named(proposed, sentence)
    return [fact for fact in named if fact in by_rule or not invents(fact, sentence.text, sentence.name)]


def _is_sure(verdict: Verdict) -> bool:
    return bool(verdict.supported) and (verdict.probability is None or verdict.probability >= _SURE)


def _completed(believed: list[str], by_rule: list[str], sentence: _Sentence) -> list[AtomicFact]:
    """Parts by rule, and then the sentence itself, stand in for what the facts leave out: no claim goes unjudged."""
    missing = _left_out(believed, sentence.text, sentence.name)
    facts = believed + [part for part in by_rule if part != sentence.text and content(part) & missing]
    facts = _without_sums(_without_rewordings(facts, sentence.name), sentence.name)
    found = [AtomicFact(fact, sentence.text) for fact in facts]
    if covers(facts, sentence.text, sentence.name):
        return found
    return [*found, AtomicFact(sentence.text, sentence.text, fallback=True)]


def invents(fact: str, sentence: str, name: str) -> bool:
    """Whether a fact has a name, number, qualifier, birth or death that its sentence lacks, or two new words."""
    new = content(fact, name) - content(sentence)
    return len(new) > 1 or not new.isdisjoint(_marked(fact) | _QUALIFIERS | _LIFE_EVENTS)


def covers(facts: Sequence[str], sentence: str, name: str) -> bool:
    """Whether every word of the sentence that carries a claim is in some fact."""
    return bool(facts) and not _left_out(facts, sentence, name)


def _left_out(facts: Sequence[str], sentence: str, name: str) -> set[str]:
    said = content(" ".join(facts))
    reworded = [gerund for gerund in re.findall(r"\b[a-z]+ing\b", sentence.lower()) if content(past_of(gerund)) <= said]
    return content(sentence, name) - said - content(" ".join(reworded)) - (_GLUE - _marked(sentence))


def _marked(text: str) -> set[str]:
    """Names and numbers. A first word has a capital whatever it is, so that is no sign of a name."""
    tokens = plain_words(text)
    return content(" ".join(t for i, t in enumerate(tokens) if not t.isalpha() or (i and not t.islower())))


def _without_rewordings(facts: list[str], name: str) -> list[str]:
    """The model and the rules may each have written a sentence's fact, in the same words but for those that join."""
    first: dict[frozenset[str], str] = {}
    for fact in facts:
        first.setdefault(frozenset(content(fact, name) - (_GLUE - _marked(fact))), fact)
    return list(first.values())


def _without_sums(facts: list[str], name: str) -> list[str]:
    """Small models often write a compound and then its parts, which would count each part twice."""
    return [
        fact
        for fact in facts
        if not covers([part for part in facts if content(part, name) < content(fact, name)], fact, name)
    ]


def _each_once(facts: list[AtomicFact], name: str) -> list[AtomicFact]:
    first: dict[tuple[str, ...], AtomicFact] = {}
    for fact in facts:
        first.setdefault(wording(fact.text, name), fact)
    return list(first.values())
