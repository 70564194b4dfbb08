from doctor.facts.cuda_runtime import RuntimeNeed
from doctor.facts.extension import Extension
from doctor.facts.gpu import Driver
from doctor.finding import Finding, Status

# Never by name: the package of that name on the public index is another project.
_REBUILD = "In a clone of this project, run: pip install --force-reinstall ."


def check_extension(extension: Extension) -> Finding:
    if extension.error:
        summary = f"The compiled extension does not load, so no model can run: {extension.error}"
        return Finding("library.extension", "fail", summary, _REBUILD)
    return Finding("library.extension", "ok", f"The extension loads. It was built by {extension.compiler}.")


def check_cudart(needs: list[RuntimeNeed] | None, driver: Driver) -> Finding:
    id = "library.cudart"
    if needs is None:
        return Finding(id, "skip", "There is no ldd to ask the loader with.")
    for need in needs:
        # Serving needs our binaries and not torch's.
        status: Status = "fail" if need.package == "ktransformers" else "warn"
        if need.path is None:
            cure = (
                _REBUILD
                if need.package == "ktransformers"
                else "Reinstall torch, which brings its own CUDA runtime: pip install --force-reinstall torch"
            )
            summary = f"{need.package} needs {need.library}, which the loader cannot find, so it will not import."
            return Finding(id, status, summary, cure)
        if driver.cuda and need.major > driver.cuda[0]:
            return Finding(
                id,
                status,
                f"{need.package} needs CUDA {need.major}, but driver {driver.version} runs "
                f"CUDA {driver.cuda[0]} at most, so it cannot use the GPU.",
                f"Install a CUDA {driver.cuda[0]} build of {need.package}, or upgrade the driver.",
            )
    found = " ".join(f"{need.package} finds {need.library} at {need.path}." for need in needs)
    return Finding(id, "ok", found or "Neither ktransformers nor torch needs a libcudart here.")
