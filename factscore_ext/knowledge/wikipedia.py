"""Wikipedia, or any MediaWiki with the TextExtracts extension, through its Action API.

Requests go one after another, as the API's etiquette asks, and one for each page, since it gives one whole extract at
a time. A page is kept in the cache with its revision id, so later runs judge against the same text.

Wikimedia allows a client 10 requests a minute, or 200 if its user agent gives a contact
(https://www.mediawiki.org/wiki/Wikimedia_APIs/Rate_limits). This module keeps to that. Any other MediaWiki is asked as
fast as it answers, until it asks for a pause.
"""

import math
import os
import re
import string
import time
from collections import deque
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from factgap_core.errors import FactgapError
from factgap_core.progress import log, time_in_words
from factgap_core.urls import scrubbed, whole_url
from factscore_ext.cache import Cache
from factscore_ext.knowledge.pages import Missing, Page, page_of, title_key

ENGLISH = "https://en.wikipedia.org/w/api.php"
_QUERY = {
    "action": "query",
    "format": "json",
    "formatversion": "2",
    "prop": "extracts|info|pageprops",
    "explaintext": "1",
    "exsectionformat": "plain",
    "ppprop": "disambiguation",
    "redirects": "1",
    "maxlag": "5",
}
_TRIES = 5
_TIMEOUT = 30

_WIKIMEDIA_HOST = re.compile(
    r"(^|\.)(wik(ipedia|imedia|tionary|ibooks|inews|iquote|isource|iversity|ivoyage)|mediawiki)\.org$"
)
_PER_MINUTE_WITHOUT_CONTACT = 10
_PER_MINUTE_WITH_CONTACT = 200
_sent_to_wikimedia: deque[float] = deque(maxlen=_PER_MINUTE_WITH_CONTACT)
"""When the latest requests went out. The limit is for all of Wikimedia's sites together, so all sources share this."""


class Wikipedia:
    def __init__(self, url: str, cache: Cache) -> None:
        self.name = url
        self._cache = cache
        self._is_wikimedia = bool(_WIKIMEDIA_HOST.search(urlsplit(url).hostname or ""))

    def pages(self, topics: Sequence[str]) -> dict[str, Page | Missing]:
        missing: dict[str, Missing] = {}
        found = self._cache.through(
            ["wikipedia", self.name], topics, lambda wanted: self._fetch(wanted, missing), "Fetching pages"
        )
        return {topic: page_of(*found[topic]) if topic in found else missing[topic] for topic in topics}

    def _fetch(self, topics: list[str], missing: dict[str, Missing]) -> Iterator[tuple[str, list[Any]]]:
        """Yield each page's title, text and revision, and put the reason for each absence in `missing`."""
        if self._is_wikimedia:
            _announce_a_long_wait(len(topics))
        contact = _contact() or "FActScore evidence retrieval"
        retry = Retry(total=_TRIES, connect=1, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504))
        with requests.Session() as session:
            session.mount(f"{urlsplit(self.name).scheme}://", HTTPAdapter(max_retries=retry))
            session.headers["User-Agent"] = f"factgap/{version('factgap')} ({contact}) requests/{requests.__version__}"
            for topic in topics:
                title = title_key(topic)
                # The API would read "A|B" as two titles, and "C#" as the page "C".
                pages = self._query(session, title).get("pages") if title and not re.search("[|#]", title) else None
                page: dict[str, Any] = pages[0] if pages else {"invalid": True}
                if page.get("invalid"):
                    missing[topic] = Missing("not a possible title")
                elif page.get("missing"):
                    missing[topic] = Missing()
                elif "disambiguation" in page.get("pageprops", {}):
                    missing[topic] = Missing("a disambiguation page: give the full title")
                elif not page.get("extract", "").strip():
                    missing[topic] = Missing("the page is empty")
                else:
                    yield topic, [page["title"], page["extract"], page["lastrevid"]]

    def _query(self, session: requests.Session, title: str) -> dict[str, Any]:
        """The adapter waits out HTTP 429 and 503. The API's own "slow down" comes with status 200 instead."""
        try:
            for _ in range(_TRIES):
                if self._is_wikimedia:
                    _wait_for_a_turn()
                response = session.get(whole_url(self.name), params={**_QUERY, "titles": title}, timeout=_TIMEOUT)
                response.raise_for_status()
                answer = response.json()
                error = answer.get("error", {})
                if error.get("code") not in ("maxlag", "ratelimited"):
                    break
                time.sleep(Retry().parse_retry_after(response.headers.get("Retry-After", "5")))
        except requests.RequestException as failure:
            raise self._failure(title, str(failure)) from None
        if error or "query" not in answer:
            raise self._failure(title, error.get("info", "its answer is not that of a MediaWiki API"))
        return answer["query"]

    def _failure(self, title: str, reason: str) -> FactgapError:
        return FactgapError(
            f"{self.name} did not give the page {title!r}: {scrubbed(reason)}",
            "Check the connection and run the command again, which keeps the pages fetched so far. Wikipedia may want "
            "your email address in FACTGAP_CONTACT. Or name a local knowledge source.",
        )


def _contact() -> str | None:
    """FACTGAP_CONTACT in a form that a header can hold, if it has an email address or a URL. A name is no contact."""
    given = " ".join(os.environ.get("FACTGAP_CONTACT", "").split())
    return quote(given, safe=string.punctuation + " ") if re.search(r"\S@\S+\.\S|https?://\S", given) else None


def _requests_a_minute() -> int:
    return _PER_MINUTE_WITH_CONTACT if _contact() else _PER_MINUTE_WITHOUT_CONTACT


def _wait_for_a_turn() -> None:
    """Sleep until one more request would not exceed the limit in any minute. A short run never waits."""
    limit = _requests_a_minute()
    if len(_sent_to_wikimedia) >= limit:
        wait = _sent_to_wikimedia[-limit] + 60 - time.monotonic()
        if wait > 0:
            time.sleep(wait)
    _sent_to_wikimedia.append(time.monotonic())


def _announce_a_long_wait(pages: int) -> None:
    limit = _requests_a_minute()
    if pages <= limit:
        return
    message = (
        f"Fetching {pages:,} pages will take {_duration(pages, limit)}: Wikipedia allows {limit} requests a minute"
    )
    if _contact():
        log.warning("%s. Pages are kept as they arrive, so a stopped run loses none.", message)
    else:
        log.warning(
            "%s to a client without a contact. With your email address in FACTGAP_CONTACT it allows %d, which would "
            "take %s. Or name a local knowledge source. Pages are kept as they arrive, so you can stop now.",
            *(message, _PER_MINUTE_WITH_CONTACT, _duration(pages, _PER_MINUTE_WITH_CONTACT)),
        )


def _duration(pages: int, per_minute: int) -> str:
    return time_in_words(60 * math.ceil(pages / per_minute))
