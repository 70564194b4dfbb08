#include <cuda_runtime.h>

#include <climits>
#include <stdexcept>
#include <string>

#include "cuda/device.h"
#include "cuda/q8_0_product.cuh"

// No anonymous namespace in a .cu file: nvcc names it after the file's path, and builds would differ.
namespace kt::cuda {

static void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error("CUDA error " + std::to_string(status) + ": " + cudaGetErrorString(status));
  }
}

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(size_t count) : bytes_(count * sizeof(T)) { check(cudaMalloc(&data_, bytes_)); }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { cudaFree(data_); }

  T* data() const { return data_; }
  void copy_from(const void* host) { check(cudaMemcpy(data_, host, bytes_, cudaMemcpyHostToDevice)); }
  void copy_to(void* host) const { check(cudaMemcpy(host, data_, bytes_, cudaMemcpyDeviceToHost)); }

 private:
  T* data_ = nullptr;
  size_t bytes_;
};

int runtime_version() {
  int version = 0;
  check(cudaRuntimeGetVersion(&version));
  return version;
}

void multiply_q8_0(int device, const uint8_t* weights, size_t bytes, const float* x, size_t columns, float* y,
                   size_t rows) {
  const size_t blocks_per_row = columns / Q8_0Block::kColumns;
  if (rows == 0 || rows > INT_MAX || columns == 0 || columns > INT_MAX || columns % Q8_0Block::kColumns != 0 ||
      bytes != rows * blocks_per_row * sizeof(Q8_0Block)) {
    throw std::invalid_argument(std::to_string(bytes) + " bytes are no Q8_0 matrix of " + std::to_string(rows) +
                                " rows and " + std::to_string(columns) + " columns");
  }
  check(cudaSetDevice(device));
  DeviceArray<Q8_0Block> device_weights(rows * blocks_per_row);
  DeviceArray<float> device_x(columns), device_y(rows);
  device_weights.copy_from(weights);
  device_x.copy_from(x);
  q8_0_product<<<q8_0_product_blocks(static_cast<int>(rows)), dim3(kWarp, kRowsPerBlock)>>>(
      device_weights.data(), device_x.data(), device_y.data(), static_cast<int>(rows),
      static_cast<int>(blocks_per_row));
  check(cudaGetLastError());
  device_y.copy_to(y);  // which waits for the kernel, and reports its faults
}

}  // namespace kt::cuda
