// AVX-512 with VNNI. See kernels/portable/simd.h for what each name means.
#pragma once

#include "kernels/x86.h"

namespace kt {
namespace {

struct Simd : X86 {
  // Two multipliers need 8 independent sums to hide VNNI's latency, and 12 to hide that of the BF16 product.
  static constexpr int kStreamTile = 4, kIntegerTile = 8, kFloatTile = 12, kAttentionTile = 6;
  static constexpr size_t kStreamAhead = 4096;
  static constexpr bool kHasBFloatDot = false;

  struct Floats {
    __m512 all;
    friend KT_INLINE Floats operator+(Floats a, Floats b) { return {_mm512_add_ps(a.all, b.all)}; }
    friend KT_INLINE Floats operator-(Floats a, Floats b) { return {_mm512_sub_ps(a.all, b.all)}; }
    friend KT_INLINE Floats operator*(Floats a, Floats b) { return {_mm512_mul_ps(a.all, b.all)}; }
    friend KT_INLINE Floats operator/(Floats a, Floats b) { return {_mm512_div_ps(a.all, b.all)}; }
  };

  struct Ints {
    __m512i all;
    friend KT_INLINE Ints operator+(Ints a, Ints b) { return {_mm512_add_epi32(a.all, b.all)}; }
    friend KT_INLINE Ints operator-(Ints a, Ints b) { return {_mm512_sub_epi32(a.all, b.all)}; }
    friend KT_INLINE Ints operator*(Ints a, Ints b) { return {_mm512_mullo_epi32(a.all, b.all)}; }
    friend KT_INLINE Ints operator|(Ints a, Ints b) { return {_mm512_or_si512(a.all, b.all)}; }
    friend KT_INLINE Ints operator^(Ints a, Ints b) { return {_mm512_xor_si512(a.all, b.all)}; }
  };

  static KT_INLINE Floats splat(float value) { return {_mm512_set1_ps(value)}; }
  static KT_INLINE Floats load(const float* from) { return {_mm512_loadu_ps(from)}; }
  static KT_INLINE Floats load(const Half* from) {
    return {_mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)))};
  }
  static KT_INLINE Floats load(const E4M3* from) { return {_mm512_cvtph_ps(halves_of(from))}; }
  static KT_INLINE void store(float* to, Floats v) { _mm512_storeu_ps(to, v.all); }
  static KT_INLINE void store(Half* to, Floats v) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtps_ph(v.all, _MM_FROUND_TO_NEAREST_INT));
  }
  static KT_INLINE void store_rounded(int8_t* to, Floats first, Floats second) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(first.all)));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 16), _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(second.all)));
  }

  static KT_INLINE Floats fma(Floats a, Floats b, Floats c) { return {_mm512_fmadd_ps(a.all, b.all, c.all)}; }
  static KT_INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
    return {_mm512_mask_blend_ps(_mm512_cmp_ps_mask(a.all, b.all, _CMP_LT_OQ), no.all, yes.all)};
  }
  static KT_INLINE Floats larger(Floats a, Floats b) { return {_mm512_max_ps(a.all, b.all)}; }
  static KT_INLINE Floats larger_magnitude(Floats magnitudes, Floats v) {
    const Ints absolute = bits<0, 0x7fffffff>({_mm512_castps_si512(v.all)});
    return {_mm512_castsi512_ps(_mm512_max_epi32(_mm512_castps_si512(magnitudes.all), absolute.all))};
  }
  static KT_INLINE Floats low_bits_as_exponent(Floats v) {
    return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(v.all), 23))};
  }
  static KT_INLINE float sum(Floats v) { return reduce_halves<add8>(v); }
  static KT_INLINE float largest(Floats v) { return reduce_halves<larger8>(v); }
  static KT_INLINE float largest_magnitude(Floats v) { return reduce_halves<larger_bits8>(v); }

  static KT_INLINE Ints zero_ints() { return {_mm512_setzero_si512()}; }
  static KT_INLINE Ints load_words(const void* from) { return {_mm512_loadu_si512(from)}; }
  static KT_INLINE Ints splat_word(const void* from) {
    return {_mm512_set1_epi32(static_cast<int>(word_at(static_cast<const uint8_t*>(from))))};
  }
  static KT_INLINE Ints splat_int(uint32_t value) { return splat_word(&value); }
  static KT_INLINE Ints load_bytes(const void* from) { return {_mm512_cvtepu8_epi32(load128(from))}; }
  static KT_INLINE Ints load_shorts(const void* from) {
    return {_mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(from)))};
  }
  template <const auto& Table>
  static KT_INLINE Ints lookup(Ints v) {
    return {_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load128(Table.codes)), v.all)};
  }
  template <class Book>
  static KT_INLINE Ints gather(Ints v) {
    return {_mm512_i32gather_epi32(v.all, Book::entries, 4)};
  }
  static KT_INLINE Floats as_floats(Ints v) { return {_mm512_castsi512_ps(v.all)}; }
  template <int Shift, uint32_t Mask>
  static KT_INLINE Ints bits(Ints v) {
    if constexpr (Shift > 0) v = {_mm512_srli_epi32(v.all, Shift)};
    if constexpr (Shift < 0) v = {_mm512_slli_epi32(v.all, -Shift)};
    return {_mm512_and_si512(v.all, _mm512_set1_epi32(static_cast<int>(Mask)))};
  }
  static KT_INLINE Floats to_floats(Ints v) { return {_mm512_cvtepi32_ps(v.all)}; }
  static KT_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
    return {_mm512_dpwssd_epi32(sums.all, a.all, b.all)};
  }
  template <int Which>
  static KT_INLINE Floats bfloat_half(Ints v) {
    const __m512i half = Which ? bits<0, 0xffff0000>(v).all : _mm512_slli_epi32(v.all, 16);
    return {_mm512_castsi512_ps(half)};
  }

  // One int32 sum in each lane, and one instruction for each step.
  template <int Bits, int Zero>
  struct Dot {
    static constexpr int kSafeSteps = kSliceSteps;
    static constexpr bool kNeedsStart = Zero != 0;

    template <int Columns>
    static KT_INLINE int32_t start(const int8_t* codes) {
      return -Zero * sum_codes<Columns>(codes);
    }
    static KT_INLINE Ints weights(Ints codes) { return codes; }
    static KT_INLINE Ints add(Ints dot, Ints weights, Ints activations) {
      return {_mm512_dpbusd_epi32(dot.all, weights.all, activations.all)};
    }
    template <int Byte>
    static KT_INLINE Ints scale(Ints bytes) {
      return {_mm512_srai_epi32(_mm512_slli_epi32(bytes.all, 24 - 8 * Byte), 24)};
    }
    static KT_INLINE Ints scaled(Ints dot, Ints scale) { return {_mm512_mullo_epi32(dot.all, scale.all)}; }
    static KT_INLINE Ints widened(Ints dot) { return dot; }
  };

 private:
  template <auto Combine>
  static KT_INLINE float reduce_halves(Floats v) {
    return reduce<Combine>(_mm512_castps512_ps256(v.all), _mm512_extractf32x8_ps(v.all, 1));
  }
};

}  // namespace
}  // namespace kt
