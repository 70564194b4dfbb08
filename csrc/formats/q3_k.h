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

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[0][row] = stored.d;
    block.scales.fill_row(row, [&](int step) KT_INLINED {
      return byte_fields<4>(stored.scale_nibbles + step % 2 * 4, step / 2 * 4) |
             byte_fields<2>(stored.scale_tops, 2 * step) << 4;
    });
    for (int slice = 0; slice < 8; slice++) {
      block.codes[slice].fill_row(row, [&](int step) KT_INLINED {
        return split_crumbs(stored.crumbs, slice, step) | byte_fields<1>(stored.third_bits + 4 * step, slice) << 2;
      });
    }
  }
};

}  // namespace kt
