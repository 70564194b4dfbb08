// The intrinsics, and the few 128-bit helpers that the x86 instruction sets share.
#pragma once

// GCC 12 warns of the deliberately undefined vectors inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "formats/panel.h"

namespace kt {
namespace {

struct X86 {
  template <class T>
  static constexpr T min(T a, T b) {
    return a < b ? a : b;
  }

  // Without VNNI, those whose int16 sums still hold a whole group.
  static constexpr int widest_alike(int bits, int group) {
    const int widest = group == 16 ? 6 : 5;
    return bits < widest ? widest : bits;
  }

  template <int Count>
  static KT_INLINE int sum_codes(const int8_t* codes) {
    const __m128i pairs = add_lanes<Count>(codes);
    return _mm_cvtsi128_si32(_mm_madd_epi16(pairs, _mm_set1_epi16(1)));
  }

  // 8 by 8 floats of a square that is 16 wide.
  static KT_INLINE void transpose_quarter(const float* from, float* to) {
    KT_UNROLL(Side, 2, {
      __m256 rows[4];  // four columns of rows i and i + 4
      KT_UNROLL(I, 4, {
        const float* row = from + 16 * I + 4 * Side;
        rows[I] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(row)), _mm_loadu_ps(row + 64), 1);
      });
      const __m256 low[] = {_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])};
      const __m256 high[] = {_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
      _mm256_storeu_ps(to + 64 * Side, _mm256_shuffle_ps(low[0], low[1], 0b01'00'01'00));
      _mm256_storeu_ps(to + 64 * Side + 16, _mm256_shuffle_ps(low[0], low[1], 0b11'10'11'10));
      _mm256_storeu_ps(to + 64 * Side + 32, _mm256_shuffle_ps(high[0], high[1], 0b01'00'01'00));
      _mm256_storeu_ps(to + 64 * Side + 48, _mm256_shuffle_ps(high[0], high[1], 0b11'10'11'10));
    });
  }

 protected:
  // A shuffle has 16 entries, and gives zero for a negative index. So a longer table is the XOR of these parts, where
  // each is looked up with the index less its own start.
  template <const auto& Table>
  static constexpr auto kParts = [] {
    auto parts = Table;
    for (size_t i = 16; i < sizeof Table; i++) parts.codes[i] ^= Table.codes[i - 16];
    return parts;
  }();

  // In the lowest 32 bits: the sum of bytes 0 and 1 of every word, and that of bytes 2 and 3, as int16.
  template <int Count>
  static KT_INLINE __m128i add_lanes(const int8_t* codes) {
    __m128i sums = _mm_setzero_si128();
    for (int i = 0; i < Count; i += 16) {
      const auto* from = reinterpret_cast<const __m128i*>(codes + i);
      const __m128i bytes = Count == 8 ? _mm_loadl_epi64(from) : _mm_loadu_si128(from);
      sums = _mm_add_epi16(sums, _mm_maddubs_epi16(_mm_set1_epi8(1), bytes));
    }
    sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0b01'00'11'10));
    return _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0b10'11'00'01));
  }

  // Extending the sign and shifting leaves a second copy of it, where a Half has the top bit of its exponent.
  static KT_INLINE __m256i halves_of(const E4M3* from) {
    const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load128(from)), 7);
    return _mm256_andnot_si256(_mm256_set1_epi16(0x4000), shifted);
  }
  static KT_INLINE __m128i load128(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

  static KT_INLINE __m256 add8(__m256 a, __m256 b) { return _mm256_add_ps(a, b); }
  static KT_INLINE __m256 max8(__m256 a, __m256 b) { return _mm256_max_ps(a, b); }
  static KT_INLINE __m256 max_bits8(__m256 a, __m256 b) {
    return _mm256_castsi256_ps(_mm256_max_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
  }
  // Combines 16 lanes, always in the same order.
  template <auto Combine>
  static KT_INLINE float reduce(__m256 low, __m256 high) {
    __m256 v = Combine(low, high);
    v = Combine(v, _mm256_permute2f128_ps(v, v, 1));
    v = Combine(v, _mm256_permute_ps(v, 0b01'00'11'10));
    return _mm256_cvtss_f32(Combine(v, _mm256_permute_ps(v, 0b10'11'00'01)));
  }
};

}  // namespace
}  // namespace kt
