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

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    for (int slice = 0; slice < 8; slice++) {
      const uint32_t signs = word_at(stored.slices[slice].signs);
      block.slices[slice].indices.row[row] = word_at(stored.slices[slice].indices);
      block.slices[slice].signs.row[row] = sign_planes(spread<7>(signs)) | (signs & 0xf0000000);
    }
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

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    block.last_scales.fill_row(row, [&](int step) KT_INLINED { return paired_nibbles(stored.scales + 4, step); });
    uint32_t tops = 0;
    for (int slice = 0; slice < 8; slice++) {
      uint32_t indices = 0, uppers = 0;
      for (int run = 0; run < 4; run++) {
        indices |= uint32_t{stored.runs[slice][run][0]} << 8 * run;
        uppers |= uint32_t{stored.runs[slice][run][1]} << 8 * run;
      }
      tops |= (uppers & 0x01010101) << slice;
      block.slices[slice].indices.row[row] = indices;
      block.slices[slice].signs.row[row] = sign_planes(uppers >> 1 & 0x7f7f7f7f) | word_at(stored.scales) >> 4 * slice
                                                                                                                 << 28;
    }
    block.tops.lines[0].row[row] = tops;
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

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    block.scales.fill_row(row, [&](int step) KT_INLINED { return paired_nibbles(stored.scales, step); });
    for (int slice = 0; slice < 8; slice++) {
      block.slices[slice].indices.row[row] = word_at(stored.indices[slice]);
      block.slices[slice].signs.row[row] = sign_planes(word_at(stored.signs[slice]));
    }
    block.tops.fill_row(row, [&](int slice) KT_INLINED { return spread<2>(stored.index_tops[slice]); });
  }
};

}  // namespace kt
