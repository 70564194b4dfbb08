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

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    KT_UNROLL(I, 4, { block.codes[I / 2].lines[I % 2].row[row] = in_step_order<2>(word_at(stored.crumbs[I])); });
  }
};

}  // namespace kt
