#pragma once

#include "formats/blocks.h"

namespace kt {

struct Q3_K {
  static constexpr const char* kName = "Q3_K";
  using Block = SuperBlock<3, 4, 16, 6, false>;

  struct Stored {
    uint8_t third_bits[32];  // bit s is slice s's
    uint8_t crumbs[64];
    uint8_t scale_nibbles[8];  // group i low, group i + 8 high
    uint8_t scale_tops[4];     // two bits for each of groups i, i + 4, i + 8 and i + 12
    Half d;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d[0]);
    block.scales.fill(rows, [&](int step) KT_INLINED {
      return byte_fields<4>(rows.word(stored.scale_nibbles + step % 2 * 4), step / 2 * 4) |
             byte_fields<2>(rows.word(stored.scale_tops), 2 * step) << 4;
    });
    fill_slices(rows, block.codes, [&](int slice, int step) KT_INLINED {
      return split_crumbs(rows, stored.crumbs, slice, step) | slice_bits(rows, stored.third_bits, slice, step) << 2;
    });
  }
};

}  // namespace kt
