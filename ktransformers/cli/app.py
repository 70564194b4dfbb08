from typing import Annotated

import typer

from ktransformers.cli import bench, ps, pull, rm, train
from ktransformers.cli.chat import command as chat
from ktransformers.cli.list import list as list_models
from ktransformers.cli.serve import command as serve

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (serve.serve, chat.chat, bench.bench, train.train, pull.pull, list_models, rm.rm, ps.ps):
    app.command()(command)


# Here only to be listed by --help: main() starts the doctor without typer, which may be what is broken.
@app.command()
def doctor() -> None:
    """Check this machine, or a model on it, and name the cure of each fault."""
    raise typer.BadParameter("Put `doctor` first: kt doctor")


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
