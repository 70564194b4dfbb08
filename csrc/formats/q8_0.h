#pragma once

#include "formats/blocks.h"

namespace kt {

struct Q8_0 {
  static constexpr const char* kName = "Q8_0";
  using Block = FlatBlock<8, 128>;

  struct Stored {
    Half d;
    uint8_t codes[32];  // two's complement
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    uint32_t steps[kSliceSteps];
    for (int step = 0; step < kSliceSteps; step++) steps[step] = word_at(stored.codes + 4 * step) ^ 0x80808080u;
    block.codes[0].set_row(row, steps);
  }

  static void quantize(const float* weights, Stored& stored);
};

}  // namespace kt
