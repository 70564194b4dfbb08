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

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d[0]);
    rows.copy(stored.dmin, block.d[1]);
    block.scales.fill(rows, [&](int step) KT_INLINED { return split_nibbles(rows, stored.scales, step); });
    fill_slices(rows, block.codes,
                [&](int slice, int step) KT_INLINED { return split_crumbs(rows, stored.crumbs, slice, step); });
  }
};

}  // namespace kt
