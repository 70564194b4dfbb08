#pragma once

#include "formats/blocks.h"

namespace kt {

struct Q6_K {
  static constexpr const char* kName = "Q6_K";
  using Block = SuperBlock<6, 32, 16, 8, false>;

  // Each half of a block has four slices of 32 columns.
  struct Stored {
    uint8_t nibbles[2][2][32];  // slice i low, slice i + 2 high
    uint8_t top_bits[64];
    uint8_t scales[16];  // two's complement
    Half d;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d[0]);
    block.scales.fill(rows, [&](int step) KT_INLINED { return rows.word(stored.scales + 4 * step); });
    fill_slices(rows, block.codes, [&](int slice, int step) KT_INLINED {
      return byte_fields<4>(rows.word(stored.nibbles[slice / 4][slice % 2] + 4 * step), slice % 4 / 2 * 4) |
             split_crumbs(rows, stored.top_bits, slice, step) << 4;
    });
  }
};

}  // namespace kt
