#pragma once

#include "formats/codebook.h"

namespace kt {

// In eighths: -1, 0 or 1, moved up by an eighth, or down if the nibble's sign is set.
inline constexpr Levels kIq1Levels({-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0}, 16);

struct Iq1Slice {
  Line indices;
  uint16_t tops[kPanelRows];

  // Run r has three more bits of index at Stride * r in `tops`, and its sign at FirstSign + SignStride * r.
  template <class S, class Book, int Stride, int FirstSign, int SignStride>
  KT_INLINE LevelSlice<S, kIq1Levels, Nibbles<S>> unpack() const {
    const auto high = S::load_shorts(tops);
    Nibbles<S> nibbles;
    KT_UNROLL(Run, 4, {
      const auto index = byte_of<S, Run>(indices) | S::template bits<Stride * Run - 8, 0x700>(high);
      const auto ones_if_down = S::zero_ints() - S::template bits<FirstSign + SignStride * Run, 1>(high);
      nibbles.words[Run] = S::template gather<Book>(index) | S::template bits<0, kSignBits>(ones_if_down);
    });
    return {nibbles};
  }
};

struct IQ1_S {
  static constexpr const char* kName = "IQ1_S";
  using Book = Codebook<IQ1_S, 2048>;

  struct Block : CodebookBlock<32, 5, 16> {
    Iq1Slice slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.125f, [&]<int Step>() KT_INLINED {
        auto bytes = S::zero_ints();
        KT_UNROLL(I, 4, {
          bytes = bytes | S::template bits<12 - 8 * I, 7u << 8 * I>(S::load_shorts(slices[4 * Step + I].tops));
        });
        return bytes;
      });
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      return slices[index].unpack<S, Book, 3, 15, 0>();
    }
  };

  struct Stored {
    Half d;
    uint8_t indices[8][4];
    uint16_t tops[8];  // three bits of each index, three of scale, and the sign
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    for (int slice = 0; slice < 8; slice++) {
      block.slices[slice].indices.row[row] = word_at(stored.indices[slice]);
      block.slices[slice].tops[row] = stored.tops[slice];
    }
  }
};

struct IQ1_M {
  static constexpr const char* kName = "IQ1_M";
  using Book = Codebook<IQ1_M, 2048>;

  struct Block : CodebookBlock<16, 5, 16> {
    uint16_t scales[3][kPanelRows];  // four in each, under a third of the last four
    Iq1Slice slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.125f, [&]<int Step>() KT_INLINED {
        auto four = S::zero_ints();
        if constexpr (Step < 3) {
          four = S::load_shorts(scales[Step]);
        } else {
          KT_UNROLL(I, 3, { four = four | S::template bits<12 - 4 * I, 15u << 4 * I>(S::load_shorts(scales[I])); });
        }
        return spread_lanes<S, 3>(four);
      });
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      return slices[index].unpack<S, Book, 4, 3, 4>();
    }
  };

  struct Stored {
    uint8_t indices[8][4];
    uint16_t tops[8];    // for each run, three bits of index and a sign
    uint16_t scales[4];  // four of three bits, under a quarter of the factor
  };

  static void pack(const Stored& stored, Block& block, int row) {
    unsigned d = 0;
    for (int i = 0; i < 4; i++) d |= stored.scales[i] >> 12 << 4 * i;
    block.d[row] = {static_cast<uint16_t>(d)};
    for (int i = 0; i < 3; i++) {
      block.scales[i][row] = static_cast<uint16_t>((stored.scales[i] & 0xfff) | stored.scales[3] >> 4 * i << 12);
    }
    for (int slice = 0; slice < 8; slice++) {
      block.slices[slice].indices.row[row] = word_at(stored.indices[slice]);
      block.slices[slice].tops[row] = stored.tops[slice];
    }
  }
};

}  // namespace kt
