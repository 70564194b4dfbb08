// No anonymous namespace in a .cu file or its headers: nvcc names it after the file's path, and builds would differ.
#pragma once

#include <cuda_runtime.h>

#include <string>

#include "cuda/device.h"

namespace kt::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error("CUDA error " + std::to_string(status) + ": " + cudaGetErrorString(status));
}

// This copy of the runtime has its own idea of the current device. A stream is the driver's, and so is torch's too.
inline cudaStream_t enter(Queue queue) {
  check(cudaSetDevice(queue.device));
  return reinterpret_cast<cudaStream_t>(queue.stream);
}

template <class Work>
void launch(Queue queue, void (*kernel)(Work), dim3 blocks, dim3 threads, Work work) {
  constexpr unsigned kMostBlocks = 65535;
  expect(blocks.y <= kMostBlocks && blocks.z <= kMostBlocks, "too much work for one launch");
  if (blocks.x == 0 || blocks.y == 0 || blocks.z == 0) return;
  void* arguments[] = {&work};
  check(cudaLaunchKernel(kernel, blocks, threads, arguments, 0, enter(queue)));
}

}  // namespace kt::cuda
