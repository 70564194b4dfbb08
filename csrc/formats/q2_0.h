#pragma once

#include "formats/blocks.h"

namespace kt {

struct Q2_0 {
  static constexpr const char* kName = "Q2_0";
  using Block = FlatBlock<2, 1, Half, 64>;

  struct Stored {
    Half d;
    uint8_t crumbs[4][4];  // in the order of their columns
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    KT_UNROLL(I, 4, { rows.put(in_step_order<2>(rows.get(stored.crumbs[I])), block.codes[I / 2].lines[I % 2].row); });
  }
};

}  // namespace kt
