"""Findings as text or JSON."""

import json
import os
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from typing import TextIO

from doctor.finding import Finding, plural

_COLOURS = {"ok": 32, "warn": 33, "fail": 31, "skip": 2}
_INDENT = " " * 25


def print_findings(findings: Sequence[Finding], stream: TextIO) -> None:
    coloured = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    width = max(40, min(shutil.get_terminal_size().columns, 120) - len(_INDENT))
    for finding in findings:
        status = f"{finding.status:<5}"
        if coloured:
            status = f"\x1b[{_COLOURS[finding.status]}m{status}\x1b[0m"
        lines = textwrap.wrap(finding.summary, width, break_long_words=False, break_on_hyphens=False)
        print(f"{status} {finding.id:<18} " + f"\n{_INDENT}".join(lines), file=stream)
        if finding.fix and finding.status != "skip":
            print(f"      fix: {finding.fix}", file=stream)  # unwrapped, so that a command can be pasted


def print_report(findings: Sequence[Finding], as_json: bool, stream: TextIO) -> int:
    """Returns the exit code."""
    failures, warnings = (sum(finding.status == status for finding in findings) for status in ("fail", "warn"))
    if as_json:
        print(json.dumps({"schema": 1, "checks": [asdict(finding) for finding in findings]}, indent=2), file=stream)
    else:
        print_findings(findings, stream)
        total = f"{plural(failures, 'failure')}, {plural(warnings, 'warning')}."
        print(f"\n{total if failures or warnings else 'No faults found.'}", file=stream)
    return 1 if failures else 0
