// One block of integer codes times int8 activations, for any instruction set S and any shape of block.
#pragma once

#include "kernels/generic/tiles.h"
#include "kernels/kernels.h"

namespace kt {

// Quantizes activations to symmetric int8, and returns their scale.
template <class S, int Count>
KT_INLINE float quantize_int8(const float* x, int8_t* codes) {
  typename S::Floats magnitudes = S::splat(0);
  for (int i = 0; i < Count; i += 16) magnitudes = S::max_abs(magnitudes, S::load(x + i));
  // A NaN or an infinity reaches the result through the scale. Below the threshold, 127 / largest would overflow.
  const float largest = S::reduce_max_abs(magnitudes);
  const auto to_code = S::splat(largest > 1e-36f ? 127 / largest : 0);
  for (int i = 0; i < Count; i += 32) {
    S::store_rounded(codes + i, S::load(x + i) * to_code, S::load(x + i + 16) * to_code);
  }
  return largest / 127;
}

template <class S, class Shape>
struct IntegerSums {
  using Ints = typename S::Ints;
  using Floats = typename S::Floats;
  using Dot = typename S::template Dot<Shape::kBits, Shape::kZero>;

  static constexpr int kColumns = Shape::kColumns, kSlices = Shape::kSlices, kGroups = Shape::kGroups;
  // A run is the steps that are summed before they are scaled: one group, or less where the sum could overflow.
  static constexpr int kRunSteps = S::min(Shape::kGroup / kStepColumns, Dot::kSafeSteps);
  static constexpr int kRunColumns = kRunSteps * kStepColumns, kSliceRuns = kSliceSteps / kRunSteps;
  static_assert(kRunColumns % 8 == 0);

  // One token's int8 activations for one block. They share a scale over the same columns as the weights do.
  struct Input {
    int8_t codes[kColumns];
    float d;
    int32_t starts[Dot::kNeedsStart ? kColumns / kRunColumns : 1];  // cancel the weights' zero point
    // They multiply the weights' mins, or their offset.
    std::conditional_t<Shape::kHasMins, int16_t[kGroups], float[1]> sums;
  };

  struct Factors {
    Floats d[Shape::kFactors];
    Ints scales[Shape::kHasScales ? kGroups : 1];
    Ints min_pairs[Shape::kHasMins ? kGroups / 2 : 1];

    KT_INLINE void unpack(const auto& block) {
      KT_UNROLL(I, Shape::kFactors, { d[I] = block.d[I]; });
      if constexpr (Shape::kHasScales) {
        KT_UNROLL(Step, kGroups / 4, {
          KT_UNROLL(Byte, 4, { scales[4 * Step + Byte] = Dot::template scale<Byte>(block.bytes[Step]); });
          if constexpr (Shape::kHasMins) {
            min_pairs[2 * Step] = S::template bits<0, 0x00ff00ff>(block.bytes[kGroups / 4 + Step]);
            min_pairs[2 * Step + 1] = S::template bits<8, 0x00ff00ff>(block.bytes[kGroups / 4 + Step]);
          }
        });
      }
    }
  };

  // Where a group's sum stands, to meet its min: Factors pairs bytes 0 and 2, then 1 and 3.
  static constexpr int sum_slot(int group) { return group / 4 * 4 + group % 2 * 2 + group / 2 % 2; }

  struct UnpackedSlice {
    Ints codes[kSliceSteps];

    KT_INLINE void unpack(const auto& slice) {
      KT_UNROLL(Step, kSliceSteps, { codes[Step] = slice.template step<Step>(); });
    }
    template <int Step>
    KT_INLINE Ints step() const {
      return codes[Step];
    }
  };

  struct UnpackedBlock {
    Factors factors;
    UnpackedSlice slices[kSlices];
  };

  // One token's running sum within a block.
  struct Sum {
    Ints ints;
    Floats floats;

    KT_INLINE void clear() { ints = S::zero_ints(), floats = S::splat(0); }

    // All but the activations' own scale.
    KT_INLINE Floats value(const Factors& factors, const Input& x) const {
      Floats value = Shape::kHasFloats ? floats : S::to_floats(ints) * factors.d[0];
      if constexpr (Shape::kHasOffset) value = S::fma(S::splat(x.sums[0]), factors.d[1], value);
      if constexpr (Shape::kHasMins) {
        Ints mins = S::zero_ints();
        KT_UNROLL(Pair, kGroups / 2,
                  { mins = S::add_pair_products(mins, factors.min_pairs[Pair], S::splat_word(x.sums + 2 * Pair)); });
        value = S::fma(S::to_floats(mins), factors.d[1], value);
      }
      return value;
    }
  };

  // Adds one slice of block b of P panels, for T tokens.
  template <int P, int T>
  static KT_INLINE void add_slice(Sum (*sums)[T], const auto* const* codes, const Factors* const* factors,
                                  const Input* const* x, int b, int slice) {
    KT_UNROLL(Run, kSliceRuns, {
      const int run = slice * kSliceRuns + Run;
      [[maybe_unused]] const int group = run * kRunColumns / Shape::kGroup;
      Ints dots[P][T];
      KT_UNROLL(I, P * T,
                { dots[I / T][I % T] = Dot::kNeedsStart ? S::splat_word(x[I % T][b].starts + run) : S::zero_ints(); });
      KT_UNROLL(Step, kRunSteps, {
        decltype(Dot::weights(Ints{})) weights[P];
        KT_UNROLL(p, P, { weights[p] = Dot::weights(codes[p]->template step<Run * kRunSteps + Step>()); });
        KT_UNROLL(t, T, {
          auto activations = S::splat_word(x[t][b].codes + run * kRunColumns + Step * kStepColumns);
          KT_UNROLL(p, P, { dots[p][t] = Dot::add(dots[p][t], weights[p], activations); });
        });
      });
      KT_UNROLL(I, P * T, {
        constexpr int p = I / T, t = I % T;
        if constexpr (Shape::kHasScales) {
          sums[p][t].ints = sums[p][t].ints + Dot::scaled(dots[p][t], factors[p]->scales[group]);
        } else if constexpr (Shape::kHasFloats) {
          sums[p][t].floats = S::fma(S::to_floats(Dot::widened(dots[p][t])), factors[p]->d[group], sums[p][t].floats);
        } else {
          sums[p][t].ints = sums[p][t].ints + Dot::widened(dots[p][t]);
        }
      });
    });
  }

  static void prepare(const float* row, int columns, std::byte* input) {
    for (Input* x = reinterpret_cast<Input*>(input); columns > 0; columns -= kColumns, row += kColumns, x++) {
      x->d = quantize_int8<S, kColumns>(row, x->codes);
      if constexpr (Dot::kNeedsStart) {
        for (int run = 0; run < kColumns / kRunColumns; run++) {
          x->starts[run] = Dot::template start<kRunColumns>(x->codes + run * kRunColumns);
        }
      }
      if constexpr (Shape::kHasOffset) x->sums[0] = static_cast<float>(S::template sum_codes<kColumns>(x->codes));
      if constexpr (Shape::kHasMins) {
        for (int group = 0; group < kGroups; group++) {
          const int sum = S::template sum_codes<Shape::kGroup>(x->codes + group * Shape::kGroup);
          x->sums[sum_slot(group)] = static_cast<int16_t>(-sum);
        }
      }
    }
  }
};

}  // namespace kt
