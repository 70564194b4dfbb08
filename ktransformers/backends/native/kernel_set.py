"""Chooses the kernel set."""

import functools
import logging
from typing import NamedTuple

from doctor.checks.cpu import check_features
from doctor.facts.child import ProbeError, run_probe
from doctor.facts.cpu import Cpu
from doctor.facts.extension import Extension, forced_kernel_set
from ktransformers.backends.native.extension import core
from ktransformers.errors import MachineError

# Kernels that have not yet run on real hardware prove themselves on the user's, in a child process that may crash.
# Each such set is listed with the processor feature that brings those kernels into use.
UNPROVEN = {"avx512": "avx512_bf16"}

_log = logging.getLogger(__name__)


class KernelChoice(NamedTuple):
    name: str
    reason: str


def choose_kernels(cpu: Cpu) -> KernelChoice:
    extension = Extension(kernel_sets=core.kernel_sets(), forced_set=forced_kernel_set())
    if (finding := check_features(cpu, extension)).status == "fail":
        raise MachineError(f"{finding.summary} {finding.fix}")
    if extension.forced_set:
        return KernelChoice(extension.forced_set, "forced by KT_ISA")
    *slower, best = extension.runnable_sets
    if UNPROVEN.get(best) in core.cpu_features() and (fault := _self_test(best)):
        _log.warning(
            "The %s kernels failed their self-test (%s), so %s runs. Please report this.", best, fault, slower[-1]
        )
        return KernelChoice(slower[-1], f"{best} failed its self-test")
    faster = [(name, missing) for name, missing in extension.kernel_sets.items() if missing]
    return KernelChoice(best, f"{faster[0][0]} needs {faster[0][1][0]}" if faster else "the fastest in this build")


@functools.cache
def _self_test(kernels: str) -> str | None:
    try:
        format = run_probe("ktransformers.backends.native.selftest", kernels, timeout=60)
    except ProbeError as error:
        return str(error)
    return f"wrong results with {format} weights" if format else None
