#pragma once

#include "formats/panel.h"

namespace kt {

struct Q5_0 {
  static constexpr const char* kName = "Q5_0";
  using Block = FlatBlock<5, 16>;

  struct Stored {
    Half d;
    uint8_t fifth_bits[4];  // bit i is column i's
    uint8_t nibbles[16];    // column i low, column i + 16 high
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[0][row] = stored.d;
    uint32_t steps[kSliceSteps];
    KT_UNROLL(Step, kSliceSteps, {
      const uint32_t four_bits = word_at(stored.fifth_bits) >> 4 * Step & 15;
      const uint32_t bit_per_byte = four_bits * 0x00204081u & 0x01010101u;  // bit i moves to bit 8 * i
      steps[Step] = byte_fields<4>(stored.nibbles + Step % 4 * 4, Step / 4 * 4) | bit_per_byte << 4;
    });
    block.codes[0].set_row(row, steps);
  }
};

}  // namespace kt
