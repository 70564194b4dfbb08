// Poses as NVIDIA's libnvidia-ml and libcuda, for COUNT GPUs of one kind. The macros come from staging.py.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern "C" {
int nvmlInit_v2() { return NVML_CODE; }
int nvmlSystemGetDriverVersion(char* out, unsigned) { return strcpy(out, VERSION), 0; }
int nvmlSystemGetCudaDriverVersion(int* out) { return *out = CUDA, 0; }
int nvmlDeviceGetCount_v2(unsigned* out) { return *out = COUNT, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long* out) { return *out = index + 1, 0; }
int nvmlDeviceGetName(long, char* out, unsigned) { return strcpy(out, NAME), 0; }
int nvmlDeviceGetUUID(long gpu, char* out, unsigned size) { return snprintf(out, size, "GPU-%ldabc-def", gpu), 0; }
int nvmlDeviceGetCudaComputeCapability(long, int* major, int* minor) { return *major = MAJOR, *minor = MINOR, 0; }

int cuInit(unsigned) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && (!*visible || *visible == '-') ? 100 : CUDA_CODE;
}
int cuDriverGetVersion(int* out) { return *out = CUDA, 0; }
int cuDeviceGetCount(int* out) { return *out = COUNT, 0; }
int cuDeviceGet(int* out, int index) { return *out = index, 0; }
int cuDeviceGetName(char* out, int, int) { return strcpy(out, NAME), 0; }
int cuDeviceGetAttribute(int* out, int attribute, int) { return *out = attribute == 75 ? MAJOR : MINOR, 0; }
}
