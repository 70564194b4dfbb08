// What the CUDA extension can do, with none of CUDA's types. A failure of the runtime throws std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kt::cuda {

int runtime_version();  // 1000 * major + 10 * minor. It needs no driver

// Copies to a GPU, multiplies there, and copies y back. Throws std::invalid_argument if the sizes disagree.
void multiply_q8_0(int device, const uint8_t* weights, size_t bytes, const float* x, size_t columns, float* y,
                   size_t rows);

}  // namespace kt::cuda
