"""The flags that name a model, for every command that takes one.

They are defined here because `training.finetune` takes them too, and no stage may import the commands.
"""

from typing import Annotated

import typer

from factgap_core.errors import FactgapError

MODEL_HELP = "A Hugging Face name, NAME@REVISION, or the folder of a model or a LoRA adapter."

Model = Annotated[str, typer.Option("--model", help=MODEL_HELP)]
Revision = Annotated[str | None, typer.Option("--revision", help="The model's branch, tag or commit on the Hub.")]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let models run the Python code that comes with them.")
]


def refuse_revision_on_a_server(revision: str | None, server: str | None) -> None:
    if server and revision:
        raise FactgapError("A server answers with the revision that it has loaded.", "Leave out --revision.")
