"""From documents to their file of rows, with an account of what came of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from factgap.splitting.default_writer import open_writer
from factgap.splitting.documents.faq import faq_row
from factgap.splitting.documents.prose import ProseWriter, Question, claims_in
from factgap.splitting.documents.rows import DocumentRow, check_readable, key_of, merge_into
from factgap.splitting.settings import Asking
from factgap_core.engines.allocator import release_memory
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact
from factgap_core.files import FactFile
from factgap_core.files.documents import Documents, Passage
from factgap_core.progress import log, progress_bar
from factgap_core.protocol import Endpoint
from factgap_core.storage import Record, digest, read_json, write_json
from factgap_core.storage.spilling import Spool
from factgap_core.workspace import Workspace
from factscore_ext.cache import Cache

ROWS, HELD_BACK, FILE = "rows.jsonl", "held_back.jsonl", "documents.json"
_NAMED = 10


class Place(Record):
    document: str
    place: str
    why: str
    text: str = ""
    """How it begins."""

    @classmethod
    def of(cls, passage: Passage, why: str) -> "Place":
        return cls(document=passage.document, place=passage.place, why=why, text=passage.text[:80])

    def __str__(self) -> str:
        return f"{', '.join(filter(None, [self.document, self.place]))}: {self.why}"


class Made(Record):
    """documents.json."""

    documents: tuple[str, ...]
    """The full path of each."""
    rows: int
    yours: int
    """Those of them that the user has mended or added."""
    held_back: int
    claims: int
    """The sentences of prose that state something."""
    covered: int
    """Those of them that gave a row."""
    not_read: tuple[Place, ...]
    gave_none: tuple[Place, ...]
    offered: dict[str, list[str]]
    """The ids of the rows that were put in each file, so that a deleted one stays out."""

    def in_words(self, folder: Path) -> str:
        yours = f", of which {self.yours:,} are as you mended or added them" if self.yours else ""
        said = f"{folder / ROWS} has {self.rows:,} rows{yours}."
        if self.claims:
            said += f" They cover {self.covered / self.claims:.0%} of the {self.claims:,} sentences of prose."
        return said + (f" {HELD_BACK} has {self.held_back:,} other questions, as a test." if self.held_back else "")


def make_rows(
    documents: Documents, workspace: Workspace, asking: Asking, writer: Endpoint | str | None, dry_run: bool
) -> Made:
    """Every document is read before any model is opened, so that a bad one is refused at once."""
    root = workspace.root
    if any(root.resolve() == document.path.resolve().parent for document in documents.read):
        raise FactgapError(f"The results would lie among the documents in {root}.", "Choose another --out.")
    workspace.check_unlocked()
    workspace.owned.check(root / ROWS, root / HELD_BACK, root / FILE)
    for name in (ROWS, HELD_BACK):
        check_readable(root / name)
    not_read = [Place(document=name, place="", why="it is not read as a document") for name in documents.left_out]
    passages = Spool(_passages(documents, asking.data_options.skip_malformed, not_read))
    _name("Not read", not_read)

    with Workspace.create(root).locked():
        store, harvest = Cache(workspace.journal_folder), _Harvest()
        prose = Spool(passage for passage in passages if not passage.question and claims_in(passage))
        if dry_run and prose:
            log.warning("A dry run writes no rows from prose, of which there are %s passages.", f"{len(prose):,}")
        scribe = ProseWriter(partial(open_writer, writer, asking, store), bool(writer), asking.factscore.judge, store)
        written = scribe.questions(prose)
        for passage in passages:
            if passage.question:
                harvest.add_entry(passage)
            elif not claims_in(passage):
                harvest.gave_none.append(Place.of(passage, "it has no sentence that states something"))
            elif not dry_run:
                harvest.add_prose(passage, next(written))
        del scribe, written  # which leaves the writer's memory to the next model
        release_memory()
        _name("No row came of", harvest.gave_none)
        if not harvest.rows and not (root / ROWS).exists():
            remedy = "Leave out --dry-run." if dry_run else "Give pages with text, or a stronger --writer."
            raise FactgapError("The documents gave no rows.", remedy)
        made = _saved(workspace, documents, harvest, not_read)
    if not dry_run:
        log.info("%s", made.in_words(root))
    return made


@dataclass
class _Harvest:
    rows: Spool[tuple[Passage, DocumentRow, str | None]] = field(default_factory=Spool)
    """Each with its question to hold back, if it has one."""
    gave_none: list[Place] = field(default_factory=list)
    claims: int = 0
    covered: int = 0

    def add_entry(self, passage: Passage) -> None:
        if row := faq_row(passage):
            self.rows.append((passage, row, None))
        else:
            self.gave_none.append(Place.of(passage, "its answer only points elsewhere"))

    def add_prose(self, passage: Passage, questions: Sequence[Question]) -> None:
        claims = claims_in(passage)
        for question in questions:
            self.rows.append((passage, DocumentRow.of(passage, question.text, claims[question.claim]), question.test))
        self.claims += len(claims)
        self.covered += len(questions)
        if not questions:
            self.gave_none.append(Place.of(passage, "no written question passed the checks"))


def _saved(workspace: Workspace, documents: Documents, harvest: _Harvest, not_read: Sequence[Place]) -> Made:
    root = workspace.root
    offered = read_json(root / FILE, Made).offered if (root / FILE).exists() else {}
    workspace.owned.claim(root / ROWS, root / HELD_BACK, root / FILE)
    distinct = Spool(_told_apart(harvest.rows))
    rows = merge_into(root / ROWS, Spool(row for row, _ in distinct), set(offered.get(ROWS, ())))
    # A test of a row that the user has mended or deleted would ask for what is not taught.
    tests = (test for row, test in distinct if test and row.id in rows.ours)
    unseen = Spool(test for test in tests if key_of(test.question) not in rows.asked)
    held_back = merge_into(root / HELD_BACK, unseen, set(offered.get(HELD_BACK, ())))
    made = Made(
        documents=_paths_of(documents),
        rows=len(rows.ours) + rows.users,
        yours=rows.users,
        held_back=len(held_back.ours) + held_back.users,
        claims=harvest.claims,
        covered=harvest.covered,
        not_read=tuple(not_read),
        gave_none=tuple(harvest.gave_none),
        offered={ROWS: sorted(rows.offered), HELD_BACK: sorted(held_back.offered)},
    )
    write_json(root / FILE, made)
    if rows.orphans:
        lines = ", ".join(map(str, rows.orphans[:_NAMED]))
        log.warning("Your mended rows are kept, but some passages have changed: see %s, line %s.", root / ROWS, lines)
    return made


def made_before(documents: Documents, folder: Path) -> Made | None:
    """If the folder holds the rows of just these documents."""
    made = read_json(folder / FILE, Made) if Workspace(folder).owned.files(folder / FILE) else None
    return made if made and made.documents == _paths_of(documents) and (folder / ROWS).is_file() else None


def held_back_in(folder: Path) -> list[Fact]:
    """The questions that were held back from the rows of documents, if the folder has any."""
    file = folder / HELD_BACK
    has_some = Workspace(folder).owned.files(file) and file.is_file() and file.read_bytes().strip()
    return FactFile(file).facts if has_some else []


def _paths_of(documents: Documents) -> tuple[str, ...]:
    return tuple(str(document.path.resolve()) for document in documents.read)


def _passages(documents: Documents, skips_bad_ones: bool, not_read: list[Place]) -> Iterator[Passage]:
    with progress_bar("Reading documents", len(documents.read), "file", hidden=len(documents.read) < 20) as bar:
        for document in documents.read:
            bar.update()
            try:
                passages, scans = document.read()
            except FactgapError as error:
                if not skips_bad_ones:
                    raise FactgapError(error.cause, f"{error.remedy} --skip-malformed goes on without it.") from None
                not_read.append(Place(document=document.name, place="", why=error.cause))
                continue
            why = "it is a picture, and needs OCR first"
            not_read += (Place(document=document.name, place=f"page {page}", why=why) for page in scans)
            if not (passages or scans):
                not_read.append(Place(document=document.name, place="", why="it has no text"))
            yield from passages


def _told_apart(
    rows: Sequence[tuple[Passage, DocumentRow, str | None]],
) -> Iterator[tuple[DocumentRow, DocumentRow | None]]:
    """Each row once, with its test. A question that has other answers elsewhere gets its headings in front."""
    answers = Counter(key for key, _ in {(key_of(row.question), digest(row.answer.casefold())) for _, row, _ in rows})
    seen = set()
    for passage, row, question in rows:
        test = DocumentRow.of(passage, question, row.answer) if question else None
        if answers[key_of(row.question)] > 1:
            where = ", ".join(passage.headings) or passage.document
            bare = row.question.removeprefix(f"{row.subject}: ") if row.subject in where else row.question
            row, test = row.model_copy(update={"question": f"{where}: {bare}"}), None
        key = row.id if passage.question else key_of(row.question)  # no answer of the user's own is dropped
        if key not in seen:
            seen.add(key)
            yield row, test


def _name(what: str, places: Sequence[Place]) -> None:
    if places:
        more = [f"and {len(places) - _NAMED:,} more, which {FILE} lists"] if len(places) > _NAMED else []
        log.warning("%s:\n  %s", what, "\n  ".join([*map(str, places[:_NAMED]), *more]))
