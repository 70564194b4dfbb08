// Kernels that work along one row of floats.
#pragma once

#include "kernels/generic/vectors.h"

namespace kt {

template <class S>
struct RowKernels {
  using Floats = typename S::Floats;

  static void to_halves(const float* x, int count, Half* out) {
    for_vectors<S>(count, [&](int i, auto part) KT_INLINED { part.store(out + i, part.load(x + i)); });
  }

  static float mean_square(const float* x, float factor, int count) {
    Floats squares = S::splat(0);
    for_vectors<S>(count, [&](int i, auto part) KT_INLINED {
      const Floats value = part.load(x + i) * S::splat(factor);
      squares = S::fma(value, value, squares);
    });
    return S::sum(squares) / static_cast<float>(count);
  }

  static void rms_norm(const float* x, const float* weight, float epsilon, int count, float* out) {
    float factor = 1 / __builtin_sqrtf(mean_square(x, 1, count) + epsilon);
    // Squares that overflow would silently give a row of zeros.
    if (factor == 0) factor = 0x1p-80f / __builtin_sqrtf(mean_square(x, 0x1p-80f, count));
    for_vectors<S>(count, [&](int i, auto part) KT_INLINED {
      part.store(out + i, part.load(x + i) * S::splat(factor) * part.load(weight + i));
    });
  }

  // The sigmoid is built from exp(-|gate|), which cannot overflow however negative the gate is.
  static void swiglu(const float* gate, const float* up, int count, float* out) {
    for_vectors<S>(count, [&](int i, auto part) KT_INLINED {
      const Floats x = part.load(gate + i), zero = S::splat(0), one = S::splat(1);
      const Floats decay = exp_of_negative<S>(zero - S::larger_magnitude(zero, x));
      part.store(out + i, x * S::if_less(x, zero, decay, one) / (one + decay) * part.load(up + i));
    });
  }

  static void scale_add(const float* x, float scale, const float* base, int count, float* out) {
    for_vectors<S>(count, [&](int i, auto part) KT_INLINED {
      part.store(out + i, S::fma(part.load(x + i), S::splat(scale), base ? part.load(base + i) : S::splat(0)));
    });
  }

  static float exponentiate(const float* x, float largest, float scale, int count, float* out) {
    Floats sum = S::splat(0);
    for_vectors<S>(count, [&](int i, auto part) KT_INLINED {
      const Floats value = exp_of_negative<S>((part.load(x + i, -kInfinity) - S::splat(largest)) * S::splat(scale));
      part.store(out + i, value);
      sum = sum + value;
    });
    return S::sum(sum);
  }

  static float largest_finite(const float* x, int count) {
    Floats largest = S::splat(x[0]), magnitudes = S::splat(0);
    for_vectors<S>(count, [&](int i, auto part) KT_INLINED {
      const Floats value = part.load(x + i, x[0]);
      largest = S::larger(largest, value);
      magnitudes = S::larger_magnitude(magnitudes, value);
    });
    return S::largest_magnitude(magnitudes) < kInfinity ? S::largest(largest) : __builtin_nanf("");
  }
};

}  // namespace kt
