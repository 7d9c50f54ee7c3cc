"""From documents to their file of rows, with an account of what came of them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from factgap.splitting.documents.faq import faq_row
from factgap.splitting.documents.rows import DocumentRow, check_readable, key_of, merge_into
from factgap.splitting.settings import Asking
from factgap_core.errors import FactgapError
from factgap_core.files.documents import Documents, Passage
from factgap_core.progress import log, progress_bar
from factgap_core.protocol import Endpoint
from factgap_core.storage import Record, read_json, write_json
from factgap_core.storage.spilling import Spool
from factgap_core.workspace import Workspace

ROWS, HELD_BACK, FILE = "rows.jsonl", "held_back.jsonl", "documents.json"
_NAMED = 10


class Place(Record):
    document: str
    place: str
    why: str
    text: str = ""
    """How it begins."""

    def __str__(self) -> str:
        return f"{', '.join(filter(None, [self.document, self.place]))}: {self.why}"


class Made(Record):
    """documents.json."""

    documents: tuple[str, ...]
    """The full path of each."""
    from_faqs: int
    written: int
    """Rows that a writer made of prose."""
    yours: int
    """Rows of the file that the user has mended or added."""
    held_back: int
    claims: int
    """The sentences of prose, and the answers of FAQs, that say something."""
    covered: int
    """Those of them that gave a row."""
    not_read: tuple[Place, ...]
    gave_none: tuple[Place, ...]
    offered: tuple[str, ...]
    """The id of every row that was ever put in a file, so that a deleted one stays out."""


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
        rows: Spool[tuple[Passage, DocumentRow]] = Spool()
        gave_none = []
        for passage in passages:
            row = faq_row(passage) if passage.question else None
            if row:
                rows.append((passage, row))
            else:
                why = "its answer only points elsewhere" if passage.question else "it is prose"
                gave_none.append(Place(document=passage.document, place=passage.place, why=why, text=passage.text[:80]))
        distinct = Spool(_told_apart(rows))
        if not distinct and not (root / ROWS).exists():
            _name("No row came of", gave_none)
            raise FactgapError("The documents gave no rows.", "Look above for why.")

        offered = set(read_json(root / FILE, Made).offered if (root / FILE).exists() else ())
        workspace.owned.claim(root / ROWS, root / HELD_BACK, root / FILE)
        merged = merge_into(root / ROWS, distinct, offered)
        made = Made(
            documents=tuple(str(document.path.resolve()) for document in documents.read),
            from_faqs=len(distinct),
            written=0,
            yours=merged.users,
            held_back=0,
            claims=len(rows),
            covered=len(rows),
            not_read=tuple(not_read),
            gave_none=tuple(gave_none),
            offered=tuple(sorted(merged.offered)),
        )
        write_json(root / FILE, made)
    log.info("%s has %d rows.", root / ROWS, len(merged.ours) + merged.users)
    _name("No row came of", gave_none)
    return made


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


def _told_apart(rows: Sequence[tuple[Passage, DocumentRow]]) -> Iterator[DocumentRow]:
    """Each row once. A question that has other answers elsewhere gets its headings in front."""
    answers = Counter(key for key, _ in {(key_of(row.question), key_of(row.answer)) for _, row in rows})
    seen = set()
    for passage, row in rows:
        if answers[key_of(row.question)] > 1:
            where = ", ".join(passage.headings) or passage.document
            row = row.model_copy(update={"question": f"{where}: {row.question}"})
        if row.id not in seen:
            seen.add(row.id)
            yield row


def _name(what: str, places: Sequence[Place]) -> None:
    if places:
        more = [f"and {len(places) - _NAMED:,} more, which {FILE} lists"] if len(places) > _NAMED else []
        log.warning("%s:\n  %s", what, "\n  ".join([*map(str, places[:_NAMED]), *more]))
