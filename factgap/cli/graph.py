"""`factgap graph`."""

from pathlib import Path
from typing import Annotated

import typer


def graph(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A study's folder. Without one, simulate the theory.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as one JSON array.")] = False,
) -> None:
    """Test the paper's graph theory: on a simulated one-layer transformer, or on a study's model and answers."""
    from factgap.analysis.graph.tables import simulation_tables
    from factgap.analysis.graph.theorems import simulate
    from factgap.cli.printer import Result, end

    if folder is not None:
        _on_study(folder, as_json)
    else:
        simulated = list(simulate())
        end(Result(simulation_tables(simulated), simulated), as_json)


def _on_study(folder: Path, as_json: bool) -> None:
    from dataclasses import replace

    from factgap.analysis.blocks import Remark, Table
    from factgap.analysis.graph.entities import Embeddings, embeddings_file, graphable_cells
    from factgap.analysis.graph.study import study_graph
    from factgap.analysis.graph.tables import study_tables
    from factgap.analysis.report import build_report, check_report_files
    from factgap.cli.printer import Result, end
    from factgap_core import migrate

    migrate.folder(folder)
    check_report_files(folder)
    studies = []
    tables: list[Table] = []
    for cell, entities in graphable_cells(folder):
        file, model = embeddings_file(cell.workspace), cell.split.reference_model
        if not (file.exists() and Embeddings.read(file).cover(model, entities)):
            from factgap_core.engines.local.hidden_states import store_embeddings

            with cell.workspace.locked():
                store_embeddings(model, entities.names, file)
        studies.append(study_graph(cell, entities, Embeddings.read(file)))
        tables += [replace(table, title=f"{cell.name}: {table.title}") for table in study_tables(studies[-1])]
    end(Result([*tables, Remark(f"Report: {build_report(folder).page}", style="")], studies), as_json)
