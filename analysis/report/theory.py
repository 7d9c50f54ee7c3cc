"""The report's part on the graph theory, once `factgap graph` has stored a study's embeddings."""

from collections.abc import Iterator

from factgap.analysis.blocks import Plot, Table
from factgap.analysis.cell import Cell
from factgap.analysis.graph.entities import Embeddings, Entities, embeddings_file
from factgap.analysis.graph.neighbourhood import neighbourhood_figure
from factgap.analysis.graph.study import study_graph
from factgap.analysis.graph.tables import study_tables
from factgap_core.errors import FactgapError
from factgap_core.progress import log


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
