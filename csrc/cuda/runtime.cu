#include "cuda/launch.cuh"

namespace kt::cuda {

int runtime_version() {
  int version = 0;
  check(cudaRuntimeGetVersion(&version));
  return version;
}

void call_in_order(Queue queue, void (*function)(void*), void* argument) {
  check(cudaLaunchHostFunc(enter(queue), function, argument));
}

}  // namespace kt::cuda
