import os
import sys
from typing import Annotated

import typer

from ktransformers.cli import bench, chat, doctor, serve
from ktransformers.errors import KTransformersError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (serve.serve, chat.chat, bench.bench, doctor.doctor):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kt {version('ktransformers')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Serve large mixture-of-experts models on one workstation."""


def main() -> None:
    # numpy does no heavy work here, and its idle threads would spin on our cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    try:
        app(prog_name="kt")
    except KTransformersError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
