import ctypes
import importlib
import sys


def probe() -> dict[str, object] | None:
    """What NVIDIA's management library reports, or None if there is no such library."""
    if sys.platform == "linux":
        try:
            ctypes.CDLL("libnvidia-ml.so.1")  # quicker than importing the bindings to learn the same
        except OSError:
            return None
    nvml = importlib.import_module("pynvml")
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        if error.value in (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return None
        raise
    handles = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    return {
        "version": nvml.nvmlSystemGetDriverVersion(),
        "cuda": nvml.nvmlSystemGetCudaDriverVersion(),
        "gpus": [[nvml.nvmlDeviceGetName(gpu), nvml.nvmlDeviceGetCudaComputeCapability(gpu)] for gpu in handles],
    }
