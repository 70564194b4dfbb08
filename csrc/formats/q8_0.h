#pragma once

#include "formats/blocks.h"

namespace kt {

struct Q8_0 {
  static constexpr const char* kName = "Q8_0";
  using Block = FlatBlock<8, 128>;

  struct Stored {
    Half d;
    uint8_t codes[32];  // two's complement
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    block.codes[0].fill(rows, [&](int step) KT_INLINED { return rows.word(stored.codes + 4 * step) ^ 0x80808080u; });
  }

  static void quantize(const float* weights, Stored& stored);
};

}  // namespace kt
