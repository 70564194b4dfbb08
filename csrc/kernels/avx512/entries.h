// Two ways to look up a codebook for 16 rows. See GatheredEntries in formats/codebook.h.
#pragma once

#include "kernels/avx2/entries.h"

namespace kt {
namespace {

template <class Ints, class Book>
struct JoinedEntries {
  static constexpr bool kThroughMemory = BlendedEntries<Book>::kThroughMemory;
  BlendedEntries<Book> halves[2];

  KT_INLINE void set(const Line& indices, Ints tops) {
    halves[0].set(indices.row, _mm512_castsi512_si256(tops.all));
    halves[1].set(indices.row + 8, _mm512_extracti64x4_epi64(tops.all, 1));
  }
  template <int Byte>
  KT_INLINE Ints at() const {
    return {
        _mm512_inserti64x4(_mm512_castsi256_si512(halves[0].template at<Byte>()), halves[1].template at<Byte>(), 1)};
  }
};

// Goes through the whole book. Each permute looks 32 indices up in 64 folded entries.
template <class Ints, class Book>
class PermutedEntries {
 public:
  KT_INLINE void set(const Line& indices, Ints tops) {
    const __m512i low = _mm512_loadu_si512(&indices);
    pairs_ =
        search<0, Book::kEntries>({{low, _mm512_srli_epi16(low, 8)}}, {{tops.all, _mm512_srli_epi16(tops.all, 8)}});
  }

  template <int Byte>
  KT_INLINE Ints at() const {
    constexpr int kFirst = 0x01000100 + Byte / 2 * 0x02020202, kNext = 0x04040404;
    const __m128i pick = _mm_setr_epi32(kFirst, kFirst + kNext, kFirst + 2 * kNext, kFirst + 3 * kNext);
    const __m512i twice = _mm512_shuffle_epi8(pairs_.of[Byte % 2], _mm512_broadcast_i32x4(pick));
    const __m512i unfolded = _mm512_srlv_epi16(twice, _mm512_set1_epi32(Book::kFold << 16));
    return {_mm512_and_si512(unfolded, _mm512_set1_epi32(Book::kRankBits))};
  }

 private:
  // An int16 for each even byte of a line, and one for each odd byte.
  struct Shorts {
    __m512i of[2];
  };

  // Among the Count entries from First on. The next higher bit of an index chooses between the two halves.
  template <int First, int Count>
  static KT_INLINE Shorts search(const Shorts& low, const Shorts& tops) {
    Shorts found;
    if constexpr (Count == 64) {
      const __m512i a = _mm512_load_si512(Book::folded + First), b = _mm512_load_si512(Book::folded + First + 32);
      KT_UNROLL(I, 2, { found.of[I] = _mm512_permutex2var_epi16(a, low.of[I], b); });
    } else {
      constexpr int kHalf = Count / 2;
      const Shorts lower = search<First, kHalf>(low, tops), upper = search<First + kHalf, kHalf>(low, tops);
      const __m512i bit = _mm512_set1_epi16(kHalf < 256 ? kHalf : kHalf / 256);
      KT_UNROLL(I, 2, {
        const __mmask32 is_upper = _mm512_test_epi16_mask((kHalf < 256 ? low : tops).of[I], bit);
        found.of[I] = _mm512_mask_blend_epi16(is_upper, lower.of[I], upper.of[I]);
      });
    }
    return found;
  }

  Shorts pairs_;
};

}  // namespace
}  // namespace kt
