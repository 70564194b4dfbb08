import sys

import typer

from ktransformers.cli.options import AsJson


def doctor(as_json: AsJson = False) -> None:
    """Check this machine, and name the cure of each fault."""
    from doctor.examine import examine
    from doctor.facts.machine import Machine
    from doctor.report import print_report

    raise typer.Exit(print_report(examine(Machine()), as_json, sys.stdout))
