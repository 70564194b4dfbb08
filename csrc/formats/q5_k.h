#pragma once

#include "formats/k_scales.h"

namespace kt {

struct Q5_K {
  static constexpr const char* kName = "Q5_K";
  using Block = SuperBlock<5, 0, 32, 6, true>;

  struct Stored {
    ScalesAndMins header;
    uint8_t fifth_bits[32];  // bit g is group g's
    uint8_t nibbles[4][32];  // group 2i low, group 2i + 1 high
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    stored.header.pack(rows, block);
    fill_slices(rows, block.codes, [&](int slice, int step) KT_INLINED {
      return slice_nibbles(rows, stored.nibbles, slice, step) | slice_bits(rows, stored.fifth_bits, slice, step) << 4;
    });
  }
};

}  // namespace kt
