"""The doctor's checks, ahead of a long command."""

import sys
from collections.abc import Sequence

from doctor.facts.machine import Machine
from doctor.gates import faults_in
from doctor.report import Page
from ktransformers.errors import MachineError


def check_machine(machine: Machine, checks: Sequence[str], purpose: str) -> None:
    faults = Page(sys.stderr).findings(faults_in(checks, machine).items())
    if any(fault.status == "fail" for fault in faults):
        raise MachineError(f"This machine cannot {purpose} until that is mended. --skip-doctor tries anyway.")
    if not faults:
        print(f"doctor   no faults in {len(checks)} checks", file=sys.stderr, flush=True)
