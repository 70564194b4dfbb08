// The int4 of compressed-tensors, AWQ and GPTQ, whose scales are a tensor of their own.
#pragma once

#include "formats/blocks.h"

namespace kt {

// scale * (code - zero point). The zero point is in the scale's lowest four bits, which no 16-bit float reaches.
template <int Columns>
struct ZeroPointBlock : BlockShape<Columns, kSliceColumns, 4, 0, Scaling::kOffset> {
  using Shape = typename ZeroPointBlock::BlockShape;
  float d[kPanelRows];
  Codes<4> codes[Shape::kSlices];

  template <class S>
  KT_INLINE BlockFactors<S, Shape> factors() const {
    const auto words = S::load_words(d);
    const auto scale = S::as_floats(S::template bits<0, ~15u>(words));
    return {{scale, S::splat(0) - scale * S::to_floats(S::template bits<0, 15>(words))}, {}};
  }
  template <class S>
  KT_INLINE CodeSlice<S, 4> slice(int index) const {
    return {codes + index};
  }
};

template <class Factor, int Columns, class Packed = FlatBlock<4, 8, Factor, Columns>>
struct Int4 {
  using Block = Packed;

  struct Stored {
    uint8_t nibbles[Columns / kSliceColumns][16];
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

struct INT4_Z32 : Int4<float, 32, ZeroPointBlock<32>> {
  static constexpr const char* kName = "INT4_Z32";
};

struct INT4_Z64 : Int4<float, 64, ZeroPointBlock<64>> {
  static constexpr const char* kName = "INT4_Z64";
};

struct INT4_Z128 : Int4<float, 128, ZeroPointBlock<128>> {
  static constexpr const char* kName = "INT4_Z128";
};

}  // namespace kt
