"""Reading documents: which files are such, the passages in each format, and refusals."""

import zipfile

import pytest

from factgap_core.errors import FactgapError
from factgap_core.file_options import FileOptions
from factgap_core.files import FactFile
from factgap_core.files.documents import Document, documents_in
from factgap_core.storage.ownership import Owned
from tests.documents import PAGE, PICTURE, save_pdf, save_word

TABLE = "question,answer\nWho wrote Quill?,Ann Petrie\n"


def passages(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return Document(tmp_path / name, name).read()[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bold.md", "**Is it free?** Yes, it is.\n\n**Who made it?**\n\nAnn did."),
        ("numbered.md", "## 1. Is it free? {#free}\nYes, it is.\n## 2. Who made it?\nAnn did."),
        ("table.md", "| Q | A |\n|-|-|\n| Is it free? | Yes, it is. |\n| Who made it? | Ann did. |"),
        (
            "contents.txt",
            "1.1. Is it free?\n1.2. Us\n\n1.1. Is it free?\nYes, it is.\n\n1.2. Us\n\n1.3. Who made it?\nAnn did.",
        ),
        (
            "contents.html",
            "<dl><dt>1. <a href=#a>Is it free?</a><dt><a href=#b>Who made it?</a></dl><p>1.1.<p><b>Is it free?</b>"
            "<p>Yes, it is.<p>1.2.<dl><dt><a href=#>Who made it?</a><dd>Ann did.</dl>",
        ),
        ("labels.txt", "Q: Is it free?\nA: Yes,\nit is.\nQ: Who made it?\nA: Ann did."),
        ("lines.txt", "Is it free?\nYes, it is.\n\nHistory\n\nWho made it?\nAnn did."),
        ("terms.html", "<head><title>A</title><dl><dt>Is it free?<dd>Yes, it is.<dt>Who made it?<dd>Ann did.</dl>"),
        (
            "folded.html",
            "<p>Cookies?</p><main><details><summary>Is it free?</summary>Yes, <i>it</i> is.</details>"
            "<h3><button>Who made it?</button></h3><div aria-hidden=true>Ann did.</div></main>",
        ),
    ],
)
def test_a_faq_as_people_lay_it_out(tmp_path, name, text):
    found = [(passage.question, passage.text) for passage in passages(tmp_path, name, text)]
    assert found == [("Is it free?", "Yes, it is."), ("Who made it?", "Ann did.")]


def test_markup_changes_no_fact(tmp_path):
    text = (
        "# Limits\nIt holds 2<sup>53</sup> keys<sup>[1]</sup> of `<id>` in ~~ten~~ two ![logo](a.png)files:\n\n"
        "1. [one](a)\n2. [two](b)\n\n```sh\nquill  run\nquill stop\n```\n\n| Plan | Price |\n|-|-|\n| Pro | $5 |"
    )
    (passage,) = passages(tmp_path, "a.md", text)
    assert passage.text == (
        "It holds 2^53 keys of <id> in two files: one. two.\n```\nquill  run\nquill stop\n```\nPlan: Pro; Price: $5."
    )
    assert passages(tmp_path, "a.txt", "Set <id> to *a*_b_.")[0].text == "Set <id> to *a*_b_."


def test_a_number_that_opens_a_line_is_no_label(tmp_path):
    text = "1. How large is it?\n3.5 GB since version\n12. It needs:\n1. a disk\n2. a key\n\n2. Who?\nA. Petrie"
    assert [(one.question, one.text) for one in passages(tmp_path, "a.txt", text)] == [
        ("How large is it?", "3.5 GB since version 12. It needs: a disk. a key."),
        ("Who?", "A. Petrie"),
    ]


def test_one_rhetorical_question_makes_no_faq_and_a_long_answer_goes_on_as_prose(tmp_path):
    assert [one.question for one in passages(tmp_path, "a.md", "It fell.\n\nWhy did it?\n\nIt rusted.")] == [None]
    sentences = [f"Part {number} of the bridge was cast in iron." for number in range(100)]
    first, *rest = passages(tmp_path, "a.md", f"# What is it made of?\n{' '.join(sentences)}")
    assert first.question
    assert len(rest) >= 2
    assert not any(one.question or len(one.text) > 1300 for one in rest)
    assert " ".join(one.text for one in (first, *rest)) == " ".join(sentences)


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("# Data model\nIn Quill all is text.\n## Names\nUse UTF-8 or UTF-8 names. Quill checks.", "Quill"),
        ("# Steam engine\nA steam engine by Watt.\n## Use\nThen Watt sold a steam engine.", "Steam engine"),
        ("# Acme FAQ\n## Is it free?\nYes, in Peru.", "Acme"),
        ("# FAQ\n## Is it free?\nYes.", ""),
        ("Returns are free.", "return policy"),
    ],
)
def test_the_subject_of_a_page(tmp_path, text, subject):
    assert {one.subject for one in passages(tmp_path, "return-policy.md", text)} == {subject}


@pytest.mark.parametrize(
    ("files", "read"),
    [
        ({"a.md": "", "more/b.HTML": "", "test.csv": TABLE, "LICENSE.md": "", "~$c.docx": ""}, ["a.md", "more/b.HTML"]),
        ({"README.md": "Long. " * 99, "train.csv": TABLE}, None),
        ({"notes.txt": "Ask Ann.", "train.csv": TABLE}, None),
        ({"README.md": "Quill is small."}, ["README.md"]),
        ({"a.txt": TABLE}, None),
        ({"a.txt": "Who wrote Quill?,Ann\nWhen was it?,1990"}, None),
        ({"a.txt": "Frage\tAntwort\nWer schrieb Quill\tAnn"}, None),
        ({"a.txt": "Quill was written by Ann, in 1990.\nIt is used in Peru, by many."}, ["a.txt"]),
        ({"a.txt": "Who wrote Quill, and when?\nAnn did, in 1990.\n\nIs it free?\nYes, it is."}, ["a.txt"]),
    ],
)
def test_which_folders_are_documents(tmp_path, files, read):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    Owned(tmp_path / "out").write_text(tmp_path / "out" / "summary.html", "An earlier run's page.")
    found = documents_in(tmp_path, FileOptions())
    assert (found and [document.name for document in found.read]) == read
    assert not found or found.left_out == [str(tmp_path / name) for name in files if name in ("test.csv", "LICENSE.md")]


def test_documents_are_not_mixed_with_rows_nor_taken_for_them(tmp_path):
    (tmp_path / "a.md").write_text("Quill is small.")
    (tmp_path / "b.csv").write_text(TABLE)
    with pytest.raises(FactgapError, match=r"a\.md is a document, and .*b\.csv a file of rows"):
        documents_in([tmp_path / "a.md", tmp_path / "b.csv"], FileOptions())
    with pytest.raises(FactgapError, match=r"no file .*c\.md"):
        documents_in([tmp_path / "a.md", tmp_path / "c.md"], FileOptions())
    (tmp_path / "a.txt").write_text("Who wrote Quill, and when?\nAnn wrote it herself, in 1990.\nIt is small.")
    for name in ("a.md", "a.txt"):
        with pytest.raises(FactgapError, match="is a document, where rows are needed"):
            FactFile(tmp_path / name)


def test_a_scanned_page_is_named_and_a_passage_knows_its_page(tmp_path):
    save_pdf(tmp_path / "a.pdf", PAGE, more_pages=[PICTURE, ""])
    found, scans = Document(tmp_path / "a.pdf", "a.pdf").read()
    assert scans == [3]
    assert found[-1].place == "page 2, General > Quill says that my disk is full."


def cut_short(save):
    def write(path):
        save(path, PAGE)
        path.write_bytes(path.read_bytes()[:-60])

    return write


def of_size(size):
    def write(path):
        with path.open("wb") as file:
            file.truncate(size)

    return write


def with_a_password(path):
    keys = f"/O <{'11' * 32}> /U <{'22' * 32}>"
    save_pdf(path, PAGE, trailer=f"/ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 {keys} >>")


def tightly_packed(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("word/document.xml", b" " * 50_000_001)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.pdf", cut_short(save_pdf), "is cut short"),
        ("a.pdf", lambda path: path.write_bytes(b"%PDF-1.4 nothing %%EOF"), "is damaged"),
        ("a.pdf", with_a_password, "is encrypted"),
        ("a.pdf", of_size(200_000_001), "larger than the limit of 200 MB"),
        ("a.docx", cut_short(save_word), "is damaged"),
        ("a.docx", lambda path: path.write_bytes(bytes.fromhex("d0cf11e0a1b11ae1")), "is encrypted"),
        ("a.docx", tightly_packed, "unpacks to more than the limit"),
        ("a.md", of_size(10_000_001), "more text than the limit of 10 MB"),
        ("a.md", of_size(100), "no text"),
        ("a.md", lambda path: path.write_bytes("Un café.".encode("cp1252")), "its line 1 is not"),
        ("a.html", lambda path: path.write_text("<div>" * 2000), "nested too deeply"),
    ],
)
def test_a_bad_document_is_refused_by_name(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(FactgapError, match=f"{name} .*{cause}"):
        Document(tmp_path / name, name).read()
