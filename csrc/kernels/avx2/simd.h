// AVX2 with FMA and F16C. A vector is a pair of registers. See kernels/portable/simd.h for what each name means.
#pragma once

#include "kernels/avx2/entries.h"
#include "kernels/x86.h"

namespace kt {
namespace {

struct Simd : X86 {
  // Of 16 registers, each token's running sum takes two, and the weights, an activation and a product take four.
  static constexpr int kStreamTile = 3, kIntegerTile = 4, kFloatTile = 6, kAttentionTile = 6, kPanelTile = 1;
  static constexpr int kStreamRuns = 2;  // a tenth faster than 1 on Zen 3
  static constexpr size_t kStreamAhead = 2048;
  static constexpr bool kHasBFloatDot = false;

#define KT_BOTH(function, a, b)                \
  {                                            \
    function(a.lo, b.lo), function(a.hi, b.hi) \
  }

  struct Floats {
    __m256 lo, hi;
    friend KT_INLINE Floats operator+(Floats a, Floats b) { return KT_BOTH(_mm256_add_ps, a, b); }
    friend KT_INLINE Floats operator-(Floats a, Floats b) { return KT_BOTH(_mm256_sub_ps, a, b); }
    friend KT_INLINE Floats operator*(Floats a, Floats b) { return KT_BOTH(_mm256_mul_ps, a, b); }
    friend KT_INLINE Floats operator/(Floats a, Floats b) { return KT_BOTH(_mm256_div_ps, a, b); }
  };

  struct Ints {
    __m256i lo, hi;
    friend KT_INLINE Ints operator+(Ints a, Ints b) { return KT_BOTH(_mm256_add_epi32, a, b); }
    friend KT_INLINE Ints operator-(Ints a, Ints b) { return KT_BOTH(_mm256_sub_epi32, a, b); }
    friend KT_INLINE Ints operator*(Ints a, Ints b) { return KT_BOTH(_mm256_mullo_epi32, a, b); }
    friend KT_INLINE Ints operator|(Ints a, Ints b) { return KT_BOTH(_mm256_or_si256, a, b); }
    friend KT_INLINE Ints operator^(Ints a, Ints b) { return KT_BOTH(_mm256_xor_si256, a, b); }
  };

  static KT_INLINE Floats splat(float value) { return {_mm256_set1_ps(value), _mm256_set1_ps(value)}; }
  static KT_INLINE Floats load(const float* from) { return {_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)}; }
  static KT_INLINE Floats load(const Half* from) {
    const auto* halves = reinterpret_cast<const __m128i*>(from);
    return {_mm256_cvtph_ps(_mm_loadu_si128(halves)), _mm256_cvtph_ps(_mm_loadu_si128(halves + 1))};
  }
  static KT_INLINE Floats load(const E4M3* from) {
    const __m256i halves = halves_of(from);
    return {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)), _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
  }
  static KT_INLINE void store(float* to, Floats v) { _mm256_storeu_ps(to, v.lo), _mm256_storeu_ps(to + 8, v.hi); }
  static KT_INLINE void store(Half* to, Floats v) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(v.lo, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 8), _mm256_cvtps_ph(v.hi, _MM_FROUND_TO_NEAREST_INT));
  }
  static KT_INLINE void store_rounded(int8_t* to, Floats first, Floats second) {
    const __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(first.lo), _mm256_cvtps_epi32(first.hi)),
                           _mm256_packs_epi32(_mm256_cvtps_epi32(second.lo), _mm256_cvtps_epi32(second.hi)));
    // Packing works within each 128-bit half, and leaves the words interleaved.
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_permutevar8x32_epi32(bytes, order));
  }

  static KT_INLINE Floats fma(Floats a, Floats b, Floats c) {
    return {_mm256_fmadd_ps(a.lo, b.lo, c.lo), _mm256_fmadd_ps(a.hi, b.hi, c.hi)};
  }
  static KT_INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
    return {_mm256_blendv_ps(no.lo, yes.lo, _mm256_cmp_ps(a.lo, b.lo, _CMP_LT_OQ)),
            _mm256_blendv_ps(no.hi, yes.hi, _mm256_cmp_ps(a.hi, b.hi, _CMP_LT_OQ))};
  }
  static KT_INLINE Floats max(Floats a, Floats b) { return KT_BOTH(max8, a, b); }
  static KT_INLINE Floats max_abs(Floats magnitudes, Floats v) {
    const Floats absolute = as_floats(bits<0, 0x7fffffff>(as_ints(v)));
    return KT_BOTH(max_bits8, magnitudes, absolute);
  }
  static KT_INLINE Floats low_bits_as_exponent(Floats v) { return as_floats(shift_left<23>(as_ints(v))); }
  static KT_INLINE float sum(Floats v) { return reduce<add8>(v.lo, v.hi); }
  static KT_INLINE float reduce_max(Floats v) { return reduce<max8>(v.lo, v.hi); }
  static KT_INLINE float reduce_max_abs(Floats v) { return reduce<max_bits8>(v.lo, v.hi); }

  static KT_INLINE Ints zero_ints() { return both(_mm256_setzero_si256()); }
  static KT_INLINE Ints load_words(const void* from) {
    const auto* words = static_cast<const __m256i*>(from);
    return {_mm256_loadu_si256(words), _mm256_loadu_si256(words + 1)};
  }
  static KT_INLINE Ints splat_word(const void* from) {
    return both(_mm256_set1_epi32(static_cast<int>(word_at(static_cast<const uint8_t*>(from)))));
  }
  static KT_INLINE Ints splat_int(uint32_t value) { return splat_word(&value); }
  static KT_INLINE Ints load_bytes(const void* from) {
    const auto half = [&](int first) KT_INLINED {
      return _mm256_cvtepu8_epi32(
          _mm_loadl_epi64(reinterpret_cast<const __m128i*>(static_cast<const char*>(from) + first)));
    };
    return {half(0), half(8)};
  }
  static KT_INLINE Ints load_shorts(const void* from) {
    return {_mm256_cvtepu16_epi32(load128(from)), _mm256_cvtepu16_epi32(load128(static_cast<const char*>(from) + 16))};
  }
  template <const auto& Table>
  static KT_INLINE Ints lookup(Ints v) {
    Ints codes = zero_ints();
    KT_UNROLL(I, sizeof Table / 16, {
      Ints part = both(_mm256_broadcastsi128_si256(load128(kParts<Table>.codes + 16 * I)));
      Ints start = both(_mm256_set1_epi8(16 * I)), within = KT_BOTH(_mm256_sub_epi8, v, start);
      codes = codes ^ Ints KT_BOTH(_mm256_shuffle_epi8, part, within);
    });
    return codes;
  }
  template <class Book>
  struct Entries {
    static constexpr bool kThroughMemory = BlendedEntries<Book>::kThroughMemory;
    BlendedEntries<Book> halves[2];

    KT_INLINE void set(const Line& indices, Ints tops) {
      halves[0].set(indices.row, tops.lo), halves[1].set(indices.row + 8, tops.hi);
    }

    template <int Byte>
    KT_INLINE Ints at() const {
      return {halves[0].template at<Byte>(), halves[1].template at<Byte>()};
    }
  };
  static KT_INLINE Ints shift_right(Ints v, int count) {
    const Ints counts = splat_int(count);
    return KT_BOTH(_mm256_srlv_epi32, v, counts);
  }
  static KT_INLINE Floats as_floats(Ints v) { return {_mm256_castsi256_ps(v.lo), _mm256_castsi256_ps(v.hi)}; }
  template <int Shift, uint32_t Mask>
  static KT_INLINE Ints bits(Ints v) {
    if constexpr (Shift > 0) v = {_mm256_srli_epi32(v.lo, Shift), _mm256_srli_epi32(v.hi, Shift)};
    if constexpr (Shift < 0) v = shift_left<-Shift>(v);
    const Ints mask = both(_mm256_set1_epi32(static_cast<int>(Mask)));
    return KT_BOTH(_mm256_and_si256, v, mask);
  }
  static KT_INLINE Floats to_floats(Ints v) { return {_mm256_cvtepi32_ps(v.lo), _mm256_cvtepi32_ps(v.hi)}; }
  template <int Which>
  static KT_INLINE Floats bfloat_half(Ints v) {
    return as_floats(Which ? bits<0, 0xffff0000>(v) : shift_left<16>(v));
  }
  static KT_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
    return sums + Ints KT_BOTH(_mm256_madd_epi16, a, b);
  }

  // Two int16 sums in each lane: a multiply and an add for each step, and one widening multiply for each run.
  // They may wrap around on the way; once `start` has cancelled the zero point, the true sum fits.
  template <int Bits, int Zero>
  struct Dot {
    static constexpr int kSafeSteps = 32767 / (2 * 127 * (Zero ? Zero : (1 << Bits) - 1));
    static constexpr bool kNeedsStart = Zero != 0;
    static_assert(Bits < 8);

    template <int Columns>
    static KT_INLINE int32_t start(const int8_t* codes) {
      return _mm_cvtsi128_si32(_mm_mullo_epi16(add_lanes<Columns>(codes), _mm_set1_epi16(-Zero)));
    }
    static KT_INLINE Ints weights(Ints codes) { return codes; }
    static KT_INLINE Ints add(Ints dot, Ints weights, Ints activations) {
      const Ints products = KT_BOTH(_mm256_maddubs_epi16, weights, activations);
      return in_order(KT_BOTH(_mm256_add_epi16, dot, products));
    }
    template <int Byte>
    static KT_INLINE Ints scale(Ints bytes) {
      // The byte goes to the top of both int16, and an arithmetic shift extends its sign.
      constexpr int kFirst = 0x01010101 * Byte, kNext = 0x04040404;
      const Ints pick = both(
          _mm256_broadcastsi128_si256(_mm_setr_epi32(kFirst, kFirst + kNext, kFirst + 2 * kNext, kFirst + 3 * kNext)));
      const Ints spread = KT_BOTH(_mm256_shuffle_epi8, bytes, pick);
      return {_mm256_srai_epi16(spread.lo, 8), _mm256_srai_epi16(spread.hi, 8)};
    }
    static KT_INLINE Ints scaled(Ints dot, Ints scale) { return KT_BOTH(_mm256_madd_epi16, dot, scale); }
    static KT_INLINE Ints widened(Ints dot) { return scaled(dot, both(_mm256_set1_epi16(1))); }
  };

  // For kernels/avx2/short_sums.h, which has the codes of a full byte.
  static KT_INLINE Ints add_shorts(Ints a, Ints b) { return KT_BOTH(_mm256_add_epi16, a, b); }
  static KT_INLINE Ints low_bytes(Ints v) { return bits<0, 0x00ff00ff>(v); }
  static KT_INLINE Ints high_bytes(Ints v) { return {_mm256_srli_epi16(v.lo, 8), _mm256_srli_epi16(v.hi, 8)}; }
  template <int Byte>
  static KT_INLINE Ints byte_as_int(Ints bytes) {
    const Ints on_top = shift_left<24 - 8 * Byte>(bytes);
    return {_mm256_srai_epi32(on_top.lo, 24), _mm256_srai_epi32(on_top.hi, 24)};
  }

  // For kernels/avx2/split_levels.h.
  template <int Bit>
  static KT_INLINE Ints if_set(Ints flags, Ints yes, Ints no) {
    const Floats signs = as_floats(shift_left<31 - Bit>(flags)), a = as_floats(no), b = as_floats(yes);
    return as_ints({_mm256_blendv_ps(a.lo, b.lo, signs.lo), _mm256_blendv_ps(a.hi, b.hi, signs.hi)});
  }

  // Left alone, the compiler regroups integer sums to do every multiply first, and spills the products.
  static KT_INLINE Ints in_order(Ints v) {
    __m256i lo = v.lo, hi = v.hi;
    asm volatile("" : "+x"(lo), "+x"(hi));
    return {lo, hi};
  }

 protected:
  static KT_INLINE Ints both(__m256i v) { return {v, v}; }
  static KT_INLINE Ints as_ints(Floats v) { return {_mm256_castps_si256(v.lo), _mm256_castps_si256(v.hi)}; }
  template <int Shift>
  static KT_INLINE Ints shift_left(Ints v) {
    return {_mm256_slli_epi32(v.lo, Shift), _mm256_slli_epi32(v.hi, Shift)};
  }

#undef KT_BOTH
};

}  // namespace
}  // namespace kt
