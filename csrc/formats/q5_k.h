#pragma once

#include "formats/k_scales.h"

namespace kt {

struct Q5_K {
  static constexpr const char* kName = "Q5_K";
  using Block = SuperBlock<5, 0, 32, 6, true>;

  struct Stored {
    ScalesAndMins header;
    uint8_t fifth_bits[32];  // bit g is group g's
    uint8_t nibbles[4][32];  // group 2i low, group 2i + 1 high
  };

  static void pack(const Stored& stored, Block& block, int row) {
    stored.header.pack(block, row);
    for (int group = 0; group < 8; group++) {
      uint32_t steps[kSliceSteps];
      KT_UNROLL(Step, kSliceSteps, {
        steps[Step] = byte_fields<4>(stored.nibbles[group / 2] + 4 * Step, group % 2 * 4) |
                      byte_fields<1>(stored.fifth_bits + 4 * Step, group) << 4;
      });
      block.codes[group].set_row(row, steps);
    }
  }
};

}  // namespace kt
