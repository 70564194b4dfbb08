// y = W x, for Q8_0 weights as a file stores them. It is a header so that the tests can run it on the CPU.
#pragma once

#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

namespace kt::cuda {

constexpr int kWarp = 32;
constexpr int kRowsPerBlock = 4;  // a warp for each

struct Q8_0Block {
  static constexpr int kColumns = 32;
  __half scale;
  uint16_t code_pairs[kColumns / 2];  // a block is 34 bytes, so no wider load is aligned
};
static_assert(sizeof(Q8_0Block) == 34);

// Launch with threads (kWarp, kRowsPerBlock). Four lanes share a block, so a warp reads 272 adjacent bytes a turn.
__global__ void q8_0_product(const Q8_0Block* __restrict__ weights, const float* __restrict__ x, float* __restrict__ y,
                             int rows, int blocks_per_row) {
  constexpr int kLanesPerBlock = 4, kPairsPerLane = Q8_0Block::kColumns / 2 / kLanesPerBlock;
  const int row = static_cast<int>(blockIdx.x * kRowsPerBlock + threadIdx.y), lane = static_cast<int>(threadIdx.x);
  if (row >= rows) return;  // the whole warp, so no shuffle waits for it

  const int first_pair = lane % kLanesPerBlock * kPairsPerLane;
  float sum = 0;
  for (int index = lane / kLanesPerBlock; index < blocks_per_row; index += kWarp / kLanesPerBlock) {
    const Q8_0Block& block = weights[static_cast<size_t>(row) * blocks_per_row + index];
    const float* values = x + index * Q8_0Block::kColumns + 2 * first_pair;
    float partial = 0;
    for (int pair = 0; pair < kPairsPerLane; pair++) {
      const uint16_t codes = block.code_pairs[first_pair + pair];
      partial += static_cast<int8_t>(codes) * values[2 * pair] + static_cast<int8_t>(codes >> 8) * values[2 * pair + 1];
    }
    sum += __half2float(block.scale) * partial;
  }
  for (int distance = kWarp / 2; distance > 0; distance /= 2) sum += __shfl_down_sync(0xffffffffu, sum, distance);
  if (lane == 0) y[row] = sum;
}

inline unsigned q8_0_product_blocks(int rows) {
  return (static_cast<unsigned>(rows) + kRowsPerBlock - 1) / kRowsPerBlock;
}

}  // namespace kt::cuda
