// Multiplies with nothing else to do, to find the processor's limit. Each returns the multiply-adds that it did.
#pragma once

#include "kernels/kernels.h"

namespace kt {

template <class S>
struct PeakKernels {
  static constexpr int kSteps = 64;

  static double integers(const void* words, int rounds, float* out) {
    using Dot = typename S::template Dot<4, 0>;
    const auto weights = Dot::weights(S::load_words(words));
    return repeat(
        words, rounds, out, kStepColumns, S::zero_ints(),
        [&](auto sum, const uint8_t* word) KT_INLINED { return Dot::add(sum, weights, S::splat_word(word)); },
        [](auto sum) KT_INLINED { return S::as_floats(sum); });
  }

  static double floats(const void* words, int rounds, float* out) {
    const auto weights = S::as_floats(S::load_words(words));
    return repeat(
        words, rounds, out, 1, S::as_floats(S::zero_ints()),
        [&](auto sum, const uint8_t* word)
            KT_INLINED { return S::fma(weights, S::splat(__builtin_bit_cast(float, word_at(word))), sum); },
        [](auto sum) KT_INLINED { return sum; });
  }

 private:
  static constexpr int kSums = S::kFloatTile;  // as many as the registers hold
  static_assert(kSteps * kSums * 4 <= kPeakBytes);

  template <class Sum, class Add, class AsFloats>
  static KT_INLINE double repeat(const void* words, int rounds, float* out, int depth, Sum zero, Add add,
                                 AsFloats as_floats) {
    for (int round = 0; round < rounds; round++) {
      Sum sums[kSums];
      KT_UNROLL(I, kSums, { sums[I] = zero; });
      const uint8_t* word = static_cast<const uint8_t*>(words);
#pragma GCC unroll 1
      for (int step = 0; step < kSteps; step++, word += 4 * kSums) {
        KT_UNROLL(I, kSums, { sums[I] = add(sums[I], word + 4 * I); });
      }
      KT_UNROLL(I, kSums, { S::store(out + 16 * I, as_floats(sums[I])); });
      asm volatile("" : : : "memory");  // or one round would do for all
    }
    return 1.0 * rounds * kSteps * kSums * kPanelRows * depth;
  }
};

}  // namespace kt
