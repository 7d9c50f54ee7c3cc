"""FActScore from end to end: find the pages, split, retrieve, judge, aggregate."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.protocol import Endpoint
from factscore_ext.cache import Cache
from factscore_ext.claims import AtomicFact, atomic_facts
from factscore_ext.entailment import EntailmentJudge
from factscore_ext.knowledge.pages import Knowledge, Missing, Page, page_of
from factscore_ext.knowledge.sources import open_knowledge
from factscore_ext.results import FactScore, JudgedFact, Method, ResponseScore, aggregate, score_response
from factscore_ext.retrieval import Retriever, open_retriever
from factscore_ext.settings import METHOD_VERSION, FactScoreSettings
from factscore_ext.splitters import Splitter, open_splitter
from factscore_ext.verify import Claim, Judge, ServerJudge, Verdict
from factscore_ext.words import name_of


class Response(NamedTuple):
    topic: str
    """The title of the page that it is checked against."""
    text: str
    evidence: str | None = None
    """If given, this stands in for the page."""


Responses = Iterable[tuple[str, str] | tuple[str, str, str | None]]


class FactScorer:
    """Scores texts by the share of their atomic facts that a knowledge source supports.

    Settings come as a record, as keywords, or both: `FactScorer(knowledge="pages.jsonl", gamma=10)`. Each model loads
    once, when it is first needed. To use a part of your own, assign it to `splitter`, `retriever`, `judge` or
    `knowledge`. `encoding` is that of the knowledge source's text files.
    """

    def __init__(
        self,
        settings: FactScoreSettings | None = None,
        *,
        cache: Path | str | None = None,
        encoding: str | None = None,
        **changes: Any,
    ) -> None:
        if isinstance(changes.get("knowledge"), Path):
            changes["knowledge"] = str(changes["knowledge"])
        try:
            self.settings = settings = FactScoreSettings(**dict(settings or ()) | changes)
        except ValidationError as error:
            first = error.errors()[0]
            key = first["loc"][0]
            value = "used" if key in ("splitter", "judge", "knowledge") else first["input"]  # a URL may hold a secret
            raise FactgapError(f"`{key}` cannot be {value}.", f"{first['msg']}.") from None
        store = Cache(cache)
        self.splitter: Splitter = open_splitter(settings.splitter, store, settings.precision)
        self.retriever: Retriever = open_retriever(settings.retriever, store)
        self.judge: Judge = open_judge(settings.judge, store, settings.threshold)
        self.knowledge: Knowledge | None = (
            open_knowledge(settings.knowledge, store, encoding) if settings.knowledge else None
        )

    @property
    def method(self) -> Method:
        return Method(
            splitter=self.splitter.name,
            retriever=self.retriever.name,
            judge=self.judge.name,
            knowledge=self.knowledge.name if self.knowledge else None,
            passages=self.settings.passages,
            gamma=self.settings.gamma,
            version=METHOD_VERSION,
        )

    def missing(self, topics: Iterable[str]) -> dict[str, str]:
        """The topics that the knowledge source lacks, each with the reason. No model loads."""
        return {topic: page.reason for topic, page in self._look_up(topics).items() if isinstance(page, Missing)}

    def score(self, responses: Responses, *, skip_missing: bool = False) -> FactScore:
        """Score `(topic, text)` or `(topic, text, evidence)`. Missing topics stop it before any model loads."""
        rows = [Response(*response) for response in responses]
        pages = self._pages(rows, skip_missing)
        found = atomic_facts([rows[i][:2] for i in pages], self.splitter, self.judge)
        facts = dict(zip(pages, found, strict=True))
        claims = self._claims([(pages[i], fact.text) for i in pages for fact in facts[i]])
        verdicts = dict(zip(claims, self._judged(list(claims.values())), strict=True))

        def judged(page: Page, fact: AtomicFact) -> JudgedFact:
            key = page, fact.text
            return JudgedFact(**vars(fact), **vars(verdicts[key]), evidence=claims[key].evidence)

        def scored(i: int, topic: str) -> ResponseScore:
            if i not in pages:
                return ResponseScore(topic=topic, status="skipped", score=None)
            page = pages[i]
            checked = [judged(page, fact) for fact in facts[i]]
            return score_response(topic, checked, self.settings.gamma, page.title, page.revision)

        return aggregate([scored(i, row.topic) for i, row in enumerate(rows)], self.method)

    def verify(self, pairs: Iterable[tuple[str, str | Sequence[str]]]) -> list[Verdict]:
        """The judge alone, on each claim and all of its evidence: a text, or several."""
        return self._judged(
            [Claim(claim, (evidence,) if isinstance(evidence, str) else tuple(evidence)) for claim, evidence in pairs]
        )

    def _look_up(self, topics: Iterable[str]) -> dict[str, Page | Missing]:
        distinct = list(dict.fromkeys(topics))
        if self.knowledge and distinct:
            return self.knowledge.pages(distinct)
        return dict.fromkeys(distinct, Missing("no evidence of its own, and no knowledge source is named"))

    def _pages(self, rows: list[Response], skip_missing: bool) -> dict[int, Page]:
        """The page of each row that has one, by the row's position."""
        given = [page_of(row.topic, row.evidence or "") for row in rows]
        fetched = self._look_up(row.topic for row, own in zip(rows, given, strict=True) if isinstance(own, Missing))
        if missing := [f"\n  {topic!r}: {page.reason}" for topic, page in fetched.items() if isinstance(page, Missing)]:
            where = f" in {self.knowledge.name}" if self.knowledge else ""
            listing = f"There is no evidence{where} for {len(missing)} of the topics:{''.join(missing)}"
            if not skip_missing:
                raise FactgapError(
                    listing,
                    "Correct the titles, name a source that has them with --knowledge, or leave them out with "
                    "--skip-missing (`skip_missing=True`).",
                )
            log.warning("%s\nTheir responses are skipped.", listing)
        pages = [own if isinstance(own, Page) else fetched[row.topic] for row, own in zip(rows, given, strict=True)]
        return {i: page for i, page in enumerate(pages) if isinstance(page, Page)}

    def _claims(self, facts: list[tuple[Page, str]]) -> dict[tuple[Page, str], Claim]:
        """Each distinct fact with its passages. A page is indexed once, however many responses are about it."""
        by_page = defaultdict(list)
        for page, fact in dict.fromkeys(facts):
            by_page[page].append(fact)
        return {
            (page, fact): Claim(fact, evidence, name_of(page.title))
            for page, texts in by_page.items()
            for fact, evidence in zip(texts, self.retriever.retrieve(page, texts, self.settings.passages), strict=True)
        }

    def _judged(self, claims: list[Claim]) -> list[Verdict]:
        verdicts = self.judge.judge(claims)
        if errors := Counter(verdict.error for verdict in verdicts if verdict.supported is None):
            log.warning(
                "%d of %d claims have no verdict, and do not count as supported. Most often: %s",
                errors.total(),
                len(claims),
                errors.most_common(1)[0][0],
            )
        return verdicts


def open_judge(choice: Endpoint | str, cache: Cache, threshold: float | None = None) -> Judge:
    if isinstance(choice, Endpoint):
        return ServerJudge(choice, cache)
    return EntailmentJudge(choice, cache, threshold)
