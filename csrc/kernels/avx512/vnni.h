// AVX-512 with VNNI, which changes only the integer matmuls.
#pragma once

#include "kernels/avx512/simd.h"

namespace kt {
namespace {

struct VnniSimd : Simd {
  // Two multipliers need a dozen independent sums, and each of those has a scaled total in another register.
  static constexpr int kStreamTile = 4, kIntegerTile = 6;

  static KT_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
    return {_mm512_dpwssd_epi32(sums.all, a.all, b.all)};
  }

  static constexpr int widest_alike(int, int) { return 8; }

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
      return in_order({_mm512_dpbusd_epi32(dot.all, weights.all, activations.all)});
    }
    template <int Byte>
    static KT_INLINE Ints scale(Ints bytes) {
      return byte_as_int<Byte>(bytes);
    }
    static KT_INLINE Ints scaled(Ints dot, Ints scale) { return dot * scale; }
    static KT_INLINE Ints widened(Ints dot) { return dot; }
  };
};

}  // namespace
}  // namespace kt
