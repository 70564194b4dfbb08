#pragma once

#include "formats/blocks.h"

namespace kt {

// How Q4_K and Q5_K blocks begin: two factors, then a 6-bit scale and a 6-bit min for each of eight groups.
struct ScalesAndMins {
  Half d, dmin;
  uint8_t scales[4];   // groups 0-3, under the top two bits of groups 4-7
  uint8_t mins[4];     // likewise
  uint8_t nibbles[4];  // the low bits of groups 4-7: scale low, min high

  KT_INLINE void pack(const auto& rows, auto& block) const {
    rows.copy(d, block.d[0]);
    rows.copy(dmin, block.d[1]);
    block.scales.fill(rows, [&](int step) KT_INLINED {
      const auto first = rows.word(step < 2 ? scales : mins);
      return step % 2 ? byte_fields<4>(rows.word(nibbles), step / 2 * 4) | byte_fields<2>(first, 6) << 4 : first;
    });
  }

  void set(const int (&scale)[8], const int (&min)[8]) {
    for (int i = 0; i < 4; i++) {
      scales[i] = static_cast<uint8_t>(scale[i] | scale[i + 4] >> 4 << 6);
      mins[i] = static_cast<uint8_t>(min[i] | min[i + 4] >> 4 << 6);
      nibbles[i] = static_cast<uint8_t>((scale[i + 4] & 15) | (min[i + 4] & 15) << 4);
    }
  }
};

}  // namespace kt
