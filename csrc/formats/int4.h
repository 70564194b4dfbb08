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

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    KT_UNROLL(I, Block::kSlices, { pack_paired_nibbles(stored.nibbles[I], rows, block.codes[I]); });
  }

  // The scale came from a Factor, so nothing is rounded.
  static void set_scale(Block& block, int, int row, auto scale) { block.d[row] = convert<Factor>(scale); }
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
