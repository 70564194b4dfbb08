// The symmetric int4 of compressed-tensors, whose scales are a tensor of their own.
#pragma once

#include "formats/blocks.h"

namespace kt {

template <class Factor, int Columns>
struct Int4 {
  using Block = FlatBlock<4, 8, Factor, Columns>;

  struct Stored {
    uint8_t nibbles[Columns / kSliceColumns][16];  // each 8 too high
  };

  // The scale came from a Factor, so nothing is rounded.
  static void pack(const Stored& stored, float scale, Block& block, int row) {
    if constexpr (std::is_same_v<Factor, Half>) {
      block.d[row] = to_half(scale);
    } else if constexpr (std::is_same_v<Factor, BFloat>) {
      block.d[row] = {static_cast<uint16_t>(std::bit_cast<uint32_t>(scale) >> 16)};
    } else {
      block.d[row] = scale;
    }
    for (int slice = 0; slice < Block::kSlices; slice++) {
      set_paired_nibbles(block.codes[slice], row, stored.nibbles[slice]);
    }
  }
};

struct INT4_BF16 : Int4<BFloat, 32> {
  static constexpr const char* kName = "INT4_BF16";
};

struct INT4_F16 : Int4<Half, 32> {
  static constexpr const char* kName = "INT4_F16";
};

struct INT4_F32 : Int4<float, 32> {
  static constexpr const char* kName = "INT4_F32";
};

struct INT4_G128 : Int4<float, 128> {
  static constexpr const char* kName = "INT4_G128";
};

}  // namespace kt
