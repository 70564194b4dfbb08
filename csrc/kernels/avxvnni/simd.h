// AVX2 with AVX-VNNI, as on Alder Lake, which changes only the integer matmuls.
#pragma once

#include "kernels/avx2/simd.h"

namespace kt {
namespace {

struct AvxVnniSimd : Simd {
  // 4 tokens are 8 independent sums. Runs are short, so the start of the next hides the rest of VNNI's latency.
  static constexpr int kStreamTile = 2, kIntegerTile = 4;

  static KT_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
    return {_mm256_dpwssd_avx_epi32(sums.lo, a.lo, b.lo), _mm256_dpwssd_avx_epi32(sums.hi, a.hi, b.hi)};
  }

  static constexpr int widest_alike(int bits, int) { return bits <= 4 ? 4 : 8; }

  // One int32 sum in each lane, and one instruction for each step.
  template <int Bits, int Zero>
  struct Dot {
    static constexpr int kSafeSteps = kSliceSteps;
    static constexpr bool kNeedsStart = Zero != 0;
    // A sum that fits an int16 is scaled by the 16-bit multiply, which costs half as much.
    static constexpr bool kShortSums = kSliceColumns * 127 * (Zero ? Zero : (1 << Bits) - 1) <= 32767;

    template <int Columns>
    static KT_INLINE int32_t start(const int8_t* codes) {
      return -Zero * sum_codes<Columns>(codes);
    }
    static KT_INLINE Ints weights(Ints codes) { return codes; }
    static KT_INLINE Ints add(Ints dot, Ints weights, Ints activations) {
      return in_order({_mm256_dpbusd_avx_epi32(dot.lo, weights.lo, activations.lo),
                       _mm256_dpbusd_avx_epi32(dot.hi, weights.hi, activations.hi)});
    }
    template <int Byte>
    static KT_INLINE Ints scale(Ints bytes) {
      const Ints whole = byte_as_int<Byte>(bytes);
      return kShortSums ? bits<0, 0xffff>(whole) : whole;
    }
    static KT_INLINE Ints scaled(Ints dot, Ints scale) {
      return kShortSums ? Ints{_mm256_madd_epi16(dot.lo, scale.lo), _mm256_madd_epi16(dot.hi, scale.hi)} : dot * scale;
    }
    static KT_INLINE Ints widened(Ints dot) { return dot; }
  };
};

}  // namespace
}  // namespace kt
