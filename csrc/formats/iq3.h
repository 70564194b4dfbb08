#pragma once

#include "formats/codebook.h"

namespace kt {

// An entry has four values, so each run of eight signs takes two. `high.operator()<Step>()` gives an index's ninth bit.
template <class S, class Book, class High>
KT_INLINE Nibbles<S> iq3_nibbles(const Line (&indices)[2], typename S::Ints signs, High high) {
  const auto entry = [&]<int Step>() KT_INLINED {
    return S::template gather<Book>(byte_of<S, Step % 4>(indices[Step / 4]) | high.template operator()<Step>());
  };
  Nibbles<S> nibbles;
  KT_UNROLL(Run, 4, {
    const auto first = entry.template operator()<2 * Run>(), second = entry.template operator()<2 * Run + 1>();
    nibbles.words[Run] = first | S::template bits<-4, 0xf0f0f0f0>(second) | signs_of_run<S, Run>(signs);
  });
  return nibbles;
}

inline constexpr Levels kIq3XxsLevels({4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}, 128);

struct IQ3_XXS {
  static constexpr const char* kName = "IQ3_XXS";
  using Book = Codebook<IQ3_XXS, 256>;

  struct Block : CodebookBlock<32, 8, 128> {
    struct {
      Line indices[2], signs;
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.25f, [&]<int Step>() KT_INLINED { return scales_above_signs<S>(slices + 4 * Step); });
    }
    template <class S>
    KT_INLINE LevelSlice<S, kIq3XxsLevels, Nibbles<S>> slice(int index) const {
      return {iq3_nibbles<S, Book>(slices[index].indices, with_eighth_signs<S>(slices[index].signs),
                                   [&]<int Step>() KT_INLINED { return S::zero_ints(); })};
    }
  };

  struct Stored {
    Half d;
    uint8_t indices[8][2][4];
    uint8_t signs[8][4];  // seven for each run, and then the scale
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    for (int slice = 0; slice < 8; slice++) {
      const uint32_t signs = word_at(stored.signs[slice]);
      for (int i = 0; i < 2; i++) block.slices[slice].indices[i].row[row] = word_at(stored.indices[slice][i]);
      block.slices[slice].signs.row[row] = sign_planes<7>(signs) | (signs & 0xf0000000);
    }
  }
};

inline constexpr Levels kIq3SLevels({1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}, 16);

struct IQ3_S {
  static constexpr const char* kName = "IQ3_S";
  using Book = Codebook<IQ3_S, 512>;

  struct Block : CodebookBlock<32, 5, 16> {
    Codes<4, 2> scales;
    struct {
      Line indices[2], signs;
      uint8_t ninth_bits[kPanelRows];
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(1, [&]<int Step>() KT_INLINED { return scales.unpack<S, Step>(); });
    }
    template <class S>
    KT_INLINE LevelSlice<S, kIq3SLevels, Nibbles<S>> slice(int index) const {
      const auto ninth_bits = S::load_bytes(slices[index].ninth_bits);
      return {iq3_nibbles<S, Book>(slices[index].indices, S::load_words(&slices[index].signs),
                                   [&]<int Step>()
                                       KT_INLINED { return S::template bits<Step - 8, 0x100>(ninth_bits); })};
    }
  };

  struct Stored {
    Half d;
    uint8_t indices[8][2][4], ninth_bits[8], signs[8][4], scales[4];
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    block.scales.fill_row(row, [&](int step) KT_INLINED { return paired_nibbles(stored.scales, step); });
    for (int slice = 0; slice < 8; slice++) {
      for (int i = 0; i < 2; i++) block.slices[slice].indices[i].row[row] = word_at(stored.indices[slice][i]);
      block.slices[slice].signs.row[row] = sign_planes<8>(word_at(stored.signs[slice]));
      block.slices[slice].ninth_bits[row] = stored.ninth_bits[slice];
    }
  }
};

}  // namespace kt
