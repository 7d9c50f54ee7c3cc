import json
import re
import sqlite3
import unicodedata
from collections import deque
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from factgap_core.errors import FactgapError
from factscore_ext.knowledge import wikipedia
from factscore_ext.knowledge.pages import Missing, Page
from factscore_ext.knowledge.sources import open_knowledge
from tests.loopback import recording

TITLES = ['Dwayne "Rock" O\'Neil', "John Doe (footballer, born 1950)", "José Ñúñez", "AC/DC", "R&B [live] 100%?"]
PAGES = {title: f"Page number {n}." for n, title in enumerate(TITLES)}


def database(folder, pages=PAGES):
    path = folder / "wiki #1?.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE documents (title PRIMARY KEY, text)")
        connection.executemany("INSERT INTO documents VALUES (?, ?)", [(t, f"<s>{p}</s>") for t, p in pages.items()])
    return path


def page_file(folder):
    path = folder / "pages.jsonl"
    path.write_text("".join(json.dumps({"title": title, "text": text}) + "\n" for title, text in PAGES.items()))
    return path


def page_folder(folder):
    (folder / "pages").mkdir()
    for title, text in PAGES.items():
        (folder / "pages" / f"{quote(title, safe=' (),').replace(' ', '_')}.txt").write_text(text, encoding="utf-16")
    (folder / "outside.txt").write_text("Not in the folder.")
    return folder / "pages"


@pytest.mark.parametrize("make", [database, page_file, page_folder])
def test_local_sources_find_awkward_titles_and_no_others(make, tmp_path, cache):
    decomposed, absent = unicodedata.normalize("NFD", "José Ñúñez"), ["Nobody", "x' OR '1'='1", "../outside", "%", ""]
    pages = open_knowledge(str(make(tmp_path)), cache).pages([*TITLES, decomposed, *absent])
    assert [pages[title].passages for title in TITLES] == [(text,) for text in PAGES.values()]
    assert pages[decomposed] == pages["José Ñúñez"]
    assert [pages[title] for title in absent] == [Missing()] * len(absent)


def test_the_database_keeps_its_passages_and_its_bytes(tmp_path, cache):
    path = database(tmp_path, {"Ada": "One.</s><s>Two.####SPECIAL####SEPARATOR####Three.", "Blank": ""})
    before = path.read_bytes()
    pages = open_knowledge(str(path), cache).pages(["Ada", "Blank"])
    assert pages == {"Ada": Page("Ada", ("One. Two.", "Three.")), "Blank": Missing("the page is empty")}
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "message"), [(None, "does not exist"), (b"", "no such table"), (b"x" * 200, "not a")]
)
def test_a_bad_database_is_explained_and_not_created(tmp_path, cache, content, message):
    path = tmp_path / "wiki.db"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(FactgapError, match=message):
        open_knowledge(str(path), cache).pages(["Ada"])
    assert (path.read_bytes() if path.exists() else None) == content


def test_rows_with_one_title_make_one_page(tmp_path, cache):
    path = tmp_path / "pages.jsonl"
    path.write_text('{"title": 1984, "text": ["One.", "Two."]}\n{"title": "1984", "text": "Three."}\n')
    assert open_knowledge(str(path), cache).pages(["1984"]) == {"1984": Page("1984", ("One. Two. Three.",))}


def wiki(request):
    """The Action API's answers under `formatversion=2`."""
    query = {key: value for key, (value,) in parse_qs(urlsplit(request.path).query).items()}
    assert (query["action"], query["format"], query["formatversion"]) == ("query", "json", "2")
    title, answer = query["titles"], {}
    if title == "Rock" and "redirects" in query:
        title, answer = TITLES[0], {"redirects": [{"from": "Rock", "to": TITLES[0]}]}
    page = {"ns": 0, "title": title, "missing": True}
    if title in (*PAGES, "Mercury"):
        props = query["prop"].split("|")
        page = {"pageid": 7, "ns": 0, "title": title}
        if "extracts" in props:
            text = PAGES.get(title, "Mercury may refer to:")
            page["extract"] = text if "explaintext" in query else f"<p>{text}</p>"
        if "info" in props:
            page["lastrevid"] = 4242
        if "pageprops" in props and title == "Mercury":
            page["pageprops"] = {"disambiguation": ""}
    elif "<" in title:
        page = {"title": title, "invalidreason": "The title has an invalid character.", "invalid": True}
    return 200, {"batchcomplete": True, "query": answer | {"pages": [page]}}, {}


def test_wikipedia_follows_redirects_and_keeps_revisions(cache, monkeypatch):
    monkeypatch.setenv("FACTGAP_CONTACT", "me@example.org")
    with recording(wiki) as (url, requests):
        pages = open_knowledge(f"{url}/w/api.php", cache).pages([*TITLES, "Rock"])
        assert open_knowledge(f"{url}/w/api.php", cache).pages([*TITLES, "Rock"]) == pages
    assert pages == {t: Page(t, (text,), 4242) for t, text in PAGES.items()} | {"Rock": pages[TITLES[0]]}
    assert len(requests) == len(pages)
    agent = requests[0].headers["User-Agent"]
    assert agent.startswith("factgap/") and "(me@example.org)" in agent


def test_wikipedia_says_why_a_topic_has_no_page(cache):
    with recording(wiki) as (url, _):
        pages = open_knowledge(url, cache).pages(["Mercury", "Nobody", "a<b", "AC/DC|Rock", "AC/DC#x"])
    assert "disambiguation" in pages.pop("Mercury").reason
    assert [page.reason for page in pages.values()] == ["no such page", *["not a possible title"] * 3]


def test_wikipedia_is_given_the_pauses_that_it_asks_for(cache, monkeypatch):
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    refusals = [(429, {}, {"Retry-After": 7}), (200, {"error": {"code": "maxlag", "info": "Lag"}}, {"Retry-After": 3})]
    with recording(lambda request: refusals.pop(0) if refusals else wiki(request)) as (url, _):
        assert open_knowledge(url, cache).pages(["AC/DC"])["AC/DC"].revision == 4242
    assert pauses == [7, 3]


@pytest.mark.parametrize(
    "answer",
    [(403, {}, {}), (429, {}, {}), (200, {}, {}), (200, {"error": {"code": "ratelimited", "info": "Slow"}}, {})],
)
def test_a_failing_wikipedia_is_not_a_missing_page(cache, monkeypatch, answer):
    monkeypatch.setattr("time.sleep", lambda _: None)
    with recording(lambda _: answer) as (url, _), pytest.raises(FactgapError, match="did not give the page 'Ada'"):
        open_knowledge(url, cache).pages(["Ada"])


@pytest.fixture
def clock(monkeypatch):
    """Seconds that pass only in sleep. The loopback server counts as one of Wikimedia's."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(wikipedia, "time", clock)
    monkeypatch.setattr(wikipedia, "_WIKIMEDIA_HOST", re.compile(r"127\.0\.0\.1"))
    monkeypatch.setattr(wikipedia, "_sent_to_wikimedia", deque(maxlen=wikipedia._sent_to_wikimedia.maxlen))
    return clock


@pytest.mark.parametrize(
    ("contact", "pages", "by_minute", "warning"),
    [
        ("", 10, [10], None),
        ("", 25, [10, 10, 5], "25 pages will take about 3 minutes.* 10 requests.*FACTGAP_CONTACT.*about a minute"),
        ("Ada", 11, [10, 1], "without a contact"),
        ("Łucja <l@example.org>", 25, [25], None),
        ("https://example.org/me", 201, [200, 1], "about 2 minutes: Wikipedia allows 200 requests a minute\\."),
    ],
)
def test_wikipedias_limit_is_announced_and_kept(cache, clock, monkeypatch, caplog, contact, pages, by_minute, warning):
    monkeypatch.setenv("FACTGAP_CONTACT", contact)
    minutes, said_before = [], []

    def answer(request):
        minutes.append(int(clock.now // 60))
        said_before.append(caplog.text)
        return wiki(request)

    with recording(answer) as (url, _):
        open_knowledge(url, cache).pages([f"Person {n}" for n in range(pages)])
    assert [minutes.count(minute) for minute in range(minutes[-1] + 1)] == by_minute
    assert re.search(warning, said_before[0]) if warning else not caplog.text


def test_sources_share_the_limit_and_cached_pages_do_not_count(cache, clock, monkeypatch, caplog):
    monkeypatch.delenv("FACTGAP_CONTACT", raising=False)
    with recording(wiki) as (url, requests):
        open_knowledge(f"{url}/en", cache).pages(TITLES)
        open_knowledge(f"{url}/en", cache).pages([*TITLES, *"ABCDEF"])
    assert (len(requests), clock.now, caplog.text) == (11, 60, "")


@pytest.mark.parametrize(
    ("host", "limited"),
    [("en.wikipedia.org", True), ("de.wikivoyage.org", True), ("wiki.example.org", False), ("mywikipedia.org", False)],
)
def test_only_wikimedias_hosts_have_that_limit(host, limited):
    assert bool(wikipedia._WIKIMEDIA_HOST.search(host)) == limited
