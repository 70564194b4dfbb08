// Writes and reads a KV cache of bytes. See ByteBlock.
#pragma once

#include <cmath>

#include "kernels/kernels.h"

namespace kt {

// Rounds one token's values, a run of kValueStrip into each block. A run lies down a column if `transposed`.
inline void to_byte_blocks(const float* values, int count, int token, bool transposed, ByteBlock* blocks) {
  for (; count > 0; count -= kValueStrip, values += kValueStrip, blocks++) {
    const int run = std::min(count, kValueStrip);
    float largest = 0, nan_unless_finite = 0;
    for (int i = 0; i < run; i++) largest = std::max(largest, std::abs(values[i])), nan_unless_finite += values[i] * 0;
    blocks->steps[token] = largest / 127 + nan_unless_finite;
    const bool is_usable = largest > 1e-36f && nan_unless_finite == 0;
    for (int i = 0; i < kValueStrip; i++) {
      const float code = is_usable && i < run ? values[i] * (127 / largest) : 0;
      (transposed ? blocks->codes[i][token] : blocks->codes[token][i]) =
          static_cast<uint8_t>(code + (ByteBlock::kZero + 0.5f));
    }
  }
}

// The reverse, for whole runs that are not transposed.
inline void from_byte_blocks(const ByteBlock* blocks, int count, int token, float* out) {
  for (; count > 0; count -= kValueStrip, blocks++) {
    for (const uint8_t code : blocks->codes[token]) *out++ = float(code - ByteBlock::kZero) * blocks->steps[token];
  }
}

}  // namespace kt
