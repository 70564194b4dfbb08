#pragma once

#include "formats/blocks.h"

namespace kt {

struct TQ2_0 {
  static constexpr const char* kName = "TQ2_0";
  using Block = FlatBlock<2, 1, Half, 256>;

  struct Stored {
    uint8_t crumbs[64];
    Half d;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    fill_slices(rows, block.codes,
                [&](int slice, int step) KT_INLINED { return split_crumbs(rows, stored.crumbs, slice, step); });
  }
};

// A byte is a fraction in base 3. Multiplying by 3 brings its next digit to the top.
struct TQ1_0 {
  static constexpr const char* kName = "TQ1_0";
  static constexpr int kLines = 13;

  template <class S>
  struct Slice {
    const Line* lines;
    int first_step;

    // Eight lines have five digits each, then four have five, then one has four.
    template <int Step>
    KT_INLINE typename S::Ints step() const {
      static constexpr uint32_t kPowers[] = {1, 3, 9, 27, 81};
      const int at = first_step + Step;
      const int line = at < 40 ? at % 8 : at < 60 ? 8 + at % 4 : 12;
      const auto power = S::splat_int(kPowers[at < 40 ? at / 8 : at < 60 ? at / 4 - 10 : at - 60]);
      const auto bytes = S::load_words(lines + line);
      const auto even = S::template bits<0, 0x00ff00ff>(S::template bits<0, 0x00ff00ff>(bytes) * power);
      const auto odd = S::template bits<0, 0x00ff00ff>(S::template bits<8, 0x00ff00ff>(bytes) * power);
      return S::template bits<8, 0x00030003>(even + even + even) | S::template bits<0, 0x03000300>(odd + odd + odd);
    }
  };

  struct Block : TQ2_0::Block::Shape {
    using Shape = TQ2_0::Block::Shape;
    static constexpr bool kSlowToUnpack = true;
    Half d[kPanelRows];
    Line lines[kLines];

    template <class S>
    KT_INLINE BlockFactors<S, Shape> factors() const {
      return {{S::load(d)}, {}};
    }
    template <class S>
    KT_INLINE Slice<S> slice(int index) const {
      return {lines, index * kSliceSteps};
    }
  };

  struct Stored {
    uint8_t digits[kLines][4];
    Half d;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    for (int line = 0; line < kLines; line++) rows.copy(stored.digits[line], block.lines[line].row);
  }
};

}  // namespace kt
