#pragma once

#include "formats/k_scales.h"

namespace kt {

struct Q4_K {
  static constexpr const char* kName = "Q4_K";
  using Block = SuperBlock<4, 0, 32, 6, true>;

  struct Stored {
    ScalesAndMins header;
    uint8_t nibbles[4][32];  // group 2i low, group 2i + 1 high
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    stored.header.pack(rows, block);
    fill_slices(rows, block.codes,
                [&](int slice, int step) KT_INLINED { return slice_nibbles(rows, stored.nibbles, slice, step); });
  }

  static void quantize(const float* weights, Stored& stored);
};

}  // namespace kt
