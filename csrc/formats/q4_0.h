#pragma once

#include "formats/panel.h"

namespace kt {

struct Q4_0 {
  static constexpr const char* kName = "Q4_0";
  using Block = FlatBlock<4, 8>;

  struct Stored {
    Half d;
    uint8_t nibbles[16];  // column i low, column i + 16 high
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[0][row] = stored.d;
    uint32_t steps[kSliceSteps];
    KT_UNROLL(Step, kSliceSteps, { steps[Step] = byte_fields<4>(stored.nibbles + Step % 4 * 4, Step / 4 * 4); });
    block.codes[0].set_row(row, steps);
  }
};

}  // namespace kt
