#pragma once

#include "formats/codebook.h"

namespace kt {

// An entry has four values, so it is one step, and each run of eight signs takes two.
template <class S, class Book, const auto& Table>
struct Iq3Runs {
  EntriesOf<S, Book> entries[2];
  typename S::Ints signs;

  // All eight entries would not fit the registers of AVX2, so each step looks up its own.
  KT_INLINE const Iq3Runs& look_up() const { return *this; }

  template <int Step>
  KT_INLINE typename S::Ints step() const {
    const auto sign = S::template bits<Step % 2 * 4 + Step / 2 - 3, 0x08080808>(signs);
    return S::template lookup<Table>(entries[Step / 4].template at<Step % 4>() | sign);
  }
};

// Half of GGML's, since narrower codes need their sums widened less often.
inline constexpr Levels kIq3XxsLevels({2, 6, 10, 14, 18, 22, 26, 31, -2, -6, -10, -14, -18, -22, -26, -31}, 32);

struct IQ3_XXS {
  static constexpr const char* kName = "IQ3_XXS";
  using Book = Codebook<IQ3_XXS, 256, 4>;

  struct Block : CodebookBlock<32, 6, 32> {
    struct {
      Line indices[2], signs;
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.5f, [&]<int Step>() KT_INLINED { return scales_above_signs<S>(slices + 4 * Step); });
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      Iq3Runs<S, Book, kIq3XxsLevels> runs;
      KT_UNROLL(I, 2, { runs.entries[I].set(slices[index].indices[I], S::zero_ints()); });
      runs.signs = with_eighth_signs<S>(slices[index].signs);
      return runs;
    }
  };

  struct Stored {
    Half d;
    uint8_t indices[8][2][4];
    uint8_t signs[8][4];  // seven for each run, and then the scale
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    KT_UNROLL(I, 8, {
      for (int i = 0; i < 2; i++) rows.copy(stored.indices[I][i], block.slices[I].indices[i].row);
      rows.put(seven_sign_planes(rows.get(stored.signs[I])), block.slices[I].signs.row);
    });
  }
};

inline constexpr Levels kIq3SLevels({1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}, 16);

struct IQ3_S {
  static constexpr const char* kName = "IQ3_S";
  using Book = Codebook<IQ3_S, 512, 4>;

  struct Block : CodebookBlock<32, 5, 16> {
    Codes<4, 2> scales;
    IndexTops<1, 2 * kSlices> tops;
    struct {
      Line indices[2], signs;
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(1, [&]<int Step>() KT_INLINED { return scales.unpack<S, Step>(); });
    }
    template <class S>
    KT_INLINE auto runs(int index) const {
      Iq3Runs<S, Book, kIq3SLevels> runs;
      KT_UNROLL(I, 2, { runs.entries[I].set(slices[index].indices[I], tops.at<S>(2 * index + I)); });
      runs.signs = S::load_words(&slices[index].signs);
      return runs;
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      return runs<S>(index);
    }
  };

  struct Stored {
    Half d;
    uint8_t indices[8][2][4], ninth_bits[8], signs[8][4], scales[4];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    block.scales.fill(rows, [&](int step) KT_INLINED { return paired_nibbles(rows, stored.scales, step); });
    KT_UNROLL(I, 8, {
      for (int i = 0; i < 2; i++) rows.copy(stored.indices[I][i], block.slices[I].indices[i].row);
      rows.put(sign_planes(rows.get(stored.signs[I])), block.slices[I].signs.row);
    });
    block.tops.fill(rows, [&](int i) KT_INLINED { return spread<1>(rows.get(stored.ninth_bits[i / 2]) >> i % 2 * 4); });
  }
};

}  // namespace kt
