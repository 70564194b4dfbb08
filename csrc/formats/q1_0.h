#pragma once

#include "formats/blocks.h"

namespace kt {

// A bit is a sign. It unpacks to 0 or 2, which makes it a ternary code.
struct Q1_0 {
  static constexpr const char* kName = "Q1_0";

  template <class S>
  struct Slice {
    const Line* signs;  // a step is one bit of every byte

    template <int Step>
    KT_INLINE typename S::Ints step() const {
      return S::template bits<Step - 1, 0x02020202>(S::load_words(signs));
    }
  };

  struct Block : BlockShape<128, kSliceColumns, 2, 1, Scaling::kPlain> {
    using Shape = BlockShape;
    Half d[kPanelRows];
    Line signs[kSlices];

    template <class S>
    KT_INLINE BlockFactors<S, Shape> factors() const {
      return {{S::load(d)}, {}};
    }
    template <class S>
    KT_INLINE Slice<S> slice(int index) const {
      return {signs + index};
    }
  };

  struct Stored {
    Half d;
    uint8_t signs[Block::kSlices][4];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    KT_UNROLL(I, Block::kSlices, { rows.put(in_step_order<1>(rows.get(stored.signs[I])), block.signs[I].row); });
  }
};

}  // namespace kt
