#pragma once

#include "formats/codebook.h"

namespace kt {

// In eighths: -1, 0 or 1, moved up by an eighth, or down if the nibble's sign is set.
inline constexpr Levels kIq1Levels({-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0}, 16);

// The sign of run r is bit First + Stride * r.
template <int First, int Stride>
struct Iq1Signs {
  template <class S, int Run>
  static KT_INLINE typename S::Ints of_run(typename S::Ints signs) {
    return where_set<S, First + Stride * Run, kSignBits>(signs);
  }
};

struct IQ1_S {
  static constexpr const char* kName = "IQ1_S";
  using Book = Codebook<IQ1_S, 2048, 8>;

  struct Block : CodebookBlock<32, 5, 16> {
    uint16_t tops[kSlices][kPanelRows];
    Line indices[kSlices];

    template <class S>
    KT_INLINE auto factors() const {
      return odd_factors<S>(0.125f, [&]<int Step>() KT_INLINED {
        auto bytes = S::zero_ints();
        KT_UNROLL(I, 4,
                  { bytes = bytes | S::template bits<12 - 8 * I, 7u << 8 * I>(S::load_shorts(tops[4 * Step + I])); });
        return bytes;
      });
    }
    template <class S>
    KT_INLINE auto runs(int index) const {
      const auto high = S::load_shorts(tops[index]);
      return Runs<S, Book, kIq1Levels, Iq1Signs<15, 0>>::of(indices[index], spread_lanes<S, 3>(high), high);
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      return runs<S>(index).look_up();
    }
  };

  struct Stored {
    Half d;
    uint8_t indices[8][4];
    uint16_t tops[8];  // three bits of each index, three of scale, and the sign
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    KT_UNROLL(I, 8, {
      rows.copy(stored.indices[I], block.indices[I].row);
      rows.copy(stored.tops[I], block.tops[I]);
    });
  }
};

struct IQ1_M {
  static constexpr const char* kName = "IQ1_M";
  using Book = Codebook<IQ1_M, 2048, 8>;

  struct Block : CodebookBlock<16, 5, 16> {
    uint16_t scales[3][kPanelRows];  // four in each, under a third of the last four
    IndexTops<4, kSlices> tops;
    Line indices[kSlices];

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
    KT_INLINE auto runs(int index) const {
      const auto high = tops.at<S>(index);
      return Runs<S, Book, kIq1Levels, Iq1Signs<3, 8>>::of(indices[index], S::template bits<0, 0x07070707>(high), high);
    }
    template <class S>
    KT_INLINE auto slice(int index) const {
      return runs<S>(index).look_up();
    }
  };

  struct Stored {
    uint8_t indices[8][4];
    uint16_t tops[8];    // for each run, three bits of index and a sign
    uint16_t scales[4];  // four of three bits, under a quarter of the factor
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    const auto scales = [&](int i) KT_INLINED { return rows.get(stored.scales[i]); };
    rows.put(scales(0) >> 12 | scales(1) >> 12 << 4 | scales(2) >> 12 << 8 | scales(3) >> 12 << 12, block.d);
    for (int i = 0; i < 3; i++) rows.put((scales(i) & 0xfff) | scales(3) >> 4 * i << 12, block.scales[i]);
    block.tops.fill(rows, [&](int slice) KT_INLINED { return spread<4>(rows.get(stored.tops[slice])); });
    KT_UNROLL(I, 8, { rows.copy(stored.indices[I], block.indices[I].row); });
  }
};

}  // namespace kt
