#pragma once

#include "formats/codebook.h"

namespace kt {

inline constexpr Levels kIq2Levels({8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43, 0, 0, 0, 0, 0}, 64);

struct Iq2Signs {
  template <class S, int Run>
  static KT_INLINE typename S::Ints of_run(typename S::Ints planes) {
    return S::template bits<Run - 3, kSignBits>(planes);
  }
};

template <class S, class Book>
using Iq2Runs = Runs<S, Book, kIq2Levels, Iq2Signs>;

struct IQ2_XXS {
  static constexpr const char* kName = "IQ2_XXS";
  using Book = Codebook<IQ2_XXS, 256, 8>;

  struct Block : CodebookBlock<32, 7, 64> {
    struct {
      Line indices, signs;
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.125f, [&]<int Step>() KT_INLINED { return scales_above_signs<S>(slices + 4 * Step); });
    }
    template <class S>
    KT_INLINE auto runs(int index) const {
      return Iq2Runs<S, Book>::of(slices[index].indices, S::zero_ints(), with_eighth_signs<S>(slices[index].signs));
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      return runs<S>(index).look_up();
    }
  };

  struct Stored {
    Half d;
    struct {
      uint8_t indices[4], signs[4];  // seven signs for each run, and then the scale
    } slices[8];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    KT_UNROLL(I, 8, {
      rows.copy(stored.slices[I].indices, block.slices[I].indices.row);
      rows.put(seven_sign_planes(rows.get(stored.slices[I].signs)), block.slices[I].signs.row);
    });
  }
};

struct IQ2_XS {
  static constexpr const char* kName = "IQ2_XS";
  using Book = Codebook<IQ2_XS, 512, 8>;

  struct Block : CodebookBlock<16, 7, 64> {
    Codes<4, 2> last_scales;  // the first eight are above the signs
    IndexTops<1, kSlices> tops;
    struct {
      Line indices, signs;
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.125f, [&]<int Step>() KT_INLINED {
        return Step < 2 ? scales_above_signs<S>(slices + Step % 2 * 4) : last_scales.unpack<S, Step % 2>();
      });
    }
    template <class S>
    KT_INLINE auto runs(int index) const {
      return Iq2Runs<S, Book>::of(slices[index].indices, tops.at<S>(index), with_eighth_signs<S>(slices[index].signs));
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      return runs<S>(index).look_up();
    }
  };

  struct Stored {
    Half d;
    uint8_t runs[8][4][2];  // nine bits of index, and then seven signs
    uint8_t scales[8];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    block.last_scales.fill(rows, [&](int step) KT_INLINED { return paired_nibbles(rows, stored.scales + 4, step); });
    // One byte of each of a slice's four runs.
    const auto bytes = [&](int slice, int which) KT_INLINED {
      const auto pair = [&](int run)
                            KT_INLINED { return rows.word(stored.runs[slice][run]) >> 8 * which & 0x00ff00ff; };
      return swap_places<3, 4>(pair(0) | pair(2) << 8);
    };
    KT_UNROLL(I, 8, {
      const auto scale = rows.word(stored.scales) >> 4 * I << 28;
      rows.put(bytes(I, 0), block.slices[I].indices.row);
      rows.put(sign_planes(bytes(I, 1) >> 1 & 0x7f7f7f7f) | scale, block.slices[I].signs.row);
    });
    block.tops.fill(rows, [&](int slice) KT_INLINED { return bytes(slice, 1); });
  }
};

struct IQ2_S {
  static constexpr const char* kName = "IQ2_S";
  using Book = Codebook<IQ2_S, 1024, 8>;

  struct Block : CodebookBlock<16, 7, 64> {
    Codes<4, 4> scales;
    IndexTops<2, kSlices> tops;
    struct {
      Line indices, signs;
    } slices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.125f, [&]<int Step>() KT_INLINED { return scales.unpack<S, Step>(); });
    }
    template <class S>
    KT_INLINE auto runs(int index) const {
      return Iq2Runs<S, Book>::of(slices[index].indices, tops.at<S>(index), S::load_words(&slices[index].signs));
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      return runs<S>(index).look_up();
    }
  };

  struct Stored {
    Half d;
    uint8_t indices[8][4], signs[8][4];
    uint8_t index_tops[8];  // two bits for each run
    uint8_t scales[8];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    block.scales.fill(rows, [&](int step) KT_INLINED { return paired_nibbles(rows, stored.scales, step); });
    KT_UNROLL(I, 8, {
      rows.copy(stored.indices[I], block.slices[I].indices.row);
      rows.put(sign_planes(rows.get(stored.signs[I])), block.slices[I].signs.row);
    });
    block.tops.fill(rows, [&](int slice) KT_INLINED { return spread<2>(rows.get(stored.index_tops[slice])); });
  }
};

}  // namespace kt
