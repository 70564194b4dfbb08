#pragma once

#include "formats/blocks.h"

namespace kt {

struct FiveBitCodes {
  uint8_t fifth_bits[4];  // bit i is column i's
  uint8_t nibbles[16];

  KT_INLINE void pack(const auto& rows, Codes<5>& codes) const {
    codes.fill(rows, [&](int step) KT_INLINED {
      return split_nibbles(rows, nibbles, step) | (in_step_order<1>(rows.word(fifth_bits)) >> step & 0x01010101) << 4;
    });
  }
};

struct Q5_0 {
  static constexpr const char* kName = "Q5_0";
  using Block = FlatBlock<5, 16>;

  struct Stored {
    Half d;
    FiveBitCodes codes;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    stored.codes.pack(rows, block.codes[0]);
  }
};

struct Q5_1 {
  static constexpr const char* kName = "Q5_1";
  using Block = OffsetBlock<5>;

  struct Stored {
    Half d, offset;
    FiveBitCodes codes;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d[0]);
    rows.copy(stored.offset, block.d[1]);
    stored.codes.pack(rows, block.codes);
  }
};

}  // namespace kt
