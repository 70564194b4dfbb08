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

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    block.codes[0].fill(rows, [&](int step) KT_INLINED { return split_nibbles(rows, stored.nibbles, step); });
  }
};

struct Q4_1 {
  static constexpr const char* kName = "Q4_1";
  using Block = OffsetBlock<4>;

  struct Stored {
    Half d, offset;
    uint8_t nibbles[16];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d[0]);
    rows.copy(stored.offset, block.d[1]);
    block.codes.fill(rows, [&](int step) KT_INLINED { return split_nibbles(rows, stored.nibbles, step); });
  }
};

}  // namespace kt
