#pragma once

#include "formats/blocks.h"

namespace kt {

struct Q2_K {
  static constexpr const char* kName = "Q2_K";
  using Block = SuperBlock<2, 0, 16, 4, true>;

  struct Stored {
    uint8_t scales[16];  // scale low, min high
    uint8_t crumbs[64];
    Half d, dmin;
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[0][row] = stored.d;
    block.d[1][row] = stored.dmin;
    block.scales.fill_row(row, [&](int step) KT_INLINED { return split_nibbles(stored.scales, step); });
    for (int slice = 0; slice < 8; slice++) {
      block.codes[slice].fill_row(row, [&](int step) KT_INLINED { return split_crumbs(stored.crumbs, slice, step); });
    }
  }
};

}  // namespace kt
