// Rows of floats times a matrix from the other side, as a gradient needs it. Its scales change along the sum, so
// integers cannot serve: a patch at a time becomes F32 panels in the worker's cache, for the F32 product.
#pragma once

#include "ops/product.h"

namespace kt {

// Adds x_of(i) @ weight[expert][:, first : first + columns] to out_of(i), for at most kMostTokensAtOnce rows i.
// `first` is a multiple of 32, and there are at most kStripRows columns. Uses the scratch buffer 2.
template <class XOf, class OutOf>
void add_transposed_product(const Context& context, int worker, const Matrix& weight, int expert, int first,
                            int columns, int count, const XOf& x_of, const OutOf& out_of) {
  constexpr int kDepth = 256;          // rows of a patch: one of its panels fills half of a small L1 cache
  constexpr int kPitch = kDepth + 16;  // so that the rows of a tile fall into different sets
  constexpr int kSquare = 16 * 16;
  const Kernels& kernels = context.kernels;
  const Format& format = weight.format();
  float* patch =
      context.scratch<float>(worker, 2, kStripRows * (kDepth + 16) + kMostTokensAtOnce * (kPitch + kStripRows));
  float *unpacked = patch + kStripRows * kDepth, *x = unpacked + kStripRows * 16,
        *tile = x + kMostTokensAtOnce * kPitch;
  const int groups = divide_up(columns, 16);
  std::fill(unpacked + columns * 16, unpacked + groups * kSquare, 0.0f);
  const std::byte* inputs[kMostTokensAtOnce];
  const size_t begin = size_t(first / format.block_columns) * format.block_bytes,
               end = format.panel_bytes(first + columns);

  for (int row = 0; row < weight.rows(); row += kDepth) {
    const int depth = std::min(kDepth, weight.rows() - row), pitch = round_up(depth, kPanelRows);
    for (int done = 0, panel = row / kPanelRows; done < depth; done += kPanelRows, panel++) {
      const std::byte* later = panel + 2 < weight.panels() ? weight.panel(expert, panel + 2) : nullptr;
      for (size_t at = begin; later && at < end; at += kCacheLine) __builtin_prefetch(later + at);
      const std::byte* packed = weight.panels_at(expert, panel, 1, context.workspace.per_worker[worker].panels);
      kernels.products[format.index].read_columns(packed, first, columns, unpacked);
      for (int group = 0; group < groups; group++) {
        kernels.transpose(unpacked + group * kSquare, patch + (group * pitch + done) * 16);
      }
    }
    for (int i = 0; i < count; i++) {
      std::fill_n(std::copy_n(x_of(i) + row, depth, x + i * kPitch), pitch - depth, 0.0f);
      inputs[i] = reinterpret_cast<const std::byte*>(x + i * kPitch);
    }
    kernels.float_product()(
        {reinterpret_cast<std::byte*>(patch), groups, pitch, inputs, count, tile, kStripRows, nullptr});
    for (int i = 0; i < count; i++) kernels.scale_add(tile + i * kStripRows, 1, out_of(i), columns, out_of(i));
  }
}

}  // namespace kt
