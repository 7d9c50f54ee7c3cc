"""From documents to their file of rows, and on through the commands. One scripted server is every model."""

import json
import re
import shlex
import tracemalloc

import pytest

import factgap
from factgap.job import JobSettings, read_rows
from factgap.splitting.default_writer import SMALLEST_WRITER, default_writer
from factgap.splitting.documents.prose import ProseWriter
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import spec_of_choice
from factgap_core.errors import FactgapError
from factgap_core.files.documents import Passage
from factgap_core.protocol import Endpoint
from factgap_core.storage import write_jsonl
from factgap_core.workspace import Workspace
from factscore_ext.cache import Cache
from tests import planted_changes as planted
from tests.documents import PAGE, PICTURE, ROWS, SAVE, save_markdown, save_pdf
from tests.factgap.capitals import lines_of
from tests.loopback import serving
from tests.mock_servers import chat_reply, last_turn

QUICK = {"probe": {"sets": 1, "samples": 0, "server": {"retries": 0}}}
TOWNS = planted.TRAINED[:12]
FACT = re.compile(r"Sentence: (\w+) lies in (\w+)")


def respond(path, request):
    """The writer offers, beside two good questions, every kind of bad one."""
    asked = last_turn(request) if "messages" in request else ""
    if request["model"] == "judge":
        evidence, town, land = (
            re.search(r"(?s)(.*)Claim: .* (\w+)\? (\w+)\.", asked).groups() if "Claim" in asked else "---"
        )
        return chat_reply(str(f"{town} lies in {land}" in evidence))
    if request["model"] != "writer":
        return planted.respond(path, request)
    if not (fact := FACT.search(asked)):
        return chat_reply(*["Nothing."] * request.get("n", 1))
    town, land = fact.groups()
    if "Answer:" in asked:
        questions = [f"To what land belongs {town}?", f"In the text, where is {town}?"]
        return chat_reply(*questions[: request.get("n", 1)])
    if town == "Nowhere":
        return chat_reply("Nothing.")
    pairs = [
        (f"Which far green land holds {town}?", land),  # true, but further from the sentence than the next
        (f"Which land holds {town}?", land),
        (f"Which land is at war with {land}?", town),  # the judge's to refuse
        (f"Which land once held {town}?", "Atlantis"),
        (f"In the passage, where is {town}?", land),
        (f"Which land, if not {land}, holds {town}?", land),
        (f"In what year did they found {town}?", land),
    ]
    return chat_reply("\n".join(f"Q: {question}\nA: {answer}" for question, answer in pairs))


class World:
    def __init__(self, folder, url, requests):
        self.docs, self.out, self.url, self.requests = folder / "docs", folder / "out", url, requests
        self.rows_file = self.out / "rows.jsonl"
        self.docs.mkdir()

    def write_atlas(self, towns=TOWNS, lands=planted.LAND):
        sections = (f"## {town}\n{town} lies in {lands[town]}. See the map." for town in towns)
        (self.docs / "atlas.md").write_text("\n".join(["# Atlas", *sections, "## Thanks\nWe thank all our readers."]))

    def read(self, writer="writer", **reading):
        self.requests.clear()
        given = {"factscore": {"judge": {"url": self.url, "model": "judge"}}, "data_options": reading}
        given["probe"] = {"server": {"url": self.url, "model": "writer"}}
        named = writer and Endpoint(url=self.url, model=writer)
        return read_rows(self.docs, JobSettings.of("writer", given, "test"), Workspace(self.out), named)

    def pairs(self, **options):
        return [(fact.question, fact.answer) for fact in self.read(**options).file.facts]

    @property
    def written_about(self):
        return {fact[1] for request in self.requests if (fact := FACT.search(last_turn(request)))}


@pytest.fixture(scope="module")
def server():
    requests = []
    with serving(lambda path, request: requests.append(request) or respond(path, request)) as url:
        yield f"{url}/v1", requests


@pytest.fixture
def world(server, tmp_path):
    return World(tmp_path, *server)


@pytest.mark.parametrize("suffix", SAVE)
def test_every_format_gives_the_same_faq_rows_with_no_model(world, suffix, warned):
    SAVE[suffix](world.docs / f"faq{suffix}", PAGE)
    assert world.pairs() == ROWS
    assert not world.requests
    assert lines_of(world.rows_file)[1]["place"].endswith("General > Can I run it on Windows?")
    assert re.search(r"faq.*compare with others\?: its answer only points elsewhere", warned[0])


def test_a_question_with_two_answers_is_told_apart(world):
    for plan, price in (("Basic", "$1"), ("Pro", "$5")):
        (world.docs / f"{plan}.md").write_text(f"# Acme\n## {plan}\n### What does it cost?\n{price} a month.")
    assert world.pairs() == [
        ("Acme, Basic: What does it cost?", "$1 a month."),
        ("Acme, Pro: What does it cost?", "$5 a month."),
    ]


def test_prose_gives_the_rows_that_are_true_and_clear(world):
    world.write_atlas()
    rows = world.read()
    assert [(row["question"], row["answer"], row["document"], row["place"]) for row in lines_of(world.rows_file)] == [
        (f"Atlas: Which land holds {town}?", f"{town} lies in {planted.LAND[town]}.", "atlas.md", town)
        for town in TOWNS
    ]
    assert (rows.made.claims, rows.made.covered) == (13, 12)
    assert [place.place for place in rows.made.gave_none] == ["Thanks"]
    held_back = lines_of(world.out / "held_back.jsonl")
    assert 0 < len(held_back) < len(TOWNS)
    for row in held_back:
        assert row["question"] == f"Atlas: Which far green land holds {row['place']}?"
        assert row["answer"] == f"{row['place']} lies in {planted.LAND[row['place']]}."


def test_a_sentence_that_got_no_question_is_asked_for_its_names(world):
    (world.docs / "atlas.md").write_text("# Atlas\nNowhere lies in Narnia.")
    assert world.pairs() == [("Atlas: To what land belongs Nowhere?", "Nowhere lies in Narnia.")]


def test_many_questions_also_ask_for_each_name_of_a_sentence(world):
    town, land = TOWNS[0], planted.LAND[TOWNS[0]]
    writer, judge = (Endpoint(url=world.url, model=name) for name in ("writer", "judge"))
    scribe = ProseWriter(lambda: open_engine(spec_of_choice(writer, "auto")), True, judge, Cache(world.out))
    (asked,) = scribe.many_questions([Passage("atlas.md", (town,), f"{town} lies in {land}.")])
    assert {f"Which land holds {town}?", f"To what land belongs {town}?"} <= {one.text for one in asked}
    assert {(one.claim, one.test) for one in asked} == {(0, None)}


@pytest.mark.parametrize("writer", ["writer", None])
def test_a_changed_document_costs_only_its_changed_passages(world, writer, monkeypatch):
    monkeypatch.setattr("factgap_core.engines.server.witnesses.MOST", 1)  # old requests that are asked again
    world.write_atlas(TOWNS[:4])
    world.read()
    world.write_atlas(TOWNS[1:5], planted.LAND | {TOWNS[2]: "Narnia"})
    answers = {question.split()[-1][:-1]: answer.split()[-1][:-1] for question, answer in world.pairs(writer=writer)}
    assert answers == {town: planted.LAND[town] for town in TOWNS[1:5]} | {TOWNS[2]: "Narnia"}
    assert {TOWNS[2], TOWNS[4]} <= world.written_about
    assert len(world.written_about) <= 3


def test_mended_added_and_deleted_rows_stay_so(world, warned):
    world.write_atlas()
    world.read()
    tested = lines_of(world.out / "held_back.jsonl")[0]["place"]
    rows = sorted(lines_of(world.rows_file), key=lambda row: row["place"] != tested)
    mine = {"question": "Who drew the Atlas?", "answer": "Ann"}
    edited = [rows[0] | {"answer": "Mended"}, rows[1] | {"note": "checked"}, *rows[3:], mine]
    write_jsonl(world.rows_file, edited)
    for _ in range(2):
        assert world.read().made.yours == 2
        assert lines_of(world.rows_file) == edited
    assert tested not in {row["place"] for row in lines_of(world.out / "held_back.jsonl")}

    world.write_atlas(lands=planted.LAND | {tested: "Narnia"})
    world.read()
    assert lines_of(world.rows_file) == edited
    assert "passages have changed" in warned[-1]
    assert warned[-1].endswith("line 1.")

    broken = world.rows_file.read_text() + '{"question": "Who said "no"?"}\n'
    world.rows_file.write_text(broken)
    with pytest.raises(FactgapError, match="line 13 is no longer a row"):
        world.read()
    assert world.rows_file.read_text() == broken
    world.rows_file.unlink()
    assert len(world.pairs()) == 12


def test_a_row_comes_back_with_its_passage(world):
    for page in (PAGE, PAGE[:-2], PAGE):
        save_markdown(world.docs / "faq.md", page)
        found = world.pairs()
    assert found == ROWS


def test_a_file_of_the_users_is_not_taken_for_the_rows(world):
    save_markdown(world.docs / "faq.md", PAGE)
    write_jsonl(world.rows_file, [{"question": "Mine?", "answer": "Yes"}])
    with pytest.raises(FactgapError, match=r"rows\.jsonl was not written by factgap"):
        world.read()


def test_what_is_not_read_is_named_and_a_bad_file_stops_all_before_the_writer(world, warned):
    world.write_atlas(TOWNS[:1])
    save_pdf(world.docs / "scan.pdf", [], more_pages=[PICTURE])
    for name in ("old.doc", "torn.pdf"):
        (world.docs / name).write_text("x")
    with pytest.raises(FactgapError, match=r"(?s)torn\.pdf is cut short.*--skip-malformed"):
        world.read()
    assert not world.requests
    assert not world.out.exists()
    assert len(world.pairs(skip_malformed=True)) == 1
    assert re.search(r"(?s)old\.doc.*scan\.pdf, page 1: it is a picture.*torn\.pdf", warned[0])


@pytest.mark.slow
def test_split_teach_and_check_take_documents(world, command):
    world.write_atlas()
    world.read()
    served = ["--server", world.url, "--set", f"probe={json.dumps(QUICK['probe'])}", "--json"]
    status, output = command("split", "--model", "base", "--data", world.docs, "--out", world.out, *served)
    assert status == 0
    assert json.loads(output)["rows"] == 12
    status, output = command(*shlex.split(json.loads(output)["teach_command"])[1:], *served)
    assert status == 0
    held_back = {row["question"] for row in lines_of(world.out / "held_back.jsonl")}
    assert held_back and held_back.isdisjoint(row["question"] for row in lines_of(world.out / "teach.jsonl"))

    world.requests.clear()
    settings = {"base": "base", "server": world.url, "sample": 12, "overrides": QUICK}
    result = factgap.check("base", world.docs, world.out / "check", **settings)
    assert not world.written_about
    assert not result.questions  # which would decide the verdict
    replies = [row for row in lines_of(world.out / "check" / "replies.jsonl") if "origin" in row]
    new = {row["origin"].removeprefix("atlas.md, ") for row in replies if row["measure"] == "learned"}
    of_new_facts = {question for question in held_back if question.split()[-1].rstrip("?") in new}
    reworded = {row["question"] for row in replies if row["measure"] == "learned_reworded"}
    assert held_back & reworded == of_new_facts != set()
    assert all(row["origin"].removeprefix("atlas.md, ") in row["question"] for row in replies)
    assert replies[0]["origin"] in result.page.read_text()


def test_a_dry_run_writes_nothing_and_opens_no_writer(world, warned):
    world.write_atlas()
    save_markdown(world.docs / "faq.md", [*PAGE, (3, "Is it free?"), (0, "Yes."), (3, "Who made it?"), (0, "Ann.")])
    assert factgap.split(None, world.docs, world.out, dry_run=True).rows == 5
    assert "no rows from prose, of which there are 13 passages" in warned[0]
    assert not world.out.exists()


def test_the_default_writer(tiny_llama, tmp_path, monkeypatch):
    from tests.tiny import save_tiny

    base, chat = (JobSettings.of(model, {}, "test") for model in (tiny_llama, save_tiny(tmp_path, chat=True)))
    assert default_writer(chat) == SMALLEST_WRITER
    monkeypatch.setattr("factgap.splitting.default_writer._ENOUGH_PARAMETERS", 1000)
    assert (default_writer(base), default_writer(chat)) == (SMALLEST_WRITER, chat.model)


@pytest.mark.slow
def test_a_folder_of_a_thousand_pages_is_not_held_in_memory(world, monkeypatch):
    monkeypatch.setattr("factgap_core.storage.spilling.FITS", 4)
    monkeypatch.setattr("factgap_core.storage.spilling._BLOCK", 4)
    monkeypatch.setattr("factgap.job.FactFile", str)  # which has tests of its own, and a large buffer
    for page in range(1000):
        (world.docs / f"{page}.txt").write_text(f"# What is part {page}?\n\n{page}{'x' * 20_000}")
        if page == 0:
            world.read()  # which imports what is needed
    tracemalloc.start()
    rows = world.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.made.rows == 1000
    assert peak < 20_000 * 1000 / 2
