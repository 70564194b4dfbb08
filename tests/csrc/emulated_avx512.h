// Forced into the AVX-VNNI, AVX-512 and AMX kernels by KT_EMULATE_AVX512, so that their source runs on an AVX2
// processor. SIMDe supplies the intrinsics; the conversions that its older releases lack are spelt out here.
#pragma once
#pragma GCC system_header

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE  // inlined into unrolled kernels, its loops take many minutes to compile
#include <simde/x86/avx512.h>

#include "tile_model.h"

#define KT_TILE_MODEL TileModel

namespace {

template <class To, class From>
inline To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Half>
struct Halves {
  Half low, high;
};

[[gnu::noinline]] inline __m512 emulated_cvtph_ps(__m256i halves) {
  const auto [low, high] = bits_as<Halves<__m128i>>(halves);
  return bits_as<__m512>(Halves<__m256>{_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)});
}

template <int Rounding>
[[gnu::noinline]] inline __m256i emulated_cvtps_ph(__m512 floats) {
  const auto [low, high] = bits_as<Halves<__m256>>(floats);
  return bits_as<__m256i>(Halves<__m128i>{_mm256_cvtps_ph(low, Rounding), _mm256_cvtps_ph(high, Rounding)});
}

[[gnu::noinline]] inline __m512i emulated_cvtps_epi32(__m512 floats) {
  const auto [low, high] = bits_as<Halves<__m256>>(floats);
  return bits_as<__m512i>(Halves<__m256i>{_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high)});
}

// To nearest, ties to even. Subnormals become zero, and a NaN stays one.
[[gnu::noinline]] inline __m256i emulated_cvtneps_pbh(__m512 floats) {
  struct {
    uint16_t lane[16];
  } result;
  for (int i = 0; i < 16; i++) {
    uint32_t bits = bits_as<uint32_t>(float{floats[i]});
    if ((bits & 0x7f800000) == 0) bits &= 0x80000000;
    result.lane[i] = floats[i] != floats[i] ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  return bits_as<__m256i>(result);
}

template <class Element, class From>
[[gnu::noinline]] inline __m512i emulated_widen(From narrow) {
  struct Lanes {
    Element lane[16];
  };
  __v16si result;
  for (int i = 0; i < 16; i++) result[i] = bits_as<Lanes>(narrow).lane[i];
  return (__m512i)result;
}

}  // namespace

#undef _mm256_dpbusd_avx_epi32
#undef _mm256_dpwssd_avx_epi32
#undef _mm512_madd_epi16  // SIMDe 0.7 gives it the wrong arguments
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtneps_pbh
#undef _mm512_extractf32x8_ps
#undef _mm512_srai_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepu16_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_cvtepu8_epi32 emulated_widen<uint8_t>
#define _mm512_cvtepu16_epi32 emulated_widen<uint16_t>
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph(floats, rounding) emulated_cvtps_ph<rounding>(floats)
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#define _mm512_cvtepi32_ps(ints) __builtin_convertvector((__v16si)(ints), __m512)
#define _mm512_cvtneps_pbh emulated_cvtneps_pbh
#define _mm512_extractf32x8_ps(floats, which) \
  (which ? bits_as<Halves<__m256>>(floats).high : bits_as<Halves<__m256>>(floats).low)
#define _mm512_srai_epi32(ints, count) (__m512i)((__v16si)(ints) >> (count))
