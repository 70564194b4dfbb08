#pragma once

#include "formats/blocks.h"

namespace kt {

struct Q6_K {
  static constexpr const char* kName = "Q6_K";
  using Block = SuperBlock<6, 32, 16, 8, false>;

  // Each half of a block has four slices of 32 columns.
  struct Stored {
    uint8_t nibbles[2][2][32];  // slice i low, slice i + 2 high
    uint8_t top_bits[2][32];    // two bits for each slice
    uint8_t scales[16];         // two's complement
    Half d;
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[0][row] = stored.d;
    uint32_t scales[4];
    std::memcpy(scales, stored.scales, sizeof scales);
    block.scales.set_row(row, scales);
    for (int slice = 0; slice < 8; slice++) {
      const int half = slice / 4, i = slice % 4;
      uint32_t steps[kSliceSteps];
      KT_UNROLL(Step, kSliceSteps, {
        steps[Step] = byte_fields<4>(stored.nibbles[half][i % 2] + 4 * Step, i / 2 * 4) |
                      byte_fields<2>(stored.top_bits[half] + 4 * Step, 2 * i) << 4;
      });
      block.codes[slice].set_row(row, steps);
    }
  }
};

}  // namespace kt
