import re

from doctor.facts.gpu import Driver, Gpu, Torch
from doctor.finding import Finding, plural


def check_use(driver: Driver) -> Finding:
    id = "gpu.use"
    if driver.error:
        mismatch = "mismatch" in driver.error.lower()
        return Finding(
            id,
            "warn",
            f"The NVIDIA driver does not answer ({driver.error}), so no program can use the GPU.",
            "Reboot: the driver was upgraded while it ran."
            if mismatch
            else "Run `nvidia-smi`, and mend what it reports.",
        )
    if driver.gpus:
        return Finding(
            id,
            "warn",
            f"{', '.join(gpu.name for gpu in driver.gpus)} will go unused: this release computes on the CPU only.",
            "To serve without this warning, pass --device cpu.",
        )
    if driver.cards_on_bus:
        return Finding(
            id,
            "warn",
            f"No driver shows the {plural(driver.cards_on_bus, 'NVIDIA card')} here, so no program can use a GPU.",
            "Install NVIDIA's driver. In a container, add this to `docker run`: --gpus all",
        )
    return Finding(id, "skip", "No NVIDIA GPU.")


def check_architecture(driver: Driver, torch: Torch | None) -> Finding:
    """Serving never imports torch, so a torch that cannot use the GPU is a warning and no failure."""
    id = "gpu.architecture"
    if not driver.gpus:
        return Finding(id, "skip", "No NVIDIA GPU.")
    if torch is None:
        return Finding(id, "ok", f"{_listed(driver.gpus)}. torch is not installed.")
    reinstall = f"pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/{_build_for(driver)}"
    if torch.error:
        return Finding(id, "warn", f"torch does not import: {torch.error}", reinstall)
    if not torch.cuda:
        return Finding(
            id, "warn", f"torch {torch.version} is a CPU build: it cannot use {_listed(driver.gpus)}.", reinstall
        )
    toolkit = tuple(int(part) for part in torch.cuda.split(".")[:2])
    ptx_runs = driver.cuda is not None and driver.cuda >= toolkit  # PTX needs a driver as new as its toolkit
    if unserved := tuple(gpu for gpu in driver.gpus if not _has_code(gpu, torch.architectures, ptx_runs)):
        return Finding(
            id,
            "warn",
            f"torch {torch.version} has no code for {_listed(unserved)}, only {' '.join(torch.architectures)}. "
            "A newer system toolkit would not change that.",
            reinstall,
        )
    return Finding(id, "ok", f"torch {torch.version} has code for {_listed(driver.gpus)}.")


def _has_code(gpu: Gpu, architectures: tuple[str, ...], ptx_runs: bool) -> bool:
    for kind, major, minor, suffix in re.findall(r"(sm|compute)_(\d+)(\d)([a-z]?)", " ".join(architectures)):
        built = int(major), int(minor)
        # Machine code runs on later minor versions, and PTX on anything later. The suffix "a" means one GPU only.
        reaches = built == gpu.capability if suffix == "a" else built <= gpu.capability
        if reaches and (built[0] == gpu.capability[0] if kind == "sm" else ptx_runs):
            return True
    return False


def _build_for(driver: Driver) -> str:
    """CUDA 13 dropped GPUs below 7.5, and 12.6 predates those from 10.0 on."""
    capabilities = [gpu.capability for gpu in driver.gpus]
    if min(capabilities) < (7, 5):
        return "cu126"
    if driver.cuda and driver.cuda >= (13, 0):
        return "cu130"
    return "cu128" if max(capabilities) >= (10, 0) else "cu126"


def _listed(gpus: tuple[Gpu, ...]) -> str:
    names = (f"{gpu.name} (compute capability {gpu.capability[0]}.{gpu.capability[1]})" for gpu in gpus)
    return ", ".join(dict.fromkeys(names))
