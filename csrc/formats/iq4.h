#pragma once

#include "formats/blocks.h"

namespace kt {

inline constexpr Levels kIq4Levels({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, 128);

struct IQ4_NL {
  static constexpr const char* kName = "IQ4_NL";

  struct Block : BlockShape<32, 32, 8, 128, Scaling::kPlain> {
    using Shape = BlockShape;
    Half d[kPanelRows];
    Codes<4> nibbles;

    template <class S>
    KT_INLINE BlockFactors<S, Shape> factors() const {
      return {{S::load(d)}, {}};
    }
    template <class S>
    KT_INLINE LevelSlice<S, kIq4Levels> slice(int) const {
      return {{&nibbles}};
    }
  };

  struct Stored {
    Half d;
    uint8_t nibbles[16];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    block.nibbles.fill(rows, [&](int step) KT_INLINED { return split_nibbles(rows, stored.nibbles, step); });
  }
};

struct IQ4_XS {
  static constexpr const char* kName = "IQ4_XS";

  struct Block : BlockShape<256, 32, 8, 128, Scaling::kScales> {
    using Shape = BlockShape;
    Half d[kPanelRows];
    Codes<4, 2> scale_nibbles;
    uint16_t scale_tops[kPanelRows];
    Codes<4> nibbles[kSlices];

    template <class S>
    KT_INLINE BlockFactors<S, Shape> factors() const {
      BlockFactors<S, Shape> result{{S::load(d)}, {}};
      KT_UNROLL(Step, 2, {
        const auto tops = spread_lanes<S, 2, 8 * Step>(S::load_shorts(scale_tops));
        result.bytes[Step] = less<S, 32>(scale_nibbles.unpack<S, Step>() | S::template bits<-4, 0x30303030>(tops));
      });
      return result;
    }
    template <class S>
    KT_INLINE LevelSlice<S, kIq4Levels> slice(int index) const {
      return {{nibbles + index}};
    }
  };

  struct Stored {
    Half d;
    uint16_t scale_tops;  // two bits for each group
    uint8_t scale_nibbles[4];
    uint8_t nibbles[8][16];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    rows.copy(stored.scale_tops, block.scale_tops);
    block.scale_nibbles.fill(rows,
                             [&](int step) KT_INLINED { return paired_nibbles(rows, stored.scale_nibbles, step); });
    fill_slices(rows, block.nibbles,
                [&](int slice, int step) KT_INLINED { return split_nibbles(rows, stored.nibbles[slice], step); });
  }
};

}  // namespace kt
