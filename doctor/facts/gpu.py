"""NVIDIA GPUs, their driver, and the architectures that torch was built for."""

from dataclasses import dataclass
from pathlib import Path

from doctor.facts.child import ProbeError, package_folders, run_probe
from doctor.facts.system import ROOT, read

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]


@dataclass(frozen=True)
class Driver:
    version: str | None = None
    cuda: tuple[int, int] | None = None  # the newest CUDA that it runs
    gpus: tuple[Gpu, ...] = ()
    cards_on_bus: int = 0
    error: str | None = None


@dataclass(frozen=True)
class Torch:
    version: str = ""
    cuda: str | None = None
    architectures: tuple[str, ...] = ()  # sm_86 is machine code, compute_86 is PTX
    error: str | None = None


def collect_driver(root: Path = ROOT) -> Driver:
    cards = sum(
        read(device / "vendor") == _NVIDIA_VENDOR and read(device / "class").startswith(_DISPLAY_CLASS)
        for device in root.glob("sys/bus/pci/devices/*")
    )
    try:
        found = run_probe("doctor.probes.driver")
    except ProbeError as error:
        return Driver(cards_on_bus=cards, error=str(error))
    if found is None:
        return Driver(cards_on_bus=cards)
    gpus = tuple(Gpu(name, (major, minor)) for name, (major, minor) in found["gpus"])
    return Driver(found["version"], (found["cuda"] // 1000, found["cuda"] % 1000 // 10), gpus, cards)


def collect_torch(driver: Driver) -> Torch | None:
    """None without torch, and without a GPU, where it is not worth the seconds that its import takes."""
    if not driver.gpus or not package_folders("torch"):
        return None
    try:
        found = run_probe("doctor.probes.torch_build", timeout=60)
    except ProbeError as error:
        return Torch(error=str(error))
    return Torch(found["version"], found["cuda"], tuple(found["architectures"]))
