"""Rows from prose. A writer asks questions of each sentence, and the judge keeps those that the sentence answers.

A row's answer is the sentence itself. A writer's short answer is wrong too often, and has only the fact that it chose.
So that answer serves only to test the question.

A small writer that is given a whole passage asks about its first lines, and then invents. So it gets one sentence at a
time, with the headings and the sentence before. The worked examples below are model-written, about invented things.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from factgap.splitting.documents.faq import without_pointers
from factgap_core.engines.entailment import DEFAULT_JUDGE
from factgap_core.engines.interface import Advance, Engine, Request, Sampling, seed_of
from factgap_core.files.documents import Passage
from factgap_core.grader.local_judge import MULTILINGUAL_JUDGE
from factgap_core.progress import progress_bar
from factgap_core.prompts import Limits, Prompt, without_reasoning
from factgap_core.protocol import Endpoint
from factgap_core.storage import Record, digest
from factgap_core.text.matching import normal_forms
from factgap_core.text.sentences import sentences_in
from factgap_core.text.specifics import specific_spans
from factgap_core.text.words import language_of, words_of
from factscore_ext.cache import Cache
from factscore_ext.scorer import open_judge
from factscore_ext.verify import Claim, Judge
from factscore_ext.words import content

_METHOD = 2
"""Raise it when the same passage is to give other rows."""
_SUPPORTED = 0.9
"""A question repeats so much of its sentence that even a wrong answer often gets half."""
_ANSWER_WORDS = 16
_CLAIM_WORDS = 4
_SHORT_CODE = 200
_TESTED = 2
"""Of so many sentences that have a second question, one has it held back."""
_SPECIFICS, _WAYS = 3, 4
"""So many of a sentence's names, numbers and terms are asked for, each in up to so many ways."""
_CHUNK = 64
"""Passages that are written, judged and stored together."""

_ASK = (
    "Write a quiz question for each fact in the sentence, in the sentence's language. The reader will not see the "
    "page, so each question names what it is about. Each answer is a few words, copied from the sentence.\n\n"
)
_ASK_AGAIN = "Write the quiz question that has this answer. The reader will not see the page, so name its subject.\n\n"
_VIADUCT, _QUILL = "Harlow Viaduct > History", "Quill > Configuration"
_CARRIES = "The viaduct carries the railway over the Esk."
_BUILT = "It was designed by Ann Petrie, and opened in 1871 after six years of work."
_CLOSED = "The structure was closed in 1940 because its iron piers had cracked."
_PORT = "By default the server listens on port 7400, which can be changed with the --port flag."
_SHARD = "A shard is a slice of the index that is stored on one machine."
_EXAMPLES = (
    (
        (_VIADUCT, _CARRIES, _BUILT),
        "Q: Who designed the Harlow Viaduct?\nA: Ann Petrie\nQ: In what year did the Harlow Viaduct open?\nA: 1871\n"
        "Q: How long did it take to build the Harlow Viaduct?\nA: six years",
    ),
    (
        (_QUILL, "Settings are read from quill.toml.", _PORT),
        "Q: On which port does the Quill server listen by default?\nA: 7400\n"
        "Q: Which flag changes the port of the Quill server?\nA: --port",
    ),
    (
        (_QUILL, "", _SHARD),
        "Q: What is a shard in Quill?\nA: a slice of the index\n"
        "Q: Where is a shard of Quill stored?\nA: on one machine",
    ),
    (
        (_VIADUCT, _BUILT, _CLOSED),
        "Q: Why was the Harlow Viaduct closed in 1940?\nA: its piers had cracked\n"
        "Q: When was the Harlow Viaduct closed?\nA: 1940\nQ: What were the Harlow Viaduct's piers made of?\nA: iron",
    ),
)
_EXAMPLES_AGAIN = (
    ((_VIADUCT, _CARRIES, _BUILT, "Ann Petrie"), "Q: Whose design was used for the Harlow Viaduct?"),
    ((_QUILL, "", _PORT, "7400"), "Q: What is the default port number of a Quill server?"),
    ((_VIADUCT, _BUILT, _CLOSED, "1940"), "Q: Cracked piers shut the Harlow Viaduct in which year?"),
)
_PAIR = re.compile(r"(?m)^\W*Q\w*\W*?: *\**(.+?)\**\s*\n\W*A\w*\W*?:\** *(.+)$")
_NEEDS_THE_PAGE = re.compile(
    r"""(?x) \b(?: this | these | those | latter | above | below | mentioned | following
                 | the\ (?:given\ )?(?:passage|sentence|text|page|example) )\b
      | ^\w+ [^A-Z]* \b(?: he | she | his | her | they | them | their | its )\b"""
)
_ASKS_FOR_A_NUMBER = re.compile(r"How many\b|(?:In |During |By )?[Ww]h(?:at|ich) (?:year|century|decade|percentage)\b")


class Question(Record):
    text: str
    claim: int
    """The place, among the passage's claims, of the one that answers it."""
    test: str | None = None
    """Another question that the same claim answers."""


@dataclass(frozen=True)
class _Offer:
    passage: Passage
    claim: int
    question: str
    answer: str
    """The writer's own, in a few words."""


def claims_in(passage: Passage) -> list[str]:
    """Its sentences that state something. A line of code belongs to the sentence that leads up to it."""
    parts = without_pointers(passage.text).split("```")
    parts[1::2] = (f" {' '.join(code.split())}\n" if len(code) <= _SHORT_CODE else "\n" for code in parts[1::2])
    parts[::2] = (prose.strip() for prose in parts[::2])
    sentences = sentences_in("".join(parts))
    return [one for one in sentences if len(words_of(one)) >= _CLAIM_WORDS and not one.endswith(("?", ":"))]


class ProseWriter:
    def __init__(self, open_writer: Callable[[], Engine], is_named: bool, judge: Endpoint | str, store: Cache) -> None:
        """Unless the writer `is_named`, a passage keeps the rows that it has, whoever wrote them."""
        self._open_writer, self._is_named, self._judge, self._store = open_writer, is_named, judge, store
        self._judges: dict[Endpoint | str, Judge] = {}

    @cached_property
    def _writer(self) -> Engine:
        return self._open_writer()

    def questions(self, passages: Sequence[Passage]) -> Iterator[list[Question]]:
        """For each passage in order, one for each of its claims that got any."""
        context = ["rows of prose", _METHOD]
        stored = 0 if self._is_named else sum(bool(self._store.get(context, [_key(one)])) for one in passages)
        total = sum(len(claims_in(passage)) for passage in passages)
        remaining = iter(passages)
        with progress_bar("Writing rows", total, "sentence", hidden=stored == len(passages)) as bar:
            while chunk := list(islice(remaining, _CHUNK)):
                found = {} if self._is_named else self._store.get(context, map(_key, chunk))
                bar.update(sum(len(claims_in(passage)) for passage in chunk if _key(passage) in found))
                new = [passage for passage in chunk if _key(passage) not in found]
                for passage, questions in self._written(new, bar.update).items():
                    found[_key(passage)] = [question.model_dump() for question in questions]
                    self._store.put(context, _key(passage), found[_key(passage)])
                yield from ([Question(**fields) for fields in found[_key(passage)]] for passage in chunk)

    def many_questions(self, passages: Sequence[Passage]) -> list[list[Question]]:
        """For each passage, as many ways to ask about it as may be, and none held back."""
        with progress_bar("Asking about details", sum(len(claims_in(one)) for one in passages), "sentence") as bar:
            offers = self._offers(passages, bar.update)
        offers += self._asking_for_specifics(_claims_of(passages), _WAYS, "Asking for names and numbers")
        found: dict[Passage, list[Question]] = {passage: [] for passage in passages}
        for offer in self._supported(offers):
            found[offer.passage].append(Question(text=offer.question, claim=offer.claim))
        return [found[passage] for passage in passages]

    def _written(self, passages: Sequence[Passage], advance: Advance) -> dict[Passage, list[Question]]:
        offers = self._supported(self._offers(passages, advance))
        covered = {(offer.passage, offer.claim) for offer in offers}
        uncovered = [claim for claim in _claims_of(passages) if claim not in covered]
        offers += self._supported(self._asking_for_specifics(uncovered, 1))
        of_each: dict[tuple[Passage, int], list[_Offer]] = {claim: [] for claim in _claims_of(passages)}
        for offer in offers:
            of_each[offer.passage, offer.claim].append(offer)
        found: dict[Passage, list[Question]] = {passage: [] for passage in passages}
        for (passage, place), own in of_each.items():
            if own:
                best, *others = sorted(own, key=_closeness, reverse=True)
                tests = [one.question for one in others if _content(one.question) != _content(best.question)]
                test = tests[0] if tests and seed_of(best.question) % _TESTED == 0 else None
                found[passage].append(Question(text=best.question, claim=place, test=test))
        return found

    def _offers(self, passages: Sequence[Passage], advance: Advance) -> list[_Offer]:
        asked = _claims_of(passages)
        if not asked:
            return []
        limits = Limits(104) if self._writer.knows_tokens else Limits(1024)  # a server's model may think first
        requests = [Request(_prompt(_ASK, _EXAMPLES, _context(*one)), limits) for one in asked]
        offers: dict[int, list[_Offer]] = {}
        for index, (reply,) in self._writer.generate(requests):
            text = without_reasoning(reply.text_or_raise())
            pairs = _PAIR.findall(text.rpartition("\n")[0] if reply.cut_off else text)
            offers[index] = [offer for pair in pairs if (offer := _offer(asked[index][0], *pair))]
            advance(1)
        return [offer for index in sorted(offers) for offer in offers[index]]

    def _asking_for_specifics(
        self, claims: Sequence[tuple[Passage, int]], count: int, description: str | None = None
    ) -> list[_Offer]:
        """Up to `count` questions for each of a claim's names, numbers and terms, which the writer gets as the answer.

        Left to itself, it puts those into its questions, and yet people ask because they lack them.
        """
        wanted = [
            (passage, place, span.text)
            for passage, place in claims
            for span in specific_spans(_heading(passage), claims_in(passage)[place])[:_SPECIFICS]
        ]
        if not wanted:
            return []
        limits = Limits(48, ("\n",)) if self._writer.knows_tokens else Limits(1024)
        requests = [
            Request(
                _prompt(_ASK_AGAIN, _EXAMPLES_AGAIN, (*_context(passage, place), answer)),
                limits,
                Sampling(count, 0.7, 40, seed_of(answer)),
            )
            for passage, place, answer in wanted
        ]
        found = []
        for (passage, _, answer), replies in zip(wanted, self._writer.replies(requests, description), strict=True):
            whole = (without_reasoning(reply.text).strip() for reply in replies if reply.is_whole)
            texts = dict.fromkeys(text.removeprefix("Q:").strip() for text in whole)
            found += [offer for text in texts if (offer := _offer(passage, text, answer))]
        return found

    def _supported(self, offers: Sequence[_Offer]) -> list[_Offer]:
        """Each question of a passage once. A claim that the judge fails to read is not kept."""
        by_judge: dict[Endpoint | str, list[_Offer]] = {}
        for offer in offers:
            is_foreign = self._judge == DEFAULT_JUDGE and language_of(offer.passage.text) != "en"
            by_judge.setdefault(MULTILINGUAL_JUDGE if is_foreign else self._judge, []).append(offer)
        kept = set()
        for choice, own in by_judge.items():
            if choice not in self._judges:
                self._judges[choice] = open_judge(choice, self._store, _SUPPORTED)
            verdicts = self._judges[choice].judge([_claim(offer) for offer in own])
            kept |= {offer for offer, verdict in zip(own, verdicts, strict=True) if verdict.supported}
        distinct: dict[tuple[Passage, str], _Offer] = {}
        for offer in filter(kept.__contains__, offers):
            distinct.setdefault((offer.passage, normal_forms(offer.question)[1]), offer)
        return list(distinct.values())


def _claims_of(passages: Sequence[Passage]) -> list[tuple[Passage, int]]:
    return [(passage, place) for passage in passages for place in range(len(claims_in(passage)))]


def _key(passage: Passage) -> str:
    """All that the writer is shown. A passage that only moves costs nothing."""
    return digest(_heading(passage), passage.text)


def _heading(passage: Passage) -> str:
    is_named = any(passage.subject in heading for heading in passage.headings)
    return " > ".join(filter(None, ["" if is_named else passage.subject, *passage.headings]))


def _context(passage: Passage, place: int) -> tuple[str, str, str]:
    claims = claims_in(passage)
    return _heading(passage), claims[place - 1] if place else "", claims[place]


def _prompt(instruction: str, examples: Sequence[tuple[Sequence[str], str]], asked: Sequence[str]) -> Prompt:
    def query(parts: Sequence[str]) -> str:
        labelled = zip(("Page", "Before", "Sentence", "Answer"), parts, strict=False)
        return "\n".join(f"{label}: {part}" for label, part in labelled if part)

    (first, reply), *others = ((query(parts), reply) for parts, reply in examples)
    return Prompt(query(asked), ((instruction + first, reply), *others))


def _offer(passage: Passage, question: str, answer: str) -> _Offer | None:
    """None unless it is one question that can stand alone, with a short answer from the text."""
    question, answer = question.strip(), re.sub(r"(?<!\.[^\W\d])\.$", "", answer.strip())  # but "p.m." keeps its stop
    said, new = _content(answer), _content(answer) - _content(question)
    if not question.endswith(("?", "？", "؟")) or "?" in question[:-1] or _NEEDS_THE_PAGE.search(question):
        return None
    if len(answer.split()) > _ANSWER_WORDS or 2 * len(new) < len(said) or not new:  # the question gives it away
        return None
    has_a_number = any(word.is_number for word in words_of(answer))
    is_a_name = all(word.is_capitalised for word in words_of(answer))
    if not has_a_number and (_ASKS_FOR_A_NUMBER.match(question) or (question.startswith("When") and is_a_name)):
        return None
    claims = [_content(claim) for claim in claims_in(passage)]
    having = [place for place, claim in enumerate(claims) if 4 * len(new & claim) >= 3 * len(new)]
    if not having:
        return None
    place = max(having, key=lambda place: len(claims[place] & _content(question)))
    return _Offer(passage, place, question, answer)


def _closeness(offer: _Offer) -> int:
    """The more of its sentence a question has, the clearer it is alone. What it has from elsewhere may be invented."""
    heading, before, sentence = _context(offer.passage, offer.claim)
    asked = _content(offer.question)
    return len(asked & _content(sentence)) - len(asked - _content(f"{heading} {before} {sentence}"))


def _claim(offer: _Offer) -> Claim:
    """Among many sentences the judge takes words from two for one fact. So it gets the one before only at need."""
    heading, before, sentence = _context(offer.passage, offer.claim)
    question = offer.question
    needs_both = (_content(question) - _content(f"{heading} {sentence}")) & _content(before)
    text = f"{question[0].lower()}{question[1:]} {offer.answer}."  # or "What" would count as a name
    return Claim(text, (f"{before} {sentence}" if needs_both else sentence,), heading, one_source=False)


def _content(text: str) -> set[str]:
    """In a script without spaces, each character counts as a word."""
    return content(" ".join(word.text for word in words_of(text)))
