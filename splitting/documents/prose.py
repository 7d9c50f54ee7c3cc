"""Rows from prose. A writer asks questions of each sentence, and the judge keeps those that the passage bears out.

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

_METHOD = 1
"""Raise it when the same passage is to give other rows."""
_SUPPORTED = 0.9
"""A question repeats so much of its sentence that even a wrong answer often gets half."""
_ANSWER_WORDS = 16
_CLAIM_WORDS = 4
_SHORT_CODE = 200
_TESTED = 2
"""One row in so many gets a second question, which is held back."""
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


class Pair(Record):
    question: str
    answer: str
    claim: int
    """The place, among the passage's claims, of the one that bears it out."""
    test: str | None = None
    """Another question with this answer."""


@dataclass(frozen=True)
class _Offer:
    passage: Passage
    pair: Pair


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

    def pairs(self, passages: Sequence[Passage]) -> Iterator[list[Pair]]:
        """Those of each passage, in order."""
        context = ["rows of prose", _METHOD]
        stored = 0 if self._is_named else sum(bool(self._store.get(context, [_key(one)])) for one in passages)
        total = sum(len(claims_in(passage)) for passage in passages)
        remaining = iter(passages)
        with progress_bar("Writing rows", total, "sentence", hidden=stored == len(passages)) as bar:
            while chunk := list(islice(remaining, _CHUNK)):
                found = {} if self._is_named else self._store.get(context, map(_key, chunk))
                bar.update(sum(len(claims_in(passage)) for passage in chunk if _key(passage) in found))
                new = [passage for passage in chunk if _key(passage) not in found]
                for passage, pairs in self._written(new, bar.update).items():
                    found[_key(passage)] = [pair.model_dump() for pair in pairs]
                    self._store.put(context, _key(passage), found[_key(passage)])
                yield from ([Pair(**fields) for fields in found[_key(passage)]] for passage in chunk)

    def many_pairs(self, passages: Sequence[Passage]) -> list[list[Pair]]:
        """For each passage, as many ways to ask about it as may be, and none held back.

        Left to itself, a writer puts a sentence's names into its questions. People ask because they lack those, so each
        is also given to it as the answer.
        """
        wanted = [
            _Offer(passage, Pair(question="", answer=span.text, claim=place))
            for passage in passages
            for place, claim in enumerate(claims_in(passage))
            for span in specific_spans(_heading(passage), claim)[:_SPECIFICS]
        ]
        with progress_bar("Asking about details", sum(len(claims_in(one)) for one in passages), "sentence") as bar:
            offers = self._offers(passages, bar.update)
        offers += (offer for own in self._asking_for(wanted, _WAYS, "Asking for names and numbers") for offer in own)
        kept = self._distinct(passages, offers)
        return [list(kept[passage].values()) for passage in passages]

    def _distinct(self, passages: Sequence[Passage], offers: Sequence[_Offer]) -> dict[Passage, dict[str, Pair]]:
        """The supported ones, by their questions."""
        kept: dict[Passage, dict[str, Pair]] = {passage: {} for passage in passages}
        for offer in self._supported(offers):
            kept[offer.passage].setdefault(normal_forms(offer.pair.question)[1], offer.pair)
        return kept

    def _written(self, passages: Sequence[Passage], advance: Advance) -> dict[Passage, list[Pair]]:
        kept = self._distinct(passages, self._offers(passages, advance))
        tested = [_Offer(passage, pair) for passage, pairs in kept.items() for pair in pairs.values()]
        tested = [offer for offer in tested if seed_of(offer.pair.question) % _TESTED == 0]
        tests = [
            [test for test in own if _asks_the_same_anew(test.pair.question, first)]
            for first, own in zip(tested, self._asking_for(tested, 2), strict=True)
        ]
        supported = set(self._supported([test for own in tests for test in own]))
        for offer, own in zip(tested, tests, strict=True):
            if test := next((test.pair.question for test in own if test in supported), None):
                kept[offer.passage][normal_forms(offer.pair.question)[1]] = offer.pair.model_copy(update={"test": test})
        return {passage: list(pairs.values()) for passage, pairs in kept.items()}

    def _offers(self, passages: Sequence[Passage], advance: Advance) -> list[_Offer]:
        asked = [(passage, place) for passage in passages for place in range(len(claims_in(passage)))]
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

    def _asking_for(self, offers: Sequence[_Offer], count: int, description: str | None = None) -> list[list[_Offer]]:
        """Up to `count` questions with each one's answer. The writer would copy a question, so it is shown none."""
        if not offers:
            return []
        limits = Limits(48, ("\n",)) if self._writer.knows_tokens else Limits(1024)
        requests = [
            Request(
                _prompt(_ASK_AGAIN, _EXAMPLES_AGAIN, (*_context(one.passage, one.pair.claim), one.pair.answer)),
                limits,
                Sampling(count, 0.7, 40, seed_of(one.pair.question or one.pair.answer)),
            )
            for one in offers
        ]
        found = []
        for one, replies in zip(offers, self._writer.replies(requests, description), strict=True):
            whole = (without_reasoning(reply.text).strip() for reply in replies if reply.is_whole)
            texts = dict.fromkeys(text.removeprefix("Q:").strip() for text in whole)
            found.append([other for text in texts if (other := _offer(one.passage, text, one.pair.answer))])
        return found

    def _supported(self, offers: Sequence[_Offer]) -> list[_Offer]:
        """A claim that the judge fails to read is not kept."""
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
        return [offer for offer in offers if offer in kept]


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
    """None unless it has the form of a row: one question that can stand alone, and a short answer from the text."""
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
    return _Offer(passage, Pair(question=question, answer=answer, claim=place))


def _asks_the_same_anew(question: str, first: _Offer) -> bool:
    """It has other words than the first question, but at least half of those that are not the page's own."""
    heading = _content(f"{_heading(first.passage)} what when how why many name called do does did")
    new, old = _content(question), _content(first.pair.question)
    return new != old and 2 * len((old - heading) & new) >= len(old - heading) > 0


def _claim(offer: _Offer) -> Claim:
    """Among many sentences the judge takes words from two for one fact. So it gets the one before only at need."""
    heading, before, sentence = _context(offer.passage, offer.pair.claim)
    question = offer.pair.question
    needs_both = (_content(question) - _content(f"{heading} {sentence}")) & _content(before)
    text = f"{question[0].lower()}{question[1:]} {offer.pair.answer}."  # or "What" would count as a name
    return Claim(text, (f"{before} {sentence}" if needs_both else sentence,), heading, one_source=False)


def _content(text: str) -> set[str]:
    """In a script without spaces, each character counts as a word."""
    return content(" ".join(word.text for word in words_of(text)))
