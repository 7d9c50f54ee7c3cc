"""From a workspace, or a grid of them, to the report's files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from factgap.analysis import cautions
from factgap.analysis.blocks import Plot, Section, Table
from factgap.analysis.cell import Cell
from factgap.analysis.claims import judge
from factgap.analysis.drawing import styled
from factgap.analysis.formats import csv_text
from factgap.analysis.gaps import Gap, measure_gaps, unpaired_figures
from factgap.analysis.graph.entities import Embeddings, Entities, embeddings_file
from factgap.analysis.graph.study import study_graph
from factgap.analysis.graph.tables import neighbourhood_figure, study_tables
from factgap.analysis.report import answer, breakdowns, figures, findings, forgetting, page, reproduce
from factgap.analysis.report.document import Report, report_json, task_versions
from factgap.analysis.report.paper_tables import paper_tables
from factgap.analysis.report.questions import find_disagreements
from factgap.analysis.verdicts import Claim, what_it_would_take
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.storage import write_text
from factgap_core.storage.ownership import Owned
from factgap_core.workspace import Workspace

FILES = "report-files"

Blocks = Callable[[Cell], Iterable[Table | Plot]]


def check_report_files(folder: Path) -> None:
    """Raise `FactgapError` if a report in this folder would replace a file of the user's. It writes nothing."""
    Owned(folder).check(folder / "report.html", folder / "report.json", folder / FILES)


def build_report(folder: Path) -> Report:
    """Write `report.json`, `report.html` and `report-files/` into a study's folder, from whatever has been scored."""
    from factgap.analysis.tidy import write_tidy_tables  # which brings pyarrow

    workspaces = Workspace.within(folder) or [Workspace.open(folder)]
    check_report_files(folder)
    begun = [w for w in workspaces if w.design_file.exists() and w.split_file.exists()]
    cells = [Cell.read(workspace) for workspace in begun or workspaces]  # with none begun, reading says what is missing
    unbegun = [f"{w.root.relative_to(folder)} has not been split yet." for w in workspaces if w not in begun]
    tables = {cell.name: list(answer.gap_tables(cell)) for cell in cells}
    others = {cell.name: list(forgetting.other_task_tables(cell)) for cell in cells}
    general = {cell.name: list(cautions.about_study(cell)) for cell in cells}
    of_tables = {name: [one for table in (*tables[name], *others[name]) for one in table.cautions] for name in general}
    report = Report(
        summary=[answer.sentence(cell) for cell in cells],
        gaps=[gap for cell in cells for gap in measure_gaps(cell)],
        claims=judge(cells),
        cautions=cautions.attributed(general),
        doubts=cautions.attributed({name: general[name] + of_tables[name] for name in general}),
        holes=[*unbegun, *(hole for cell in cells for hole in reproduce.holes(cell))],
        tables=list(chain(*tables.values(), *others.values())),
        page=folder / "report.html",
        versions=[version for cell in cells for version in task_versions(cell)],
        unpaired=[figure for cell in cells for figure in unpaired_figures(cell)],
    )
    owned = Owned(folder)
    with styled(), owned.replacing(folder / FILES) as files:
        sections = page.with_file_names(
            _sections(cells, report.claims, lambda cell: tables[cell.name], lambda cell: others[cell.name])
        )
        page.write_files(sections, files)
        write_tidy_tables(cells, files)
        write_text(files / "gaps.csv", csv_text([list(Gap.model_fields), *([*dict(g).values()] for g in report.gaps)]))
        html = page.render_page(
            "report.html",
            title=f"The factuality gap of {cells[0].name}" if len(cells) == 1 else "The factuality gap",
            report=report,
            under_prompts=answer.under_prompts(cells[0]) if len(cells) == 1 else "",
            how_sure=answer.how_sure(cells[0]) if len(cells) == 1 else "",
            next_steps=cautions.attributed({cell.name: list(answer.next_steps(cell)) for cell in cells}),
            what_it_would_take=what_it_would_take,
            sections=sections,
            files=FILES,
            disagreements=find_disagreements(cells),
            recipes=[reproduce.recipe(cell, folder) for cell in cells],
        )
    owned.write_text(report.page, html)
    owned.write_json(folder / "report.json", report_json(report))
    return report


def _sections(
    cells: Sequence[Cell], claims: Sequence[Claim], gap_tables: Blocks, other_tables: Blocks
) -> list[Section]:
    def each(*makers: Blocks) -> list[Table | Plot]:
        return [_in_grid(block, cell, cells) for cell in cells for make in makers for block in make(cell)]

    sections = [
        Section(
            "gap",
            "The gap",
            "The same model is fine-tuned on each arm of facts, then asked questions that no arm holds. The gap is the "
            "first arm's score minus the second's.",
            each(figures.prompt_figures, gap_tables),
        ),
        Section(
            "forgetting",
            "Other tasks",
            "The harness's own tasks show what tuning cost elsewhere. They decide none of the paper's claims.",
            each(other_tables),
        ),
        Section(
            "verdicts",
            "Verdicts",
            findings.verdicts_lead(claims),
            list(findings.evidence_table(claims, several_cells=len(cells) > 1)),
        ),
        Section("paper", "In the paper's layout", "", list(paper_tables(cells))),
        Section("changes", "How the gap changes", "", each(findings.change_tables, figures.distance_figure)),
        Section("certainty", "How sure it is", "", each(findings.seed_tables, findings.sample_size_table)),
        Section("training", "Training", "", each(figures.training_figure)),
        Section("breakdown", "Where the gap lies", "", each(breakdowns.subset_tables, breakdowns.outcome_tables)),
        Section("arms", "How else the arms differ", "", each(breakdowns.arm_table)),
        Section(
            "selection",
            "What prompts would hide",
            "Each arm is a way of selecting data. An evaluation that used only prompts would miss the differences "
            "marked as hidden (section 6.2).",
            each(findings.selection_tables),
        ),
        Section(
            "graph",
            "The graph theory",
            "The paper explains the gap by a graph whose nodes are entities. Here similar entities are neighbours by "
            "the untuned model's own embeddings, and each answer is an edge. Edges are those of the first seed.",
            each(graph_blocks),
        ),
    ]
    return [section for section in sections if section.blocks or section.name == "verdicts"]


def _in_grid(block: Table | Plot, cell: Cell, cells: Sequence[Cell]) -> Table | Plot:
    """In a grid each block names its cell, and only the first cell's are open."""
    if len(cells) == 1:
        return block
    return replace(
        block,
        name=f"{cell.workspace.root.parent.name}-{cell.workspace.root.name}-{block.name}",
        title=block.title if block.title.startswith(cell.name) else f"{cell.name}: {block.title}",
        folded=block.folded or cell is not cells[0],
    )


def graph_blocks(cell: Cell) -> Iterator[Table | Plot]:
    """Only the embeddings are stored, so these never lag behind the scores."""
    file = embeddings_file(cell.workspace)
    if not file.exists():
        return
    try:
        entities, embeddings = Entities.of(cell), Embeddings.read(file)
    except FactgapError as error:  # the rest of the report is still worth having
        log.warning("The graph is left out of the report. %s %s", error.cause, error.remedy)
        return
    if not embeddings.cover(cell.split.reference_model, entities):
        log.warning("The graph is left out of the report: %s is stale. Run `factgap graph` again.", file)
        return
    yield from study_tables(study_graph(cell, entities, embeddings))
    yield from neighbourhood_figure(cell, entities, embeddings)
