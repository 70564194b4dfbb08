// AVX-512 F, DQ, BW and VL, as on Skylake-X. See kernels/portable/simd.h for what each name means.
#pragma once

#include "kernels/avx512/entries.h"
#include "kernels/x86.h"

namespace kt {
namespace {

struct Simd : X86 {
  // With a broadcast for every multiply, Zen 5 reaches two thirds of its rate. So each serves two panels.
  static constexpr int kStreamTile = 2, kIntegerTile = 4, kFloatTile = 12, kAttentionTile = 12, kPanelTile = 2;
  static constexpr int kStreamRuns = 1;  // 4% faster than 2 on Zen 5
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
  static KT_INLINE Floats max(Floats a, Floats b) { return {_mm512_max_ps(a.all, b.all)}; }
  static KT_INLINE Floats max_abs(Floats magnitudes, Floats v) {
    const Ints absolute = bits<0, 0x7fffffff>({_mm512_castps_si512(v.all)});
    return {_mm512_castsi512_ps(_mm512_max_epi32(_mm512_castps_si512(magnitudes.all), absolute.all))};
  }
  static KT_INLINE Floats low_bits_as_exponent(Floats v) {
    return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(v.all), 23))};
  }
  static KT_INLINE float sum(Floats v) { return reduce_halves<add8>(v); }
  static KT_INLINE float reduce_max(Floats v) { return reduce_halves<max8>(v); }
  static KT_INLINE float reduce_max_abs(Floats v) { return reduce_halves<max_bits8>(v); }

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
    Ints codes = zero_ints();
    KT_UNROLL(I, sizeof Table / 16, {
      const __m512i part = _mm512_broadcast_i32x4(load128(kParts<Table>.codes + 16 * I));
      codes = codes ^ Ints{_mm512_shuffle_epi8(part, _mm512_sub_epi8(v.all, _mm512_set1_epi8(16 * I)))};
    });
    return codes;
  }
  // The permutes' work grows with the book. For IQ1's, Zen 5 is as fast without them, and Intel's have half its rate.
  template <class Book>
  using Entries = std::conditional_t<Book::kEntries <= 1024, PermutedEntries<Ints, Book>, JoinedEntries<Ints, Book>>;
  static KT_INLINE Ints shift_right(Ints v, int count) { return {_mm512_srlv_epi32(v.all, splat_int(count).all)}; }
  static KT_INLINE Floats as_floats(Ints v) { return {_mm512_castsi512_ps(v.all)}; }
  template <int Shift, uint32_t Mask>
  static KT_INLINE Ints bits(Ints v) {
    if constexpr (Shift > 0) v = {_mm512_srli_epi32(v.all, Shift)};
    if constexpr (Shift < 0) v = {_mm512_slli_epi32(v.all, -Shift)};
    return {_mm512_and_si512(v.all, _mm512_set1_epi32(static_cast<int>(Mask)))};
  }
  static KT_INLINE Floats to_floats(Ints v) { return {_mm512_cvtepi32_ps(v.all)}; }
  static KT_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
    return sums + Ints{_mm512_madd_epi16(a.all, b.all)};
  }
  template <int Which>
  static KT_INLINE Floats bfloat_half(Ints v) {
    const __m512i half = Which ? bits<0, 0xffff0000>(v).all : _mm512_slli_epi32(v.all, 16);
    return {_mm512_castsi512_ps(half)};
  }

  // One signed byte of each lane, as an int32, and as both of its int16.
  template <int Byte>
  static KT_INLINE Ints byte_as_int(Ints bytes) {
    return {_mm512_srai_epi32(_mm512_slli_epi32(bytes.all, 24 - 8 * Byte), 24)};
  }
  template <int Byte>
  static KT_INLINE Ints byte_as_shorts(Ints bytes) {
    constexpr int kFirst = 0x01010101 * Byte, kNext = 0x04040404;
    const __m128i pick = _mm_setr_epi32(kFirst, kFirst + kNext, kFirst + 2 * kNext, kFirst + 3 * kNext);
    return {_mm512_srai_epi16(_mm512_shuffle_epi8(bytes.all, _mm512_broadcast_i32x4(pick)), 8)};
  }

  // Two int16 sums in each lane, as in kernels/avx2/simd.h.
  template <int Bits, int Zero>
  struct Dot {
    static constexpr int kSafeSteps = 32767 / (2 * 127 * (Zero ? Zero : (1 << Bits) - 1));
    static constexpr bool kNeedsStart = Zero != 0;

    template <int Columns>
    static KT_INLINE int32_t start(const int8_t* codes) {
      return _mm_cvtsi128_si32(_mm_mullo_epi16(add_lanes<Columns>(codes), _mm_set1_epi16(-Zero)));
    }
    static KT_INLINE Ints weights(Ints codes) { return codes; }
    static KT_INLINE Ints add(Ints dot, Ints weights, Ints activations) {
      return in_order({_mm512_add_epi16(dot.all, _mm512_maddubs_epi16(weights.all, activations.all))});
    }
    template <int Byte>
    static KT_INLINE Ints scale(Ints bytes) {
      return byte_as_shorts<Byte>(bytes);
    }
    static KT_INLINE Ints scaled(Ints dot, Ints scale) { return {_mm512_madd_epi16(dot.all, scale.all)}; }
    static KT_INLINE Ints widened(Ints dot) { return scaled(dot, splat_int(0x00010001)); }
  };

  // Full bytes give their signs to the activations. AVX-512 has no instruction for that, but can subtract under a mask.
  template <int Zero>
  struct Dot<8, Zero> {
    static_assert(Zero == 128);
    static constexpr int kSafeSteps = kSliceSteps;
    static constexpr bool kNeedsStart = false;

    struct Weights {
      __m512i magnitudes;
      __mmask64 negative;
    };
    static KT_INLINE Weights weights(Ints codes) {
      const __m512i values = (codes ^ splat_int(0x80808080)).all;
      return {_mm512_abs_epi8(values), _mm512_movepi8_mask(values)};
    }
    static KT_INLINE Ints add(Ints dot, const Weights& weights, Ints activations) {
      const __m512i flipped = _mm512_mask_sub_epi8(activations.all, weights.negative, zero_ints().all, activations.all);
      return in_order(
          add_pair_products(dot, {_mm512_maddubs_epi16(weights.magnitudes, flipped)}, splat_int(0x00010001)));
    }
    template <int Byte>
    static KT_INLINE Ints scale(Ints bytes) {
      return byte_as_int<Byte>(bytes);
    }
    static KT_INLINE Ints scaled(Ints dot, Ints scale) { return dot * scale; }
    static KT_INLINE Ints widened(Ints dot) { return dot; }
  };

 protected:
  // Left alone, the compiler regroups integer sums to do every multiply first, and spills the products.
  static KT_INLINE Ints in_order(Ints v) {
#ifdef __AVX512F__  // an emulated vector fits no register
    asm volatile("" : "+v"(v.all));
#endif
    return v;
  }

 private:
  template <auto Combine>
  static KT_INLINE float reduce_halves(Floats v) {
    return reduce<Combine>(_mm512_castps512_ps256(v.all), _mm512_extractf32x8_ps(v.all, 1));
  }
};

}  // namespace
}  // namespace kt
