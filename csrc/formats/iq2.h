#pragma once

#include "formats/codebook.h"

namespace kt {

inline constexpr Levels kIq2Levels({8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43, 0, 0, 0, 0, 0}, 128);

// A slice is four runs. `high.operator()<Run>()` gives the bits of a run's index above its byte in `indices`.
template <class S, class Book, class High>
KT_INLINE LevelSlice<S, kIq2Levels, Nibbles<S>> iq2_slice(const Line& indices, typename S::Ints signs, High high) {
  Nibbles<S> nibbles;
  KT_UNROLL(Run, 4, {
    const auto index = byte_of<S, Run>(indices) | high.template operator()<Run>();
    nibbles.words[Run] = S::template gather<Book>(index) | signs_of_run<S, Run>(signs);
  });
  return {nibbles};
}

struct IQ2_XXS {
  static constexpr const char* kName = "IQ2_XXS";
  using Book = Codebook<IQ2_XXS, 256>;

  struct Block : CodebookBlock<32, 8, 128> {
    struct {
      Line indices, signs;
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.125f, [&]<int Step>() KT_INLINED { return scales_above_signs<S>(slices + 4 * Step); });
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      return iq2_slice<S, Book>(slices[index].indices, with_eighth_signs<S>(slices[index].signs),
                                [&]<int Run>() KT_INLINED { return S::zero_ints(); });
    }
  };

  struct Stored {
    Half d;
    struct {
      uint8_t indices[4], signs[4];  // seven signs for each run, and then the scale
    } slices[8];
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    for (int slice = 0; slice < 8; slice++) {
      const uint32_t signs = word_at(stored.slices[slice].signs);
      block.slices[slice].indices.row[row] = word_at(stored.slices[slice].indices);
      block.slices[slice].signs.row[row] = sign_planes<7>(signs) | (signs & 0xf0000000);
    }
  }
};

struct IQ2_XS {
  static constexpr const char* kName = "IQ2_XS";
  using Book = Codebook<IQ2_XS, 512>;

  struct Block : CodebookBlock<16, 8, 128> {
    Codes<4, 4> scales;
    struct {
      Line indices, signs;  // the ninth bit of each index is above the signs
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.125f, [&]<int Step>() KT_INLINED { return scales.unpack<S, Step>(); });
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      const Line& signs = slices[index].signs;
      return iq2_slice<S, Book>(slices[index].indices, with_eighth_signs<S>(signs), [&]<int Run>() KT_INLINED {
        return S::template bits<20 + Run, 0x100>(S::load_words(&signs));
      });
    }
  };

  struct Stored {
    Half d;
    uint16_t runs[8][4];  // nine bits of index, and then seven signs
    uint8_t scales[8];
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    block.scales.fill_row(row, [&](int step) KT_INLINED { return paired_nibbles(stored.scales, step); });
    for (int slice = 0; slice < 8; slice++) {
      uint32_t indices = 0, signs = 0, ninth_bits = 0;
      for (int run = 0; run < 4; run++) {
        const uint32_t bits = stored.runs[slice][run];
        indices |= (bits & 0xff) << 8 * run;
        ninth_bits |= (bits >> 8 & 1) << run;
        signs |= bits >> 9 << 7 * run;
      }
      block.slices[slice].indices.row[row] = indices;
      block.slices[slice].signs.row[row] = sign_planes<7>(signs) | ninth_bits << 28;
    }
  }
};

struct IQ2_S {
  static constexpr const char* kName = "IQ2_S";
  using Book = Codebook<IQ2_S, 1024>;

  struct Block : CodebookBlock<16, 8, 128> {
    Codes<4, 4> scales;
    struct {
      Line indices, signs;
      uint8_t index_tops[kPanelRows];
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.125f, [&]<int Step>() KT_INLINED { return scales.unpack<S, Step>(); });
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      const auto tops = S::load_bytes(slices[index].index_tops);
      return iq2_slice<S, Book>(slices[index].indices, S::load_words(&slices[index].signs),
                                [&]<int Run>() KT_INLINED { return S::template bits<2 * Run - 8, 0x300>(tops); });
    }
  };

  struct Stored {
    Half d;
    uint8_t indices[8][4], signs[8][4];
    uint8_t index_tops[8];  // two bits for each run
    uint8_t scales[8];
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    block.scales.fill_row(row, [&](int step) KT_INLINED { return paired_nibbles(stored.scales, step); });
    for (int slice = 0; slice < 8; slice++) {
      block.slices[slice].indices.row[row] = word_at(stored.indices[slice]);
      block.slices[slice].signs.row[row] = sign_planes<8>(word_at(stored.signs[slice]));
      block.slices[slice].index_tops[row] = stored.index_tops[slice];
    }
  }
};

}  // namespace kt
