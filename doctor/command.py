"""The command line of `kt doctor` and `python -m doctor`."""

import argparse
import os
import sys
from collections.abc import Sequence
from itertools import chain

from doctor.examine import BUILD, DEEP, USUAL, examine
from doctor.facts.machine import Machine
from doctor.report import print_report

DESCRIPTION = "Check this machine, and name the cure of each fault."


def main(arguments: Sequence[str], program: str) -> int:
    """Returns the exit code."""
    parser = argparse.ArgumentParser(prog=program, description=DESCRIPTION, allow_abbrev=False)
    parser.add_argument("--build", action="store_true", help="Also check the compilers, with real compiles.")
    parser.add_argument("--deep", action="store_true", help="Also run each kernel set, and time the memory.")
    parser.add_argument("--explain", metavar="FILE|-", help="Name the causes of the errors in a log; - reads stdin.")
    parser.add_argument("--json", action="store_true", help="Print JSON, without secrets or user names.")
    options = parser.parse_args(arguments)
    if options.explain is not None and (options.build or options.deep):
        parser.error("--explain chooses its own checks. Leave out --build and --deep.")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path or a log may hold what the terminal cannot

    machine = Machine()
    try:
        if options.explain is not None:
            from doctor.explain.command import explain_file

            return explain_file(options.explain, machine, options.json)
        findings = chain(
            examine(machine, USUAL | BUILD if options.build else USUAL),
            # One at a time, so that the memory is timed on a quiet machine.
            *(examine(machine, {id: check}) for id, check in DEEP.items() if options.deep),
        )
        return print_report(findings, options.json, sys.stdout)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 1
