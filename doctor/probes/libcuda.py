"""Starts CUDA as any program would, through the driver's own library."""

import ctypes
from ctypes import byref, c_int, create_string_buffer

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def probe() -> dict[str, object] | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    cuda, count, gpus = c_int(), c_int(), []
    driver.cuDriverGetVersion(byref(cuda))
    code = driver.cuInit(0) or driver.cuDeviceGetCount(byref(count))
    for index in range(count.value):
        gpu, major, minor, name = c_int(), c_int(), c_int(), create_string_buffer(96)
        driver.cuDeviceGet(byref(gpu), index)
        driver.cuDeviceGetName(name, len(name), gpu)
        driver.cuDeviceGetAttribute(byref(major), _CAPABILITY_MAJOR, gpu)
        driver.cuDeviceGetAttribute(byref(minor), _CAPABILITY_MINOR, gpu)
        gpus.append([name.value.decode(errors="replace"), major.value, minor.value, ""])
    return {"code": code, "cuda": cuda.value, "gpus": gpus}
