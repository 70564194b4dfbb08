"""Which libcudart each installed binary needs, and which one the loader finds for it."""

import re
import shutil
from dataclasses import dataclass

from doctor.facts.child import ProbeError, package_folders, run_command

# libc10_cuda is the smallest of torch's libraries that needs the CUDA runtime.
_BINARIES = {"ktransformers": "*.so", "torch": "lib/libc10_cuda.so"}
_RESOLVED = re.compile(r"^\s*(libcudart\S*?\.so\.(\d+)\S*) => (?:not found|(.+) \(0x)", re.MULTILINE)


@dataclass(frozen=True)
class RuntimeNeed:
    package: str
    library: str
    major: int
    path: str | None


def collect_runtime_needs() -> list[RuntimeNeed] | None:
    """None where there is no `ldd` to ask the loader with."""
    if not (ldd := shutil.which("ldd")):
        return None
    needs = []
    for package, pattern in _BINARIES.items():
        for binary in (binary for folder in package_folders(package) for binary in sorted(folder.glob(pattern))):
            try:
                listing = run_command([ldd, str(binary)])
            except ProbeError:
                continue  # not a library at all, which the attempt to load it reports better
            needs += [
                RuntimeNeed(package, name, int(major), path or None) for name, major, path in _RESOLVED.findall(listing)
            ]
    return list(dict.fromkeys(needs))
