// Integer codes times int8 activations, for any instruction set S and any shape of block.
#pragma once

#include "kernels/generic/tiles.h"
#include "kernels/kernels.h"

namespace kt {

template <class S, class Shape>
struct IntegerTile {
  using Ints = typename S::Ints;
  using Floats = typename S::Floats;
  using Dot = typename S::template Dot<Shape::kBits, Shape::kZero>;

  static constexpr int kColumns = Shape::kColumns, kSlices = Shape::kSlices, kGroups = Shape::kGroups;
  // A run is the steps that are summed before they are scaled: one group, or less where the sum could overflow.
  static constexpr int kRunSteps = S::smaller(Shape::kGroup / kStepColumns, Dot::kSafeSteps);
  static constexpr int kRunColumns = kRunSteps * kStepColumns, kSliceRuns = kSliceSteps / kRunSteps;
  static_assert(kRunColumns % 16 == 0);

  // One block's worth of one token. The activations share a scale exactly where the weights do.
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

    KT_INLINE void unpack(const BlockFactors<S, Shape>& block) {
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

  struct UnpackedBlock {
    Factors factors;
    Ints codes[kSlices][kSliceSteps];
  };

  struct UnpackedSlice {
    const Ints* codes;

    template <int Step>
    KT_INLINE Ints step() const {
      return codes[Step];
    }
  };

  // Many tokens: the weights are unpacked once, into L1, and every tile of tokens reads them there.
  struct Cached {
    const UnpackedBlock* block;

    KT_INLINE const Factors& factors() const { return block->factors; }
    KT_INLINE UnpackedSlice slice(int index) const { return {block->codes[index]}; }
  };

  // Adds `blocks` blocks of one panel, from `first_block` on, to the outputs of T tokens.
  template <int T, class Source>
  static KT_INLINE void tile(Source& source, int first_block, int blocks, const std::byte* const* inputs, float* out,
                             size_t out_stride) {
    const Input* x[T];
    Floats total[T];
    KT_UNROLL(t, T, {
      x[t] = reinterpret_cast<const Input*>(inputs[t]);
      total[t] = first_block ? S::load(out + t * out_stride) : S::splat(0);
    });
    for (int b = first_block; b < first_block + blocks; b++, source.block++) {
      const Factors& factors = source.factors();
      Ints sums[T];
      Floats scaled_sums[T];
      KT_UNROLL(t, T, { sums[t] = S::zero_ints(), scaled_sums[t] = S::splat(0); });
#pragma GCC unroll 1
      for (int slice = 0; slice < kSlices; slice++) {
        const auto codes = source.slice(slice);
        KT_UNROLL(Run, kSliceRuns, {
          const int run = slice * kSliceRuns + Run;
          Ints dots[T];
          KT_UNROLL(t, T, { dots[t] = Dot::kNeedsStart ? S::splat_word(x[t][b].starts + run) : S::zero_ints(); });
          KT_UNROLL(Step, kRunSteps, {
            const auto weights = Dot::weights(codes.template step<Run * kRunSteps + Step>());
            KT_UNROLL(t, T, {
              const int8_t* activations = x[t][b].codes + run * kRunColumns + Step * kStepColumns;
              dots[t] = Dot::add(dots[t], weights, S::splat_word(activations));
            });
          });
          KT_UNROLL(t, T, {
            if constexpr (Shape::kHasScales) {
              sums[t] = sums[t] + Dot::scaled(dots[t], factors.scales[run * kRunColumns / Shape::kGroup]);
            } else if constexpr (Shape::kHasFloats) {
              const Floats dot = S::to_floats(Dot::widened(dots[t]));
              scaled_sums[t] = S::fma(dot, factors.d[run * kRunColumns / Shape::kGroup], scaled_sums[t]);
            } else {
              sums[t] = sums[t] + Dot::widened(dots[t]);
            }
          });
        });
      }
      KT_UNROLL(t, T, {
        Floats value = Shape::kHasFloats ? scaled_sums[t] : S::to_floats(sums[t]) * factors.d[0];
        if constexpr (Shape::kHasOffset) value = S::fma(S::splat(x[t][b].sums[0]), factors.d[1], value);
        if constexpr (Shape::kHasMins) {
          Ints mins = S::zero_ints();
          KT_UNROLL(Pair, kGroups / 2, {
            mins = S::add_pair_products(mins, factors.min_pairs[Pair], S::splat_word(x[t][b].sums + 2 * Pair));
          });
          value = S::fma(S::to_floats(mins), factors.d[1], value);
        }
        total[t] = S::fma(value, S::splat(x[t][b].d), total[t]);
      });
    }
    KT_UNROLL(t, T, { S::store(out + t * out_stride, total[t]); });
  }

  template <int T>
  [[gnu::noinline]] static void cached_tile(Cached source, int first_block, int blocks, const std::byte* const* inputs,
                                            float* out, size_t out_stride) {
    tile<T>(source, first_block, blocks, inputs, out, out_stride);
  }

  static size_t input_bytes(int columns) { return columns / kColumns * sizeof(Input); }

  static void prepare(const float* row, int columns, std::byte* input) {
    for (Input* x = reinterpret_cast<Input*>(input); columns > 0; columns -= kColumns, row += kColumns, x++) {
      Floats magnitudes = S::splat(0);
      for (int i = 0; i < kColumns; i += 16) magnitudes = S::larger_magnitude(magnitudes, S::load(row + i));
      // A NaN or an infinity reaches the result through `d`. Below the threshold, 127 / largest would overflow.
      const float largest = S::largest_magnitude(magnitudes);
      x->d = largest / 127;
      const Floats to_code = S::splat(largest > 1e-36f ? 127 / largest : 0);
      for (int i = 0; i < kColumns; i += 32) {
        S::store_rounded(x->codes + i, S::load(row + i) * to_code, S::load(row + i + 16) * to_code);
      }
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
