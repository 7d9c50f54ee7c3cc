"""Options that several commands share."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from factgap_core.errors import FactgapError
from factgap_core.urls import is_url

if TYPE_CHECKING:
    from factgap_core.protocol import Endpoint

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a study setting, as in --set sizes.test=100. May repeat."),
]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", help="Run N copies of the model on Ray. By default, one for each of several GPUs."),
]
RayAddress = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Run the copies on this Ray cluster.")]
ReportAsJson = Annotated[bool, typer.Option("--json", help="Print report.json instead of the tables.")]
Judge = Annotated[str | None, typer.Option(help="A local entailment model, or a model's name at --judge-url.")]
JudgeUrl = Annotated[str | None, typer.Option(help="An OpenAI-compatible server that judges.")]


def model_of(role: str, name: str | None, url: str | None, server: dict[str, Any]) -> "Endpoint | str | None":
    """From a pair of flags such as --judge and --judge-url. `server` has any other settings of an `Endpoint`."""
    from pydantic import ValidationError

    from factgap_core.protocol import Endpoint

    if url is None:
        return name
    if name is None:
        raise FactgapError(f"--{role}-url names a server, but no model.", f"Add --{role} with the model's name there.")
    try:
        return Endpoint(url=url, model=name, **server)
    except ValidationError as error:
        raise FactgapError(f"--{role}-url cannot be used: {error.errors()[0]['msg']}.", "Correct it.") from None


def judge_of(name: str | None, url: str | None) -> "Endpoint | str | None":
    if name and is_url(name):
        raise FactgapError("--judge takes a model's name.", "Give the server as --judge-url, and its model as --judge.")
    return model_of("judge", name, url, {})
