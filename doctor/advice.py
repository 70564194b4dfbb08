"""Which wheel suits a machine, and the command that installs it."""

import shlex
from typing import NamedTuple

from doctor import cures, matrix
from doctor.cuda_releases import LOWEST_DRIVER, TorchBuild, has_code, torch_build_for
from doctor.cures import step, steps
from doctor.facts.gpu import Driver
from doctor.facts.host import Host
from doctor.facts.torch import Torch
from doctor.matrix import VARIANTS, Variant, code_names
from doctor.versions import Version, dotted, parse_version


class Choice(NamedTuple):
    variant: Variant | None  # None if only a source build will do
    reason: str
    torch: Version | None = None  # the release that the wheel is paired with
    new_torch: TorchBuild | None = None  # to install first

    def __str__(self) -> str:
        name = f"the {self.variant.local_version(self.torch)} wheel" if self.variant else "a source build"
        return f"{name}, since {self.reason}"


def runs_on(driver: Driver, cuda: Version | None, code: tuple[str, ...]) -> bool:
    """Whether a build has machine code for every GPU, and a runtime that the driver starts."""
    return bool(cuda and driver.cuda and cuda[0] <= driver.cuda[0]) and all(
        has_code(gpu.capability, code, ptx=False) for gpu in driver.gpus
    )


def choose_wheel(host: Host, driver: Driver, torch: Torch | None) -> Choice:
    cpu = VARIANTS["cpu"]
    if host.machine not in cpu.gcc or not host.glibc or host.glibc < matrix.GLIBC or not host.is_usual_cpython:
        machines = " or ".join(cpu.gcc)
        return Choice(None, f"the wheels need {machines}, glibc {dotted(matrix.GLIBC)} and CPython with a GIL")
    if not driver.gpus:
        return Choice(cpu, "no driver shows an NVIDIA GPU" if driver.has_hardware else "there is no NVIDIA GPU")
    with_cuda = {v.name: v for v in VARIANTS.values() if v.cuda and host.machine in v.gcc}
    if not with_cuda:
        machines = " and ".join(sorted({machine for v in VARIANTS.values() if v.cuda for machine in v.gcc}))
        return Choice(cpu, f"the CUDA wheels are for {machines}")
    fitting = {name: v for name, v in with_cuda.items() if runs_on(driver, v.cuda, code_names(v.architectures))}
    if not fitting:
        return Choice(cpu, _why_none_fits(list(with_cuda.values()), driver))

    release = parse_version(torch.version if torch else "")
    if torch and torch.hangs:
        return Choice(cpu, "torch does not answer, and may be sound")
    if torch and _works(torch, driver):
        # Ours carries its own runtime, so another CUDA than torch's will do if torch's has no wheel.
        ours = [variant for variant in fitting.values() if release in variant.torches]
        if not ours:
            return Choice(cpu, f"no CUDA wheel is paired with torch {dotted(release)}, which works and is left alone")
        best = max(ours, key=lambda v: (bool(v.cuda and torch.cuda and v.cuda <= torch.cuda), v.cuda))
        return Choice(best, f"it suits the driver, the GPU and torch {torch.version}", release)
    build = torch_build_for((gpu.capability for gpu in driver.gpus), driver.cuda, release)
    if build is None or build.tag not in fitting:
        return Choice(cpu, "no one build of torch runs on these GPUs")
    return Choice(fitting[build.tag], "it suits the driver and the GPU", build.torch, build)


def install_wheel(choice: Choice, host: Host, torch: Torch | None) -> str:
    if choice.variant is None:
        return cures.build_ours(host)
    version = f"{host.release}+{choice.variant.local_version(choice.torch)}"
    command = cures.install_from_index(host, version)
    if choice.new_torch:
        # Joined, or else a failure here would let the second command take a torch for another CUDA.
        command = f"{cures.torch_command(host, torch, choice.new_torch)} && {command}"
    build = None
    if host.index is None and version not in host.built_wheels:
        where = f"cd {shlex.quote(str(matrix.CLONE))} && " if matrix.CLONE else ""
        build = step(
            f"No index is published, so build the wheel first{'' if matrix.CLONE else ', in a clone of this project'}:",
            f"{where}python3 bootstrap.py nox -s wheels -- {choice.variant.name}",
        )
    what = f"torch's CUDA {dotted(choice.new_torch.cuda)} build and the wheel" if choice.new_torch else "it"
    return steps(build, step(f"Install {what}:", command))


def _works(torch: Torch, driver: Driver) -> bool:
    if torch.error or not torch.cuda or not driver.cuda or torch.cuda[0] > driver.cuda[0]:
        return False
    return all(
        has_code(gpu.capability, torch.architectures, ptx=False)
        or (torch.cuda <= driver.cuda and has_code(gpu.capability, torch.architectures, ptx=True))
        for gpu in driver.gpus
    )


def _why_none_fits(variants: list[Variant], driver: Driver) -> str:
    majors = [
        v.cuda[0]
        for v in variants
        if v.cuda and all(has_code(gpu.capability, code_names(v.architectures), ptx=False) for gpu in driver.gpus)
    ]
    if majors:
        return f"a CUDA wheel needs driver {LOWEST_DRIVER[min(majors)]} or newer"
    return "no CUDA wheel has code for " + ("this GPU" if len(driver.gpus) == 1 else "all of the visible GPUs")
