// 8-bit floats, whose scales are a tensor of their own. The last block of a row may be partly used.
// A block's factor<S>(group) is what S::load of that group's values must be multiplied by.
#pragma once

#include "formats/blocks.h"

namespace kt {

template <int Scales>
struct Fp8Block {
  static constexpr int kColumns = 128, kGroup = kColumns, kScales = Scales;
  float d[Scales];
  E4M3 values[kColumns][kPanelRows];

  template <class S>
  KT_INLINE typename S::Floats factor(int) const {
    return Scales == 1 ? S::splat(d[0]) : S::load(d);
  }
  void set_scale(int, int row, auto scale) { d[row % Scales] = to_float(scale) * E4M3::kHalfScale; }
};

template <class Packed>
struct Fp8 {
  using Block = Packed;
  static constexpr int kScaleColumns = Block::kGroup;

  static void set_scale(Block& block, int group, int row, auto scale) { block.set_scale(group, row, scale); }
};

// MXFP8: a power of two for every 32 columns of a row.
struct MxBlock {
  static constexpr int kColumns = 128, kGroup = 32, kScales = kPanelRows;
  E8M0 d[kColumns / kGroup][kPanelRows];
  E4M3 values[kColumns][kPanelRows];

  template <class S>
  KT_INLINE typename S::Floats factor(int group) const {
    return load_factors<S>(d[group]) * S::splat(E4M3::kHalfScale);
  }
  void set_scale(int group, int row, auto scale) { d[group][row] = convert<E8M0>(scale); }
};

// A panel's rows share their scales, as those of a 128 x 128 block do.
struct FP8 : Fp8<Fp8Block<1>> {
  static constexpr const char* kName = "FP8";
};

struct FP8_ROWS : Fp8<Fp8Block<kPanelRows>> {
  static constexpr const char* kName = "FP8_ROWS";
};

struct FP8_MX : Fp8<MxBlock> {
  static constexpr const char* kName = "FP8_MX";
};

}  // namespace kt
