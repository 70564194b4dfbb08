// Integer codes times int8 activations with SMMLA, which multiplies eight columns of two tokens by those of two rows.
// So a register of results is {token 0 row 0, token 0 row 1, token 1 row 0, token 1 row 1}.
// The integer sums are exact and the float operations are IntegerTile's, in its order, so the bits are the same.
#pragma once

#include "kernels/generic/integer_tile.h"
#include "kernels/neon/simd.h"

namespace kt {
namespace {

template <class Shape>
class PairTile {
  using Input = typename IntegerTile<Neon, Shape>::Input;
  static constexpr int kRowPairs = kPanelRows / 2, kGroups = Shape::kGroups;
  static constexpr int kOctets = Shape::kGroup / 8, kMinOctets = Shape::kHasMins ? kGroups / 8 : 1;

 public:
  struct UnpackedBlock {
    float32x4_t d[Shape::kFactors][kRowPairs];
    int32x4_t scales[Shape::kHasScales ? kGroups : 1][kRowPairs];
    int8x16_t mins[kMinOctets][kRowPairs];
    int8x16_t codes[kGroups * kOctets][kRowPairs];

    KT_INLINE void set_factors(const BlockFactors<Neon, Shape>& block) {
      KT_UNROLL(I, Shape::kFactors, { for_both_tokens(block.d[I], d[I]); });
      if constexpr (Shape::kHasScales) {
#pragma GCC unroll 1
        for (int step = 0; step < kGroups / 4; step++) {
          const Neon::Ints bytes = block.bytes[step];
          KT_UNROLL(Byte, 4, { for_both_tokens(Neon::Dot<8, 0>::scale<Byte>(bytes), scales[4 * step + Byte]); });
        }
      }
      if constexpr (Shape::kHasMins) {
        // In the order of the activations' sums.
        constexpr auto slot = IntegerTile<Neon, Shape>::sum_slot;
        static_assert(slot(0) == 0 && slot(1) == 2 && slot(2) == 1 && slot(3) == 3 && slot(4) == 4);
        const uint8x16_t order = {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15};
        KT_UNROLL(I, kMinOctets, {
          join(block.bytes[kGroups / 4 + 2 * I], block.bytes[kGroups / 4 + 2 * I + 1], mins[I],
               [&](int8x16_t bytes) KT_INLINED { return vqtbl1q_s8(bytes, order); });
        });
      }
    }

    template <int Zero, class Slice>
    KT_INLINE void set_codes(int index, const Slice& slice) {
      KT_UNROLL(I, kSliceSteps / 2, {
        join(slice.template step<2 * I>(), slice.template step<2 * I + 1>(), codes[index * kSliceSteps / 2 + I],
             [](int8x16_t bytes) KT_INLINED { return bytes - int8_t{Zero}; });
      });
    }
  };

  // Adds `blocks` blocks of one panel, from `first_block` on, to the outputs of P pairs of tokens.
  // If `tokens` is odd, the last is paired with itself.
  template <int P>
  [[gnu::noinline]] static void tile(const UnpackedBlock* block, int first_block, int blocks,
                                     const std::byte* const* inputs, int tokens, float* out, size_t out_stride) {
    Pair pairs[P];
    float32x4_t total[P][kRowPairs];
    const auto second_of = [&](int pair) KT_INLINED { return Neon::min(2 * pair + 1, tokens - 1); };
    KT_UNROLL(p, P, {
      pairs[p] = {reinterpret_cast<const Input*>(inputs[2 * p]) + first_block,
                  reinterpret_cast<const Input*>(inputs[second_of(p)]) + first_block};
      KT_UNROLL(r, kRowPairs, { total[p][r] = vdupq_n_f32(0); });
    });
    if (first_block) {
      KT_UNROLL(I, P * 4, {
        const float32x4_t first = vld1q_f32(out + I / 4 * 2 * out_stride + I % 4 * 4);
        const float32x4_t second = vld1q_f32(out + second_of(I / 4) * out_stride + I % 4 * 4);
        total[I / 4][I % 4 * 2] = fronts(first, second), total[I / 4][I % 4 * 2 + 1] = backs(first, second);
      });
    }
    for (const UnpackedBlock* end = block + blocks; block < end; block++) {
      if constexpr (kGroups == 1) {
        add_small_block(*block, pairs, total);
      } else {
        add_large_block(*block, pairs, total);
      }
      KT_UNROLL(p, P, { pairs[p].first++, pairs[p].second++; });
    }
    KT_UNROLL(I, P * 4, {
      const float32x4_t upper = total[I / 4][I % 4 * 2], lower = total[I / 4][I % 4 * 2 + 1];
      vst1q_f32(out + I / 4 * 2 * out_stride + I % 4 * 4, fronts(upper, lower));
      vst1q_f32(out + second_of(I / 4) * out_stride + I % 4 * 4, backs(upper, lower));
    });
  }

 private:
  // One block of two tokens.
  struct Pair {
    const Input *first, *second;

    KT_INLINE void load_group(int group, int8x16_t (&octets)[kOctets]) const {
      KT_UNROLL(I, kOctets / 2, {
        const int column = group * Shape::kGroup + 16 * I;
        const int8x16_t a = vld1q_s8(first->codes + column), b = vld1q_s8(second->codes + column);
        octets[2 * I] = fronts(a, b), octets[2 * I + 1] = backs(a, b);
      });
    }
    KT_INLINE float32x4_t d() const { return for_both_rows(first->d, second->d); }
  };

  // The first, or the last, 64 bits of two registers.
  template <class Part>
  static KT_INLINE Part fronts(Part a, Part b) {
    return Part(vzip1q_u64(uint64x2_t(a), uint64x2_t(b)));
  }
  template <class Part>
  static KT_INLINE Part backs(Part a, Part b) {
    return Part(vzip2q_u64(uint64x2_t(a), uint64x2_t(b)));
  }
  static KT_INLINE float32x4_t for_both_rows(float first, float second) {
    return fronts(vdupq_n_f32(first), vdupq_n_f32(second));
  }
  template <class Vector, class Part>
  static KT_INLINE void for_both_tokens(const Vector& rows, Part (&to)[kRowPairs]) {
    KT_UNROLL(I, 4,
              { to[2 * I] = fronts(rows.part[I], rows.part[I]), to[2 * I + 1] = backs(rows.part[I], rows.part[I]); });
  }
  // Makes eight bytes of each row out of two steps.
  template <class Adjust>
  static KT_INLINE void join(Neon::Ints first, Neon::Ints second, int8x16_t (&to)[kRowPairs], Adjust adjust) {
    KT_UNROLL(I, 4, {
      to[2 * I] = adjust(int8x16_t(vzip1q_s32(first.part[I], second.part[I])));
      to[2 * I + 1] = adjust(int8x16_t(vzip2q_s32(first.part[I], second.part[I])));
    });
  }

  // The compiler would copy a register of zeros, which takes a pipe. Recent cores clear one as they rename it.
  template <int P>
  static KT_INLINE void clear(int32x4_t (&dots)[P]) {
    for (int32x4_t& dot : dots) asm volatile("movi %0.2d, #0" : "=w"(dot));
  }

  // dots += one group of one pair of rows. Left alone, the compiler does all rows before it uses any, and spills.
  template <int P>
  static KT_INLINE void add_group(const UnpackedBlock& block, int group, int rows, const int8x16_t (&x)[P][kOctets],
                                  int32x4_t (&dots)[P]) {
    KT_UNROLL(Octet, kOctets, {
      const int8x16_t weights = block.codes[group * kOctets + Octet][rows];
      KT_UNROLL(p, P, { dots[p] = Neon::in_order(vmmlaq_s32(dots[p], x[p][Octet], weights)); });
    });
  }

  // One group: the totals stay in registers, and each sum is finished at once.
  template <int P>
  static KT_INLINE void add_small_block(const UnpackedBlock& block, const Pair (&pairs)[P],
                                        float32x4_t (&total)[P][kRowPairs]) {
    int8x16_t x[P][kOctets];
    float32x4_t d[P];
    [[maybe_unused]] float32x4_t sums[P];
    KT_UNROLL(p, P, {
      pairs[p].load_group(0, x[p]), d[p] = pairs[p].d();
      if constexpr (Shape::kHasOffset) sums[p] = for_both_rows(pairs[p].first->sums[0], pairs[p].second->sums[0]);
    });
    KT_UNROLL(r, kRowPairs, {
      int32x4_t dots[P];
      clear(dots);
      add_group(block, 0, r, x, dots);
      KT_UNROLL(p, P, {
        float32x4_t value = vcvtq_f32_s32(dots[p]) * block.d[0][r];
        if constexpr (Shape::kHasOffset) value = vfmaq_f32(value, sums[p], block.d[1][r]);
        total[p][r] = Neon::in_order(vfmaq_f32(total[p][r], value, d[p]));
      });
    });
  }

  // Several groups: their sums take the registers, and the totals wait in memory.
  template <int P>
  static KT_INLINE void add_large_block(const UnpackedBlock& block, const Pair (&pairs)[P],
                                        float32x4_t (&total)[P][kRowPairs]) {
    std::conditional_t<Shape::kHasFloats, float32x4_t, int32x4_t> sums[kRowPairs][P];
    KT_UNROLL(I, kRowPairs * P, { sums[I / P][I % P] = std::remove_reference_t<decltype(sums[0][0])>{}; });
#pragma GCC unroll 1
    for (int group = 0; group < kGroups; group++) {
      int8x16_t x[P][kOctets];
      KT_UNROLL(p, P, { pairs[p].load_group(group, x[p]); });
      KT_UNROLL(r, kRowPairs, {
        if constexpr (Shape::kHasScales || Shape::kHasFloats) {
          int32x4_t dots[P];
          clear(dots);
          add_group(block, group, r, x, dots);
          KT_UNROLL(p, P, {
            if constexpr (Shape::kHasScales) {
              sums[r][p] = Neon::in_order(vmlaq_s32(sums[r][p], dots[p], block.scales[group][r]));
            } else {
              sums[r][p] = Neon::in_order(vfmaq_f32(sums[r][p], vcvtq_f32_s32(dots[p]), block.d[group][r]));
            }
          });
        } else {
          add_group(block, group, r, x, sums[r]);
        }
      });
    }
    KT_UNROLL(p, P, {
      const float32x4_t d = pairs[p].d();
      KT_UNROLL(r, kRowPairs, {
        float32x4_t value;
        if constexpr (Shape::kHasFloats) {
          value = sums[r][p];
        } else {
          value = vcvtq_f32_s32(sums[r][p]) * block.d[0][r];
        }
        if constexpr (Shape::kHasOffset) {
          value = vfmaq_f32(value, for_both_rows(pairs[p].first->sums[0], pairs[p].second->sums[0]), block.d[1][r]);
        }
        if constexpr (Shape::kHasMins) value = vfmaq_f32(value, vcvtq_f32_s32(mins(block, r, pairs[p])), block.d[1][r]);
        total[p][r] = Neon::in_order(vfmaq_f32(total[p][r], value, d));
      });
    });
  }

  // The groups' mins times the activations' sums. Those are int16: a signed high byte and an unsigned low one.
  static KT_INLINE int32x4_t mins(const UnpackedBlock& block, int rows, const Pair& pair) {
    const auto bytes = [](const Input* x, int octet) KT_INLINED { return Neon::read<int8x16_t>(x->sums, octet); };
    int32x4_t sum = vdupq_n_s32(0);
    KT_UNROLL(I, kMinOctets,
              { sum = vmmlaq_s32(sum, vuzp2q_s8(bytes(pair.first, I), bytes(pair.second, I)), block.mins[I][rows]); });
    sum = vshlq_n_s32(sum, 8);
    KT_UNROLL(I, kMinOctets, {
      sum = vusmmlaq_s32(sum, uint8x16_t(vuzp1q_s8(bytes(pair.first, I), bytes(pair.second, I))), block.mins[I][rows]);
    });
    return sum;
  }
};

}  // namespace
}  // namespace kt
