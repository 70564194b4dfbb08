#include "cuda/q8_0_product.cuh"

using namespace kt::cuda;

extern "C" void multiply_q8_0(const Q8_0Block* weights, const float* x, float* y, int rows, int columns) {
  launch(q8_0_product_blocks(rows), kRowsPerBlock,
         [&] { q8_0_product(weights, x, y, rows, columns / Q8_0Block::kColumns); });
}
