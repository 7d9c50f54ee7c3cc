"""summary.html in a browser: a row is found and corrected, and the next run follows."""

import json
import re

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

import factgap
from factgap.audit import display
from factgap.audit.chosen_rows import ChosenRows
from factgap.audit.corrections import Corrections
from factgap.audit.review_page import review_page
from factgap.audit.summary import tally
from factgap.audit.where import Selection
from factgap_core.facts import Finding
from factgap_core.files import FactFile
from tests.analysis import browser
from tests.factgap.capitals import ROWS, answers_in, capitals_server, lines_of
from tests.fine_tuning_files import save_lines

MARKUP = '</script><img id="injected" src="x.png"><!-- {{ 7 * 7 }}'


def press(page, button):
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", button)  # from under the bar of changes
    button.click()


def click(page, label):
    (row,) = page.find_elements(By.CSS_SELECTOR, ".rows > li")
    press(page, row.find_element(By.CSS_SELECTOR, f"button[value={label}]"))


def download(page, file):
    file.unlink(missing_ok=True)
    page.find_element(By.ID, "download").click()
    WebDriverWait(page, 60, 0.05).until(lambda _: file.exists() and file.stat().st_size)


def page_of(rows, findings):
    """The page of rows whose findings are given as their fields."""
    file = FactFile(rows)
    chosen = ChosenRows(file.rows, file.rows, False, Selection(), Corrections())
    judged = {
        f.id: Finding(id=f.id, question=f.question, **fields) for f, fields in zip(file.facts, findings, strict=True)
    }
    found = chosen.findings(judged.values())
    return review_page(tally("m", "rows", [one.label for one in found.values()], list(found.values())), chosen, found)


def test_a_row_is_found_and_corrected_and_the_next_run_follows(tmp_path):
    odd = {"question": f"What is the capital of São {MARKUP}?", "answer": "Odd", "Source": MARKUP}
    rows, file, out = [*ROWS, odd], tmp_path / "rows.jsonl", tmp_path / "out"
    corrections = out / "corrections.jsonl"
    with capitals_server() as (settings, _):

        def run(rows):
            save_lines(file, rows)
            factgap.split(
                "m", file, out, cap_unknown=0, group_by="source", skip_where={"source": MARKUP}, overrides=settings
            )
            return answers_in(out / "better.jsonl")

        assert run(rows) == ["Lima", "Santiago", "Accra", "Odd"]
        with browser.opened(out / "summary.html") as page:
            browser.allow_downloads(page, out)
            assert len(browser.search(page, "")) == 8
            (found,) = browser.search(page, "sao")
            assert found.count(MARKUP) == 2 and not page.find_elements(By.ID, "injected")
            (found,) = browser.search(page, "pellworth")
            assert "The model says\nRome" in found
            click(page, "known")
            (found,) = browser.search(page, "#1")
            assert "Peru" in found
            click(page, "unknown")
            page.refresh()  # which loses nothing
            Select(page.find_element(By.NAME, "label")).select_by_visible_text("Corrected by you")
            assert len(browser.search(page, "")) == 2
            Select(page.find_element(By.NAME, "group")).select_by_visible_text("atlas")
            assert len(browser.search(page, "")) == 1
            download(page, corrections)
            assert run(rows[::-1]) == ["Odd", "Pellworth", "Accra", "Santiago"]

            page.refresh()
            assert not page.find_element(By.ID, "pending").is_displayed()
            assert "You set this label" in browser.search(page, "peru")[0]
            click(page, "known")  # undoes it
            browser.search(page, "velmoria")
            click(page, "skipped")
            download(page, corrections)
            assert [(one["answer"], one["label"]) for one in lines_of(corrections)] == [
                ("Pellworth", "known"),
                ("Ostrahl", "skipped"),
            ]
            assert run(rows) == ["Lima", "Santiago", "Accra", "Ostrahl", "Pellworth", "Odd"]

            browser.search(page, "")
            browser.check_phone_and_dark(page)
            assert browser.faults(page) == []

            # Marks fall on the right words after a character that JavaScript counts as two, and no fold hides them.
            answer = f"🏈 {'Filler. ' * 100}Georgia won <four> titles. {'More. ' * 100}"
            spans = [re.search(words, answer).span() for words in ("Georgia", "<four>")]
            marked = page_of([{"question": "Q?", "answer": answer}], [{"label": "unknown", "unknown_spans": spans}])
            (tmp_path / "marked.html").write_text(marked, encoding="utf-8")
            page.get((tmp_path / "marked.html").as_uri())
            assert [mark.text for mark in page.find_elements(By.TAG_NAME, "mark")] == ["Georgia", "<four>"]
            assert answer.strip() not in browser.search(page, "")[0]
            page.find_element(By.CLASS_NAME, "unfold").click()
            assert answer.strip() in page.find_element(By.CSS_SELECTOR, ".rows > li").text


@pytest.mark.parametrize(("limit", "value"), [("MOST_TURNS", 3), ("MOST_CHARACTERS", 3800)])
def test_a_huge_file_shows_its_unknown_turns_first_and_states_the_limit(limit, value, monkeypatch):
    monkeypatch.setattr(f"factgap.audit.review_page.{limit}", value)
    rows = [{"question": f"Q{n}?", "answer": "a" * 1000} for n in range(9)]
    page = page_of(rows, [{"label": "known"}] * 7 + [{"label": "unknown"}] * 2)
    turns = json.loads(re.search(r'<script type="application/json">(.*?)</script>', page)[1])["turns"]
    assert [turn["label"] for turn in turns] == ["unknown", "unknown", "known"]
    assert "lists 3 of the 9 turns" in page and "Every Unknown turn is here" in page


def test_a_wrong_reply_is_not_shown_as_the_evidence_for_a_known_turn():
    lucky = Finding(id="1", question="Q?", label="known", sets_run=3, samples_correct=1, p_correct=0.02, reply="Rome")
    assert not display.reply_decided(lucky, "Lima")
    assert "a sampled one was right" in display.why_labelled(lucky) and "2.0%" in display.why_labelled(lucky)
    assert display.reply_decided(lucky.model_copy(update={"reply": "Lima"}), "Lima")
