#pragma once

#include "formats/blocks.h"

namespace kt {

struct Q4_0 {
  static constexpr const char* kName = "Q4_0";
  using Block = FlatBlock<4, 8>;

  struct Stored {
    Half d;
    uint8_t nibbles[16];
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    block.codes[0].fill_row(row, [&](int step) KT_INLINED { return split_nibbles(stored.nibbles, step); });
  }
};

struct Q4_1 {
  static constexpr const char* kName = "Q4_1";
  using Block = OffsetBlock<4>;

  struct Stored {
    Half d, offset;
    uint8_t nibbles[16];
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[0][row] = stored.d;
    block.d[1][row] = stored.offset;
    block.codes.fill_row(row, [&](int step) KT_INLINED { return split_nibbles(stored.nibbles, step); });
  }
};

}  // namespace kt
