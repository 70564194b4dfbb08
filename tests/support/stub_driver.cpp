// Poses as NVIDIA's libnvidia-ml and libcuda. The macros come from staging.py.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Card {
  const char* name;
  int major, minor;
  long long memory, free;  // free is negative where NVML does not know it
};
// In CUDA's order. NVML lists them backwards, since the two orders differ on real machines.
static const Card cards[] = {CARDS};
static const int count = sizeof(cards) / sizeof(Card);
// NVML's handles count from 1, and a UUID starts with its card's handle.
static const Card& card(long handle) { return cards[count - handle]; }

extern "C" {
int nvmlInit_v2() { return NVML_CODE; }
int nvmlSystemGetDriverVersion(char* out, unsigned) { return strcpy(out, VERSION), 0; }
int nvmlSystemGetCudaDriverVersion(int* out) { return *out = CUDA, 0; }
int nvmlDeviceGetCount_v2(unsigned* out) { return *out = count, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long* out) { return *out = index + 1, 0; }
int nvmlDeviceGetName(long gpu, char* out, unsigned) { return strcpy(out, card(gpu).name), 0; }
int nvmlDeviceGetUUID(long gpu, char* out, unsigned size) {
  return snprintf(out, size, "GPU-%lxabc0000-0000-0000-0000-000000000000", gpu), 0;
}
int nvmlDeviceGetCudaComputeCapability(long gpu, int* major, int* minor) {
  return *major = card(gpu).major, *minor = card(gpu).minor, 0;
}

int cuInit(unsigned) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && (!*visible || *visible == '-' || !strcmp(visible, "MIG-absent")) ? 100 : CUDA_CODE;
}
int cuDriverGetVersion(int* out) { return *out = CUDA, 0; }
int cuDeviceGetCount(int* out) { return *out = count, 0; }
int cuDeviceGet(int* out, int index) { return *out = index, 0; }
int cuDeviceGetName(char* out, int, int gpu) { return strcpy(out, cards[gpu].name), 0; }
int cuDeviceGetAttribute(int* out, int attribute, int gpu) {
  return *out = attribute == 75 ? cards[gpu].major : cards[gpu].minor, 0;
}

#if TELLS_MEMORY
int nvmlDeviceGetMemoryInfo(long gpu, long long* out) {
  if (card(gpu).free < 0) return 3;  // not supported
  return out[0] = card(gpu).memory, out[1] = card(gpu).free, out[2] = out[0] - out[1], 0;
}
int cuDeviceTotalMem_v2(size_t* out, int gpu) { return *out = cards[gpu].memory, 0; }
int cuDeviceGetUuid_v2(unsigned char* out, int gpu) {
  return memset(out, 0, 16), out[0] = (count - gpu) << 4 | 0xa, out[1] = 0xbc, 0;
}
#endif
}
