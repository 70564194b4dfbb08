// 8-bit floats, whose scales are a tensor of their own. The last block of a row may be partly used.
#pragma once

#include "formats/panel.h"

namespace kt {

template <int Scales>
struct Fp8Block {
  static constexpr int kColumns = 128, kScales = Scales;
  float d[Scales];
  E4M3 values[kColumns][kPanelRows];
};

// A panel's rows share their scales, as those of a 128 x 128 block do.
struct FP8 {
  static constexpr const char* kName = "FP8";
  using Block = Fp8Block<1>;
};

struct FP8_ROWS {
  static constexpr const char* kName = "FP8_ROWS";
  using Block = Fp8Block<kPanelRows>;
};

}  // namespace kt
