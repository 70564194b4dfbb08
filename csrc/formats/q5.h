#pragma once

#include "formats/blocks.h"

namespace kt {

struct FiveBitCodes {
  uint8_t fifth_bits[4];  // bit i is column i's
  uint8_t nibbles[16];

  void pack(Codes<5>& codes, int row) const {
    codes.fill_row(row, [&](int step) KT_INLINED {
      const uint32_t four_bits = word_at(fifth_bits) >> 4 * step & 15;
      const uint32_t bit_per_byte = four_bits * 0x00204081u & 0x01010101u;  // bit i moves to bit 8 * i
      return split_nibbles(nibbles, step) | bit_per_byte << 4;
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

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    stored.codes.pack(block.codes[0], row);
  }
};

struct Q5_1 {
  static constexpr const char* kName = "Q5_1";
  using Block = OffsetBlock<5>;

  struct Stored {
    Half d, offset;
    FiveBitCodes codes;
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[0][row] = stored.d;
    block.d[1][row] = stored.offset;
    stored.codes.pack(block.codes, row);
  }
};

}  // namespace kt
