// The unquantized formats.
#pragma once

#include "formats/panel.h"

namespace kt {

struct F32 {
  static constexpr const char* kName = "F32";
  using Block = FloatBlock<float, 1>;
};

struct F16 {
  static constexpr const char* kName = "F16";
  using Block = FloatBlock<Half, 1>;
};

struct BF16 {
  static constexpr const char* kName = "BF16";
  using Block = FloatBlock<BFloat, 2>;
};

}  // namespace kt
