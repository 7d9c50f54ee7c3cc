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
    from factgap.analysis.terminal import print_table
    from factgap_core.storage import to_json

    if folder is not None:
        _on_study(folder, as_json)
    elif as_json:
        print(to_json(list(simulate()), indent=2))
    else:
        for table in simulation_tables(list(simulate())):
            print_table(table)


def _on_study(folder: Path, as_json: bool) -> None:
    from dataclasses import replace

    from factgap.analysis.graph.entities import Embeddings, embeddings_file, graphable_cells
    from factgap.analysis.graph.study import study_graph
    from factgap.analysis.graph.tables import study_tables
    from factgap.analysis.report import build_report, check_report_files
    from factgap.analysis.terminal import console, plain, print_table
    from factgap_core.storage import to_json

    check_report_files(folder)
    studies = []
    for cell, entities in graphable_cells(folder):
        file, model = embeddings_file(cell.workspace), cell.split.reference_model
        if not (file.exists() and Embeddings.read(file).cover(model, entities)):
            from factgap.splitting.embeddings import store_embeddings

            with cell.workspace.locked():
                store_embeddings(model, entities.names, file)
        studies.append(study_graph(cell, entities, Embeddings.read(file)))
        for table in [] if as_json else study_tables(studies[-1]):
            print_table(replace(table, title=f"{cell.name}: {table.title}"))
    if as_json:
        print(to_json(studies, indent=2))
    console(stderr=True).print(plain(f"Report: {build_report(folder).page}"), soft_wrap=True)
