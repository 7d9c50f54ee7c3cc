"""Splitters propose the atomic facts of a sentence. `claims` decides whether to believe them."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

from factgap_core.engines.bare_names import identity_in
from factgap_core.engines.interface import Engine, Request
from factgap_core.engines.specs import ModelSpec
from factgap_core.prompts import Limits, Prompt, without_reasoning
from factgap_core.protocol import Endpoint, Precision
from factscore_ext.cache import Cache
from factscore_ext.clauses import looks_atomic, parts
from factscore_ext.settings import SENTENCES

if TYPE_CHECKING:
    from factgap_core.engines.local.tokenising import TokenisingEngine

_INSTRUCTION = (
    "Rewrite each sentence as a list of short facts, one piece of information in each. Use the sentence's own words. "
    "Leave nothing out, add nothing, and do not correct it."
)
# Model-written, about people who do not exist, so that no demonstration can leak a real fact.
_DEMONSTRATIONS = {
    "Ines Valcourt is a Belgian sculptor, poet and teacher.": (
        "Ines Valcourt is Belgian.",
        "Ines Valcourt is a sculptor.",
        "Ines Valcourt is a poet.",
        "Ines Valcourt is a teacher.",
    ),
    "In 1987, Tomas Rehn joined Harbour United, where he scored 41 goals and won the Northern Cup.": (
        "Tomas Rehn joined Harbour United.",
        "Tomas Rehn joined Harbour United in 1987.",
        "Tomas Rehn scored 41 goals at Harbour United.",
        "Tomas Rehn won the Northern Cup.",
    ),
    "Odile Marsh never married.": ("Odile Marsh never married.",),
    "Kwame Doran (3 May 1902 – 9 June 1975) was a Canadian politician who served as mayor of Elmford.": (
        "Kwame Doran was born on 3 May 1902.",
        "Kwame Doran died on 9 June 1975.",
        "Kwame Doran was Canadian.",
        "Kwame Doran was a politician.",
        "Kwame Doran served as mayor of Elmford.",
    ),
    'Mira Sato is best known for her roles in films such as "Paper Tide" (2004) and "The Long Orchard".': (
        "Mira Sato is best known for her roles in films.",
        'Mira Sato had a role in "Paper Tide".',
        '"Paper Tide" is a 2004 film.',
        'Mira Sato had a role in "The Long Orchard".',
    ),
    "Born on March 8, 1961, in Tarvin, Ohio, Leon Abara studied law at Kessler College before moving to Peru.": (
        "Leon Abara was born on March 8, 1961.",
        "Leon Abara was born in Tarvin, Ohio.",
        "Leon Abara studied law.",
        "Leon Abara studied at Kessler College.",
        "Leon Abara studied before moving to Peru.",
    ),
    "Anya Petrak's work has earned her several awards, including the Lindqvist Medal and a Corvin Prize.": (
        "Anya Petrak's work has earned her several awards.",
        "Anya Petrak has earned the Lindqvist Medal.",
        "Anya Petrak has earned a Corvin Prize.",
    ),
}
_REPLY_TOKENS = 160
_SERVER_REPLY_TOKENS = 1024
_LONGEST_SENTENCE = 150
"""In tokens. The facts of a longer sentence would not fit in the reply, so it is not asked."""


class Splitter(Protocol):
    name: str

    def split(self, sentences: Sequence[str]) -> list[list[str]]:
        """The facts proposed for each sentence, which may be none."""


def open_splitter(choice: Endpoint | str, cache: Cache, precision: Precision = "auto") -> Splitter:
    if isinstance(choice, Endpoint):
        return ServerSplitter(choice, cache)
    return WholeSentences() if choice == SENTENCES else LocalSplitter(choice, cache, precision)


class WholeSentences:
    name = SENTENCES

    def split(self, sentences: Sequence[str]) -> list[list[str]]:
        return [[sentence] for sentence in sentences]


class LocalSplitter:
    """Rules, and a Hugging Face language model for the sentences that they do not finish.

    A small model is slower and less faithful than the rules where those fit. It leaves many of its facts compound, so
    the rules are applied to them too. It is loaded when the first such sentence is not in the cache.
    """

    def __init__(self, name: str, cache: Cache, precision: Precision = "auto") -> None:
        self.name = name
        self._cache = cache
        self._precision = precision

    def split(self, sentences: Sequence[str]) -> list[list[str]]:
        facts = {sentence: parts(sentence) for sentence in sentences}
        asked = [sentence for sentence, found in facts.items() if not looks_atomic(found, sentence)]
        if not asked:
            return [facts[sentence] for sentence in sentences]
        context = ["split", identity_in(self._cache, self.name), self._precision, _REPLY_TOKENS, _prompt("").text()]
        context += self.engine.unusual_way
        for sentence, reply in self._cache.through(context, asked, self._replies, "Splitting sentences").items():
            facts[sentence] = list(dict.fromkeys(part for fact in read_facts(reply) for part in parts(fact)))
        return [facts[sentence] for sentence in sentences]

    @cached_property
    def engine(self) -> "TokenisingEngine":
        """It runs beside whatever asks it, which may be on a worker already."""
        from factgap_core.engines.local.vllm_engine import engine_in_this_process  # brings torch

        return engine_in_this_process(ModelSpec(model=self.name, precision=self._precision), self._cache)

    def _replies(self, sentences: list[str]) -> Iterator[tuple[str, str]]:
        lengths = {sentence: self.engine.count_tokens(sentence) for sentence in sentences}
        yield from ((sentence, "") for sentence in sentences if lengths[sentence] > _LONGEST_SENTENCE)
        asked = [sentence for sentence in sentences if lengths[sentence] <= _LONGEST_SENTENCE]
        yield from _listed_facts(self.engine, asked, Limits(_REPLY_TOKENS, ("\nSentence:",)))


class ServerSplitter:
    def __init__(self, endpoint: Endpoint, cache: Cache) -> None:
        self.name = f"{endpoint.model} at {endpoint.url}"
        self._endpoint = endpoint
        self._cache = cache

    def split(self, sentences: Sequence[str]) -> list[list[str]]:
        if not sentences:
            return []
        engine = self._cache.tested_server(self._endpoint)
        context = ["split", engine.identity, _SERVER_REPLY_TOKENS, _prompt("").text()]
        replies = self._cache.through(context, sentences, partial(self._replies, engine), "Splitting sentences")
        return [read_facts(replies.get(sentence, "")) for sentence in sentences]

    def _replies(self, engine: Engine, sentences: list[str]) -> Iterator[tuple[str, str]]:
        replies = _listed_facts(engine, sentences, Limits(_SERVER_REPLY_TOKENS))
        return ((sentence, reply) for sentence, reply in replies if reply.strip())


def _listed_facts(engine: Engine, sentences: list[str], limits: Limits) -> Iterator[tuple[str, str]]:
    """Each sentence with its reply, as they finish. A last line that was cut off is left out."""
    for index, (reply,) in engine.generate([Request(_prompt(sentence), limits) for sentence in sentences]):
        text = reply.text_or_raise()
        yield sentences[index], text.rpartition("\n")[0] if reply.cut_off else text


def _prompt(sentence: str) -> Prompt:
    examples = [
        (f"Sentence: {shown}\nFacts:", "\n".join(f"- {fact}" for fact in facts))
        for shown, facts in _DEMONSTRATIONS.items()
    ]
    examples[0] = (f"{_INSTRUCTION}\n\n{examples[0][0]}", examples[0][1])
    return Prompt(f"Sentence: {sentence}\nFacts:", tuple(examples))


def read_facts(reply: str) -> list[str]:
    """The items of a bulleted or numbered list, without the chatter around it. Without bullets, every line."""
    reply = without_reasoning(reply)
    items = re.findall(r"(?m)^[ \t]*(?:[-*•]|\d{1,2}[.)])[ \t]+(.*)", reply) or reply.splitlines()
    return list(dict.fromkeys(filter(None, map(str.strip, items))))
