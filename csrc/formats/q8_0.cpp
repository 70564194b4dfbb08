#include "formats/q8_0.h"

#include <algorithm>
#include <cmath>

namespace kt {

void Q8_0::quantize(const float* weights, Stored& stored) {
  // Compared as integers, so that a NaN wins and reaches the scale.
  int32_t largest = 0;
  for (int i = 0; i < 32; i++) largest = std::max(largest, std::bit_cast<int32_t>(weights[i]) & 0x7fffffff);
  stored.d = to_half(std::bit_cast<float>(largest) / 127);
  const float d = to_float(stored.d);
  if (d == 0 || !std::isfinite(d)) {
    std::fill_n(stored.codes, 32, 0);
    return;
  }
  for (int i = 0; i < 32; i++) {
    const int offset_code = static_cast<int>(weights[i] / d + 256.5f);  // positive, so truncation rounds
    stored.codes[i] = static_cast<uint8_t>(std::clamp(offset_code - 256, -127, 127));
  }
}

}  // namespace kt
